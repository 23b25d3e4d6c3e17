# Shape from traces/measured/models.csv, which links its source.
name: nemotron4_15b
layers: 32
hidden: 6144
ffn_hidden: 24576
heads: 48
kv_heads: 8
head_dim: 128
vocab: 256000
gated_mlp: false
tied_embeddings: false
attention: gqa
