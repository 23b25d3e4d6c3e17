# Shape from traces/measured/models.csv, which links its source.
name: llama2_7b
layers: 32
hidden: 4096
ffn_hidden: 11008
heads: 32
kv_heads: 32
head_dim: 128
vocab: 32000
gated_mlp: true
tied_embeddings: false
attention: mha
