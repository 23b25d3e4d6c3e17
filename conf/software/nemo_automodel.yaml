# FSDP2 with Transformer Engine kernels and DeepEP.
name: nemo_automodel
flash_attention: true
compiled: false
fused_kernels: true
dispatcher: deepep
family: pytorch_family
attention_kernel: tuned
selective_recompute: alternate_gemms
recompute_stops_early: true
regathers_inputs: false
gradient_bytes: 2
accumulation_bytes: 6  # FSDP2 copies each gradient into an fp32 buffer
