# From NVIDIA's datasheet, at second hand; the matrix rate is fp16. Here so that V100 traces can be repriced.
name: v100_sxm
architecture: generic
dense_bf16_tflops: 125
hbm_gb_per_s: 900
hbm_gib: 31.7
l2_mib: 6
sm_count: 80
boost_clock_mhz: 1530
tdp_w: 300
idle_power_w: 45  # assumed
pcie_gb_per_s: 16
scaleup_gb_per_s: 150
