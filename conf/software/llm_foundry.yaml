# LLM Foundry on Composer and FSDP, which reduces in bf16.
name: llm_foundry
flash_attention: true
compiled: false
dispatcher: all_to_all
aliases: [llm-foundry-fsdp, composer]
family: pytorch_family
attention_kernel: flash2
selective_recompute: per_operator
recompute_stops_early: true
overlaps_pipeline_sends: true
gradient_bytes: 2
reduction_bytes: 2
