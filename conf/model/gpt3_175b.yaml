# Shape from traces/measured/models.csv, which links its source.
name: gpt3_175b
layers: 96
hidden: 12288
ffn_hidden: 49152
heads: 96
kv_heads: 96
head_dim: 128
vocab: 51200
gated_mlp: false
tied_embeddings: true
attention: mha
