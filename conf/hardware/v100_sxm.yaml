# Here so that V100 traces can be repriced; the matrix rate is fp16. Rates, SMs, cache, clock and power are as
# maosong.website/p/nvidia-gpu-specs and io-tech.fi report them. Assumed: the 32 GB part and its links.
name: v100_sxm
architecture: generic
dense_bf16_tflops: 125
hbm_gb_per_s: 900
hbm_gib: 31.7
l2_mib: 6
sm_count: 80
boost_clock_mhz: 1530
tdp_w: 300
pcie_gb_per_s: 16
scaleup_gb_per_s: 150
min_power_limit_w: 150  # smi_queries
idle_power_w: 44.5  # smi_queries
max_clock_mhz: null  # unknown
slowdown_temperature_c: 87  # smi_queries
cooler: air  # assumed: the usual server
thermal_c_per_w: 0.13  # derived from loaded_temperatures.csv
