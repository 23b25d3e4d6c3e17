"""Rackcast: how an LLM workload will run on GPUs you do not have yet."""
