# Shape from traces/measured/models.csv, which links its source.
name: grok1_314b
layers: 64
hidden: 6144
ffn_hidden: 32768
heads: 48
kv_heads: 8
head_dim: 128
vocab: 128256
gated_mlp: true
tied_embeddings: false
experts: 8
top_k: 2
expert_ffn_hidden: 32768
attention: gqa
