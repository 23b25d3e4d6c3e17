# GPT4-1.8T of Calculon-MoE (HanjiangWu313/calculon-MoE at 2f3cbfe), which trains it at workload.seq_len=32768.
name: gpt4_1p8t
layers: 120
hidden: 10752
ffn_hidden: 43008
heads: 96
kv_heads: 96
head_dim: 112
vocab: 100352  # assumed
gated_mlp: false
experts: 16
top_k: 2
expert_ffn_hidden: 43008
attention: mha
