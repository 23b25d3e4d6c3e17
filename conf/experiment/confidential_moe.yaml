# A worked example across the studies: plan search, security, power, cost and the fabric in one sweep.
study: sweep
title: A confidential MoE run under a power limit
description: >-
  The best plan for Mixtral 8x22B on 256 H200s, searched again for each fabric, security mode and power limit.
  `link_gcm` encrypts every hop on the GPU. No product does that across servers yet, so its rows are projections.
choices:
  model: mixtral_8x22b
  hardware: h200_sxm
  software: megatron_core
  topology.gpus: 256
  workload.global_batch: 512
  plan.offload: none
axes:
  topology: [rail_optimized, full_flat]
  security: [none, link_gcm]
  hardware.power_limit_w: [700, 500]
params:
  command: search
