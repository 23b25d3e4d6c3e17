# Rates and power from Stas Bekman's Machine Learning Engineering Open Book (744d01e); SMs, clock and PCIe from
# itcreations.com/nvidia-gpu/nvidia-l40s-gpu-accelerator; capacity as nvidia-smi prints it in public logs.
# Assumed: cache, and the clock that 350 W sustains.
name: l40s
architecture: ampere  # its matrix units are synchronous, as Ampere's are
own_architecture: ada
dense_bf16_tflops: 362
dense_fp8_tflops: 733
hbm_gb_per_s: 864  # GDDR6
hbm_gib: 45.0
l2_mib: 96
sm_count: 142
boost_clock_mhz: 2520
sustained_clock_ratio: 0.72
tdp_w: 350
pcie_gb_per_s: 32
scaleup_gb_per_s: 32
scaleup_kind: pcie
second_tier_gib: 128
power_limit_w: null
min_power_limit_w: 100  # nvidia_captures
idle_power_w: 33  # smi_dumps
max_clock_mhz: 2520  # nvidia_captures
slowdown_temperature_c: 90  # nvidia_captures
cooler: card  # assumed: passive cards side by side
thermal_c_per_w: 0.15  # derived from loaded_temperatures.csv
