# Shape from traces/measured/models.csv, which links its source.
name: mpt_30b
layers: 48
hidden: 7168
ffn_hidden: 28672
heads: 56
kv_heads: 56
head_dim: 128
vocab: 50368
gated_mlp: false
tied_embeddings: true
attention: mha
