"""Fits a calibration to the files in `inputs.dir`, and saves it for `calibration=NAME`."""
