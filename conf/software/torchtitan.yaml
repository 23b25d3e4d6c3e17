# PyTorch FSDP2, DTensor and torch.compile.
name: torchtitan
flash_attention: true
compiled: true
dispatcher: all_to_all
family: pytorch_family
attention_kernel: flash2
selective_recompute: per_operator
recompute_stops_early: true
overlaps_pipeline_sends: true
gradient_bytes: 2
