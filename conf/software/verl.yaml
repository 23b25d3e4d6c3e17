# verl's FSDP engine on Transformers' model classes: fp32 shards, gathered in bf16 and reduced in fp32.
defaults: [transformers, _self_]
name: verl
aliases: [verl-fsdp, verl-fsdp2, hybridflow, easyr1]
attention_kernel: flash2
loss: eager  # FlashAttention's cross-entropy, on a bf16 copy of the logits scaled by the temperature
optimizer: adam
reduction_bytes: 4
reduces_every_microbatch: true
cpu_optimizer: false  # `optimizer_offload` brings the state back for each update
default_zero_stage: 3
default_recompute: full
default_cp_kind: ulysses
limits:
  source: verl 0.9.1
  axes: [cp]
  zero_stage: [2, 3]
  offload: [none, activations]  # its optimizer state is in HBM for the whole of an update
  cp_kind: [ulysses]
  adapters: [lora]
