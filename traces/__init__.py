"""Readers of measurements, traces and telemetry, and the stored table format."""
