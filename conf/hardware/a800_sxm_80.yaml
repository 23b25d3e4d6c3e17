# An A100 whose NVLink is cut from 600 to 400 GB/s in both directions together (aiwiki.ai/wiki/nvidia_a800).
defaults: [a100_sxm_80, _self_]
name: a800_sxm_80
scaleup_gb_per_s: 200
min_power_limit_w: 100  # assumed: the A100's module
idle_power_w: 57  # more_smi_tables
max_clock_mhz: null  # unknown
slowdown_temperature_c: 89  # assumed: the A100's chip
cooler: air  # assumed: the usual server
thermal_c_per_w: 0.11  # assumed: the A100's module, whose readings include an A800's
