"""Summaries and replays of execution traces."""
