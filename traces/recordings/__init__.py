"""Readers of execution traces: PyTorch profiler (Kineto), Nsight Systems and Chakra."""
