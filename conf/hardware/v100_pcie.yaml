# As io-tech.fi reports it; the clock is assumed.
defaults: [v100_sxm, _self_]
name: v100_pcie
dense_bf16_tflops: 112
boost_clock_mhz: 1380
tdp_w: 250
scaleup_kind: pcie
scaleup_gb_per_s: 16
