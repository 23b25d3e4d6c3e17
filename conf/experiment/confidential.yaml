study: confidential
description: >-
  The price of training inside GPU trusted execution environments, for a dense and a mixture-of-experts model
  on five clusters, and what co-encryption wins back. Each mode runs on the clusters that support it.
choices:
  workload.global_batch: 256
  plan.offload: none
axes:
  hardware: [h100_sxm, h100_sxm, h200_sxm, h200_sxm, b200]
  topology.gpus: [8, 64, 8, 32, 8]
  model: [llama3_8b, gpt_oss_20b]
  security: [hopper_ppcie, hopper_spt, blackwell_mpt, blackwell_spt, tdisp, link_gcm, co_encryption]
paired: [[hardware, topology.gpus]]
