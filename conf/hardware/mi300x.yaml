# Figures from traces/measured/hardware.csv, except as noted.
# Assumed: cache.
name: mi300x
architecture: cdna3
dense_bf16_tflops: 1307.4
dense_fp8_tflops: 2614.9
hbm_gb_per_s: 5300
hbm_gib: 192
l2_mib: 256
sm_count: 304
boost_clock_mhz: 2100
tdp_w: 750
pcie_gb_per_s: 64
scaleup_gb_per_s: 448
scaleup_kind: mesh
mesh_link_gb_per_s: 64
power_limit_w: null
min_power_limit_w: null  # unknown
idle_power_w: 132  # smi_dumps
max_clock_mhz: null  # unknown
slowdown_temperature_c: 100  # amd_smi_samples
cooler: air  # assumed: the usual server
thermal_c_per_w: 0.066  # derived from loaded_temperatures.csv
