# Figures from traces/measured/hardware.csv, except as noted.
# Assumed: capacity and cache as on the SXM part; no NVLink bridges;
# the sustained clock, from the cube root of its power for each SM.
name: h100_pcie
architecture: hopper
dense_bf16_tflops: 756
dense_fp8_tflops: 1513
hbm_gb_per_s: 2000
hbm_gib: 79.65
l2_mib: 50
sm_count: 114
boost_clock_mhz: 1755
tdp_w: 350
pcie_gb_per_s: 64
scaleup_gb_per_s: 64
scaleup_kind: pcie
sustained_clock_ratio: 0.83
power_limit_w: null
min_power_limit_w: 200  # assumed: the H100 NVL card's, in smi_dumps
idle_power_w: 45.5  # more_smi_tables
max_clock_mhz: null  # unknown
slowdown_temperature_c: 89  # assumed: the H100 NVL card's, in smi_dumps
cooler: card  # assumed: passive cards side by side
thermal_c_per_w: 0.14  # derived from loaded_temperatures.csv
