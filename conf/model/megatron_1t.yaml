# Shape from traces/measured/models.csv, which links its source.
name: megatron_1t
layers: 128
hidden: 25600
ffn_hidden: 102400
heads: 160
kv_heads: 160
head_dim: 160
vocab: 51200
gated_mlp: false
tied_embeddings: true
attention: mha
