# Shape from traces/measured/models.csv, which links its source.
name: llama3_8b
layers: 32
hidden: 4096
ffn_hidden: 14336
heads: 32
kv_heads: 8
head_dim: 128
vocab: 128256
gated_mlp: true
tied_embeddings: false
attention: gqa
