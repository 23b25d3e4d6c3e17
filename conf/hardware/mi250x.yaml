# Figures from traces/measured/hardware.csv, except as noted.
# One die: half of each package figure. Assumed: cache and PCIe.
name: mi250x
architecture: cdna2
dense_bf16_tflops: 191.5
hbm_gb_per_s: 1640
hbm_gib: 64
l2_mib: 8
sm_count: 110
boost_clock_mhz: 1700
tdp_w: 250
pcie_gb_per_s: 32
scaleup_gb_per_s: 175
scaleup_kind: mesh
mesh_link_gb_per_s: 50
power_limit_w: null
min_power_limit_w: null  # unknown
idle_power_w: 46  # more_smi_tables
max_clock_mhz: null  # unknown
slowdown_temperature_c: null  # unknown
cooler: liquid  # assumed: as in LUMI
thermal_c_per_w: null  # unknown
