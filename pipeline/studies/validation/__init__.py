"""Every measured row, predicted by a fit that left it out."""
