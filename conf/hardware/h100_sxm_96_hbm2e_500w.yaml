# Figures from traces/measured/hardware.csv, except as noted.
# Memory and power limit from torchtitan's benchmark notes. Assumed: the rest as h100_sxm, the
# reported capacity, and a sustained clock of (500 / 700)^(1/3).
name: h100_sxm_96_hbm2e_500w
architecture: hopper
dense_bf16_tflops: 989
dense_fp8_tflops: 1979
hbm_gb_per_s: 2400
hbm_gib: 95.0
l2_mib: 50
sm_count: 132
boost_clock_mhz: 1830
tdp_w: 500
pcie_gb_per_s: 64
scaleup_gb_per_s: 450
sustained_clock_ratio: 0.89
in_switch_reduction: true
power_limit_w: null
min_power_limit_w: 200  # assumed: the 700 W part's
idle_power_w: 85  # assumed: the 700 W part's
max_clock_mhz: 1980  # assumed: the 700 W part's
slowdown_temperature_c: 89  # assumed: the 700 W part's
cooler: air  # assumed: the usual server
thermal_c_per_w: null  # fitted to the logs of the 700 W part, whose module and board it is assumed to be
has_fitted_cooling: true
