# Figures from traces/measured/hardware.csv, except as noted.
# One GPU of an NVL72. Assumed: cache, and half of a Grace CPU (its memory and NVLink-C2C) as the second tier.
name: gb200
architecture: blackwell
dense_bf16_tflops: 2500
dense_fp8_tflops: 5000
dense_fp4_tflops: 10000
hbm_gb_per_s: 8000
hbm_gib: 185.0
l2_mib: 126
sm_count: 152  # four times the 38 of its two-slice MIG profile
boost_clock_mhz: 2008  # at which 152 SMs give the quoted rates
tdp_w: 1200
pcie_gb_per_s: 64
scaleup_gb_per_s: 900
gpus_per_node: 4
rack_domain: 72
second_tier_gib: 224
second_tier_gb_per_s: 225
host_memory_gb_per_s: 800  # assumed: a tray's two Grace CPUs stream about 80% of 512 GB/s each
in_switch_reduction: true
power_limit_w: null
min_power_limit_w: 200  # nvidia_captures
idle_power_w: 167  # nvidia_captures
max_clock_mhz: 2062  # stas_acc
slowdown_temperature_c: 89  # nvidia_captures
cooler: liquid  # cited: docs.nvidia.com/dgx/dgxgb200-user-guide/hardware.html
thermal_c_per_w: null  # unknown
