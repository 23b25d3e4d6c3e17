"""GPU telemetry: one table for every logging tool, and what it says about each GPU."""
