# Figures from Stas Bekman's Machine Learning Engineering Open Book (744d01e).
name: mi355x
architecture: cdna3
own_architecture: cdna4
dense_bf16_tflops: 2516.6  # 1,024 matrix cores, each with 512 multiply-adds a cycle
dense_fp8_tflops: 5033.2
dense_fp4_tflops: 10066.3
hbm_gb_per_s: 8000
hbm_gib: 288
l2_mib: 256
sm_count: 256
boost_clock_mhz: 2400
sustained_clock_ratio: 1.22  # the book's best GEMM reaches 62% of the peak, and 51% on the MI300X
tdp_w: 1400
pcie_gb_per_s: 64
scaleup_gb_per_s: 535.5
scaleup_kind: mesh
mesh_link_gb_per_s: 76.5
power_limit_w: null
min_power_limit_w: null  # unknown
idle_power_w: 259  # more_smi_tables
max_clock_mhz: null  # unknown
slowdown_temperature_c: 100  # assumed: the MI350X's chip, at its hot spot, in amd_smi_samples
cooler: liquid  # assumed: the usual server
thermal_c_per_w: null  # unknown
