# Figures from traces/measured/hardware.csv, except as noted.
name: h200_sxm
architecture: hopper
dense_bf16_tflops: 989
dense_fp8_tflops: 1979
hbm_gb_per_s: 4800
hbm_gib: 140.4
l2_mib: 50
sm_count: 132
boost_clock_mhz: 1830
tdp_w: 700
pcie_gb_per_s: 64
scaleup_gb_per_s: 450
in_switch_reduction: true
power_limit_w: null
mesh_board_gpus: 4  # the four-GPU HGX board has no NVSwitch
min_power_limit_w: 200  # gpu_exporter
idle_power_w: 76.5  # smi_tables
max_clock_mhz: 1980  # hmc_tech
slowdown_temperature_c: 89  # gpu_exporter
cooler: air  # assumed: the usual server
thermal_c_per_w: null  # fitted to the H100's logs; its own rises 0.046 C/W from idle to load, in power.csv
has_fitted_cooling: true
