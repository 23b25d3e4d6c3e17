# The future GPU of TwoTier-HBD64, -HBD128 and FullFlat in Calculon-MoE (HanjiangWu313/calculon-MoE at 2f3cbfe).
name: hbd64_gpu
architecture: generic
dense_bf16_tflops: 4600
dense_fp8_tflops: 9200
dense_fp4_tflops: 18400
hbm_gb_per_s: 30000
hbm_gib: 432
scaleup_gb_per_s: 1600
rack_domain: 64
second_tier_gib: 480
second_tier_gb_per_s: 256
in_switch_reduction: true
tdp_w: 1800  # assumed
min_power_limit_w: 500  # assumed: it was never built
idle_power_w: 220  # assumed: it was never built
max_clock_mhz: null  # unknown
slowdown_temperature_c: null  # unknown
cooler: null  # unknown
thermal_c_per_w: null  # unknown
