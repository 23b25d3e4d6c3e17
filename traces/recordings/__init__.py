"""Readers of execution traces: PyTorch profiler (Kineto), Nsight Systems and Chakra."""

from rackcast.traces.recordings.jobs import read_job

__all__ = ["read_job"]
