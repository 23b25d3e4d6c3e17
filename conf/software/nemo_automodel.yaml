# FSDP2 with Transformer Engine kernels and DeepEP.
name: nemo_automodel
flash_attention: true
compiled: true
dispatcher: deepep
family: pytorch_family
attention_kernel: tuned
selective_recompute: per_operator
recompute_stops_early: true
overlaps_pipeline_sends: true
gradient_bytes: 2
