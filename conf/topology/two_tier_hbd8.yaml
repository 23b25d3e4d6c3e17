# TwoTier-HBD8 of Calculon-MoE; it goes with hardware=hbd8_gpu. Its latencies (10 and 20 us) are charged once
# for a whole collective, as our fitted launch times are, so the latency of a hop keeps its fitted value.
name: two_tier_hbd8
kind: two_tier
gpus: 8192
scaleup_domain: 8
nic_gbps_per_gpu: 400
scaleup_efficiency: 0.65
scaleout_efficiency: 0.9
