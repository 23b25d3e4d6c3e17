"""Collectives under AES-256-GCM, run on NumPy arrays across processes.

A reference, not a product: it shows that the algorithms the cost model prices exist, and lets tests count
their work. Attestation is out of scope, so the group's secret is an input.
"""
