# Shape from traces/measured/models.csv, which links its source.
name: megatron_22b
layers: 48
hidden: 6144
ffn_hidden: 24576
heads: 64
kv_heads: 64
head_dim: 96
vocab: 51200
gated_mlp: false
tied_embeddings: true
attention: mha
