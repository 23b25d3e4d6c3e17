"""The results of `rackcast search` for training, as JSON and as tables."""
