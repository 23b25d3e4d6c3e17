# PyTorch FSDP2, DTensor and torch.compile.
name: torchtitan
flash_attention: true
compiled: true
dispatcher: all_to_all
family: pytorch_family
tuned_attention_year: 2026  # when PyTorch began to prefer cuDNN on Hopper
selective_recompute: alternate_gemms
recompute_stops_early: true
regathers_inputs: false
gradient_bytes: 2
