# GPT4-29T of Calculon-MoE (HanjiangWu313/calculon-MoE at 2f3cbfe), which trains it at workload.seq_len=32768.
name: gpt4_29t
layers: 120
hidden: 15360
ffn_hidden: 61440
heads: 96
kv_heads: 96
head_dim: 160
vocab: 100352  # assumed
gated_mlp: false
experts: 128  # inferred from the model's size
top_k: 2
expert_ffn_hidden: 61440
attention: mha
