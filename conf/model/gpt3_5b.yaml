# Shape from traces/measured/models.csv, which links its source.
name: gpt3_5b
layers: 24
hidden: 4096
ffn_hidden: 16384
heads: 32
kv_heads: 32
head_dim: 128
vocab: 51200
gated_mlp: false
tied_embeddings: true
attention: mha
