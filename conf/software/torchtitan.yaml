# PyTorch FSDP2, DTensor and torch.compile.
name: torchtitan
flash_attention: true
compiled: true
dispatcher: all_to_all
family: pytorch_family
tuned_attention_year: 2026  # when PyTorch began to prefer cuDNN on Hopper
selective_recompute: alternate_gemms
compiles_recompute: true  # eager, it turns PyTorch's early stop off
regathers_inputs: false
keeps_expert_outputs: true
reorders_tp_buffers: true
frees_gradients: true
gradient_bytes: 4
optimizer_bytes: 10  # the fp32 shard is the only copy of a weight, and 2 of its bytes count as the weight's
accumulation_bytes: 6  # FSDP2 copies each gradient into an fp32 buffer
fused_loss_year: 2025  # when it began to compile the loss
cpu_optimizer: true
default_zero_stage: 3
limits:
  source: torchtitan 0.2.2
  launcher: torchtitan
  zero_stage: [3]  # its DDP combines with nothing else, and it has no ZeRO-1
  schedule: [1f1b, interleaved, gpipe, dualpipe_v]
  overlaps: [tp, ep]
  short_stages: 2
  restrictions:
    [tp_needs_sequence_parallel, whole_kv_heads, no_cp_with_windows, fills_pipeline, no_tied_pipeline,
     needs_data_sharding, experts_follow_tp, ep_overlap_needs_dualpipe, hsdp_spans_cp]
  recompute_modules: []
  cp_kind: [ring]
  offload: [none, weights+optimizer]
  hsdp_stages: [3]
