# Figures from traces/measured/hardware.csv, except as noted.
# One die: half of each package figure. Assumed: cache, idle power and PCIe.
name: mi250x
architecture: cdna2
dense_bf16_tflops: 191.5
hbm_gb_per_s: 1640
hbm_gib: 64
l2_mib: 8
sm_count: 110
boost_clock_mhz: 1700
tdp_w: 250
idle_power_w: 45
pcie_gb_per_s: 32
scaleup_gb_per_s: 175
scaleup_kind: mesh
mesh_link_gb_per_s: 50
power_limit_w: null
