# Shape from traces/measured/models.csv, which links its source.
name: nemotron4_340b
layers: 96
hidden: 18432
ffn_hidden: 73728
heads: 96
kv_heads: 8
head_dim: 192
vocab: 256000
gated_mlp: false
tied_embeddings: false
attention: gqa
