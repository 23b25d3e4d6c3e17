# An MI300X with more memory and power. Figures from Stas Bekman's Machine Learning Engineering Open Book (744d01e).
# Assumed: a sustained clock of (1000 / 750)^(1/3).
defaults: [mi300x, _self_]
name: mi325x
hbm_gb_per_s: 6000
hbm_gib: 256
tdp_w: 1000
sustained_clock_ratio: 1.1
min_power_limit_w: null  # unknown
idle_power_w: 140  # more_smi_tables
max_clock_mhz: null  # unknown
slowdown_temperature_c: 100  # assumed: the MI300X's chip, at its hot spot
cooler: air  # assumed: the usual server
thermal_c_per_w: null  # unknown
