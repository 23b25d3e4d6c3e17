# Hugging Face's nanotron, which accumulates in fp32 beside the bf16 gradients.
name: nanotron
flash_attention: true
compiled: false
fused_kernels: true
dispatcher: all_to_all
attention_kernel: flash2
fused_loss: false
balances_head: true
gradient_bytes: 6
