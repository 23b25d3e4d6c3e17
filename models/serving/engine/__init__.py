"""One replica's batching and memory, and the rounds in which replicas take turns on GPUs."""
