# TwoTier-HBD128 of Calculon-MoE; it goes with hardware=hbd64_gpu.
defaults: [two_tier_hbd64, _self_]
name: two_tier_hbd128
scaleup_domain: 128
