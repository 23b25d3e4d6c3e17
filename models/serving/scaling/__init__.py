"""Replicas that start and stop with the load."""
