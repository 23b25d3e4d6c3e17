# Shape from traces/measured/models.csv, which links its source.
name: qwen2_57b_a14b
layers: 28
hidden: 3584
ffn_hidden: 2560
heads: 28
kv_heads: 4
head_dim: 128
vocab: 151936
gated_mlp: true
tied_embeddings: false
experts: 64
top_k: 8
expert_ffn_hidden: 2560
shared_expert_ffn_hidden: 20480
attention: gqa
