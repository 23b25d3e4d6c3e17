# Figures from traces/measured/hardware.csv, except as noted.
name: a100_sxm_40
architecture: ampere
dense_bf16_tflops: 312
hbm_gb_per_s: 1555
hbm_gib: 40
l2_mib: 40
sm_count: 108
boost_clock_mhz: 1410
tdp_w: 400
pcie_gb_per_s: 32
scaleup_gb_per_s: 300
power_limit_w: null
mesh_board_gpus: 4  # the four-GPU HGX board has no NVSwitch
min_power_limit_w: 100  # nvidia_captures
idle_power_w: 50  # nvidia_captures
max_clock_mhz: 1410  # nvidia_captures
slowdown_temperature_c: 89  # nvidia_captures
cooler: air  # assumed: the usual server
thermal_c_per_w: 0.079  # derived from loaded_temperatures.csv
