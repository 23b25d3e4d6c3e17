# DeepSpeed's fork of the 2021 Megatron-LM.
name: megatron_deepspeed
flash_attention: true
compiled: false
fused_kernels: true
dispatcher: all_to_all
aliases: [deepspeed]
attention_kernel: flash2
loss: eager_fp32
gradient_bytes: 6  # its bf16 optimizer keeps an fp32 sum beside each gradient
accumulation_bytes: 10
family: megatron_family
