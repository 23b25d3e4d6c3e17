"""The GPUs that accuracy is stated for."""

HEADLINE_GPUS = ("h100_sxm", "h200_sxm")
