# Megatron-Core with Transformer Engine.
name: megatron_core
flash_attention: true
compiled: false
fused_kernels: true
dispatcher: all_to_all
aliases: [megatron, mcore]
family: megatron_family
