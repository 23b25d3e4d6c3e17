# Figures from traces/measured/hardware.csv, except as noted.
# Assumed: cache, boost clock, and PCIe 5 (the table's 128 GB/s is doubtful).
name: b200
architecture: blackwell
dense_bf16_tflops: 2250
dense_fp8_tflops: 4500
dense_fp4_tflops: 9000
hbm_gb_per_s: 7700  # the HGX board's; the table's 8,000 is the GB200's
hbm_gib: 179.0
l2_mib: 126
sm_count: 148
boost_clock_mhz: 1860
tdp_w: 1000
pcie_gb_per_s: 64
scaleup_gb_per_s: 900
in_switch_reduction: true
power_limit_w: null
min_power_limit_w: 200  # nvidia_captures
idle_power_w: 170  # more_smi_tables
max_clock_mhz: 1965  # stas_acc
slowdown_temperature_c: 91  # nvidia_captures
cooler: air  # assumed: the usual server
thermal_c_per_w: null  # unknown
