"""Multi-tenant serving on stranded GPU memory."""
