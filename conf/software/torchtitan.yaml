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
accumulation_bytes: 6  # FSDP2 copies each gradient into an fp32 buffer
fused_loss_year: 2025  # when it began to compile the loss
