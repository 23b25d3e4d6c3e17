# The Blackwell Server Edition. SMs, cache, power and PCIe as gpu.name and topcpu.net report NVIDIA's launch figures;
# capacity as nvidia-smi prints it in public logs. The memory rate is the server card's (1,792 GB/s on
# the workstation's). Assumed: the clock, matrix rates of 1,024 bf16 FLOPs a cycle for each SM as on the L40S, and
# the clock that 600 W sustains.
name: rtx_pro_6000
architecture: ampere  # its matrix units are synchronous, unlike the B200's
own_architecture: blackwell
dense_bf16_tflops: 468
dense_fp8_tflops: 936
dense_fp4_tflops: 1871
hbm_gb_per_s: 1597  # GDDR7
hbm_gib: 95.6
l2_mib: 128
sm_count: 188
boost_clock_mhz: 2430
sustained_clock_ratio: 0.9
tdp_w: 600
pcie_gb_per_s: 64
scaleup_gb_per_s: 64
scaleup_kind: pcie
second_tier_gib: 128
power_limit_w: null
min_power_limit_w: 300  # smi_queries
idle_power_w: 35  # cited: as nvidia-smi prints it in public logs
max_clock_mhz: null  # unknown
slowdown_temperature_c: 88  # smi_queries
cooler: card  # assumed: passive cards side by side
thermal_c_per_w: 0.1  # derived from loaded_temperatures.csv
