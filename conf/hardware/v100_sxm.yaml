# Here so that V100 traces can be repriced; the matrix rate is fp16. Rates, SMs, cache, clock and power are as
# maosong.website/p/nvidia-gpu-specs and io-tech.fi report them. Assumed: the 32 GB part, its links and idle power.
name: v100_sxm
architecture: generic
dense_bf16_tflops: 125
hbm_gb_per_s: 900
hbm_gib: 31.7
l2_mib: 6
sm_count: 80
boost_clock_mhz: 1530
tdp_w: 300
idle_power_w: 45
pcie_gb_per_s: 16
scaleup_gb_per_s: 150
