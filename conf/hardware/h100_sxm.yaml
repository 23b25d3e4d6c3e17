# Figures from traces/measured/hardware.csv, except as noted.
name: h100_sxm
architecture: hopper
dense_bf16_tflops: 989
dense_fp8_tflops: 1979
hbm_gb_per_s: 3350
hbm_gib: 79.65
l2_mib: 50
sm_count: 132
boost_clock_mhz: 1830
tdp_w: 700
pcie_gb_per_s: 64
scaleup_gb_per_s: 450
in_switch_reduction: true
power_limit_w: null
mesh_board_gpus: 4  # the four-GPU HGX board has no NVSwitch
min_power_limit_w: 200  # smi_dumps
idle_power_w: 85  # smi_dumps
max_clock_mhz: 1980  # smi_dumps
slowdown_temperature_c: 89  # smi_dumps
cooler: air  # assumed: half of the logged GPUs run hotter
thermal_c_per_w: null  # fitted to its own logs, in thermal_fits.csv
has_fitted_cooling: true
