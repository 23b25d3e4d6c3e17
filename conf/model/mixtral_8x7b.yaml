# Shape from traces/measured/models.csv, which links its source.
name: mixtral_8x7b
layers: 32
hidden: 4096
ffn_hidden: 14336
heads: 32
kv_heads: 8
head_dim: 128
vocab: 32000
gated_mlp: true
tied_embeddings: false
experts: 8
top_k: 2
expert_ffn_hidden: 14336
attention: gqa
