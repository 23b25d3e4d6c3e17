# Shape from traces/measured/models.csv, which links its source.
name: mixtral_8x22b
layers: 56
hidden: 6144
ffn_hidden: 16384
heads: 48
kv_heads: 8
head_dim: 128
vocab: 32000
gated_mlp: true
tied_embeddings: false
experts: 8
top_k: 2
expert_ffn_hidden: 16384
attention: gqa
