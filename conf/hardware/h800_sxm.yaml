# Figures from traces/measured/hardware.csv, except as noted.
# Assumed: HBM rate (the table's 3,430 GB/s is doubtful), cache, clock and PCIe as on h100_sxm.
name: h800_sxm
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
scaleup_gb_per_s: 200
in_switch_reduction: true
power_limit_w: null
min_power_limit_w: 200  # assumed: the H100's module
idle_power_w: 81  # smi_tables
max_clock_mhz: 1980  # infersim
slowdown_temperature_c: 89  # assumed: the H100's chip
cooler: air  # assumed: the usual server
thermal_c_per_w: null  # fitted to the logs of the H100, whose module and board it is assumed to be
has_fitted_cooling: true
