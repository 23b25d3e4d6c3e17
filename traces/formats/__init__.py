"""One module for each file format. A module that defines `FORMAT` is found by `traces.detection`."""
