# Shape from traces/measured/models.csv, which links its source.
name: llama3_405b
layers: 126
hidden: 16384
ffn_hidden: 53248
heads: 128
kv_heads: 8
head_dim: 128
vocab: 128256
gated_mlp: true
tied_embeddings: false
attention: gqa
