"""The analytical model of a training step, as array code over a table of plans."""
