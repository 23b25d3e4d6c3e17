"""The discrete-event engine, and the task graphs that it runs."""
