"""Fits a calibration to one cluster's own measurements, starting from another and pulled toward it."""
