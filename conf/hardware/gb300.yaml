# One GPU of an NVL72. The fp4 rate and power are from Stas Bekman's Machine Learning Engineering Open Book (744d01e),
# whose other rates match the GB200's. Capacity is as nvidia-smi prints it in public logs. Assumed: the rest as gb200,
# and a sustained clock of (1400 / 1200)^(1/3).
defaults: [gb200, _self_]
name: gb300
dense_fp4_tflops: 15000
hbm_gib: 277.5
tdp_w: 1400
sustained_clock_ratio: 1.05
min_power_limit_w: 200  # nvidia_captures
idle_power_w: 178  # nvidia_captures
max_clock_mhz: 2070  # nvidia_captures
slowdown_temperature_c: 89  # nvidia_captures
cooler: liquid  # cited: leviathansystems.co/blog/liquid-cooling-requirements-blackwell
thermal_c_per_w: null  # unknown
