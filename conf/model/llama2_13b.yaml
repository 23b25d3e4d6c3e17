# Shape from traces/measured/models.csv, which links its source.
name: llama2_13b
layers: 40
hidden: 5120
ffn_hidden: 13824
heads: 40
kv_heads: 40
head_dim: 128
vocab: 32000
gated_mlp: true
tied_embeddings: false
attention: mha
