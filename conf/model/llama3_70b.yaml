# Shape from traces/measured/models.csv, which links its source.
name: llama3_70b
layers: 80
hidden: 8192
ffn_hidden: 28672
heads: 64
kv_heads: 8
head_dim: 128
vocab: 128256
gated_mlp: true
tied_embeddings: false
attention: gqa
