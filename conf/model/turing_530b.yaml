# Shape from traces/measured/models.csv, which links its source.
name: turing_530b
layers: 105
hidden: 20480
ffn_hidden: 81920
heads: 128
kv_heads: 128
head_dim: 160
vocab: 51200
gated_mlp: false
tied_embeddings: true
attention: mha
