"""Fits of the model's few physical parameters to measurements, one module for each part."""
