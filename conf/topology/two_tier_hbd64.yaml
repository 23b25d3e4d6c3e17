# TwoTier-HBD64 of Calculon-MoE; it goes with hardware=hbd64_gpu. We charge its latencies for every hop.
name: two_tier_hbd64
kind: two_tier
gpus: 8192
scaleup_domain: 64
nic_gbps_per_gpu: 1600
scaleup_latency_us: 0.5
scaleup_efficiency: 0.8
scaleout_latency_us: 2
scaleout_efficiency: 0.8
