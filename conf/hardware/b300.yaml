# The fp4 rate is from Stas Bekman's Machine Learning Engineering Open Book (744d01e), whose other rates match
# the B200's. Capacity and power limit are as nvidia-smi prints them in public logs. Assumed: the rest as b200, and a
# sustained clock of (1100 / 1000)^(1/3).
defaults: [b200, _self_]
name: b300
dense_fp4_tflops: 12600
hbm_gib: 268.6
tdp_w: 1100
sustained_clock_ratio: 1.03
min_power_limit_w: 200  # assumed: as on the B200, GB200 and GB300
idle_power_w: 183  # more_smi_tables
max_clock_mhz: 1965  # assumed: the B200's
slowdown_temperature_c: null  # unknown
cooler: air  # assumed: the part is named "SXM6 AC"
thermal_c_per_w: 0.036  # derived from loaded_temperatures.csv
