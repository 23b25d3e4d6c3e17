# FullFlat of Calculon-MoE: TwoTier-HBD64 scaling out at its scale-up rate. It goes with hardware=hbd64_gpu.
defaults: [two_tier_hbd64, _self_]
name: full_flat_optical
kind: full_flat
nic_gbps_per_gpu: null
