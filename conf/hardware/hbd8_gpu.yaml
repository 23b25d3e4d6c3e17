# The GPU of TwoTier-HBD8 in Calculon-MoE (HanjiangWu313/calculon-MoE at 2f3cbfe), much like an H100.
# Power, clock, cache and SM count are assumed to be an H100's.
name: hbd8_gpu
architecture: generic
dense_bf16_tflops: 1000
dense_fp8_tflops: 2000
hbm_gb_per_s: 3072
hbm_gib: 80
scaleup_gb_per_s: 450
second_tier_gib: 512
second_tier_gb_per_s: 450
in_switch_reduction: true
min_power_limit_w: null  # unknown
idle_power_w: 85  # assumed: an H100's
max_clock_mhz: null  # unknown
slowdown_temperature_c: null  # unknown
cooler: null  # unknown
thermal_c_per_w: null  # unknown
