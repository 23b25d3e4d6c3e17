# Shape from traces/measured/models.csv, which links its source.
name: gpt3_20b
layers: 44
hidden: 6144
ffn_hidden: 24576
heads: 48
kv_heads: 48
head_dim: 128
vocab: 51200
gated_mlp: false
tied_embeddings: true
attention: mha
