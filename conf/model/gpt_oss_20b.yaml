# Shape from traces/measured/models.csv, which links its source.
# The window is from the model's config.json.
name: gpt_oss_20b
layers: 24
hidden: 2880
ffn_hidden: 2880
heads: 64
kv_heads: 8
head_dim: 64
vocab: 201088
gated_mlp: true
tied_embeddings: false
experts: 32
top_k: 4
expert_bias: true
expert_ffn_hidden: 2880
attention: gqa
sliding_window: 128
sliding_layers: 12
weight_dtype: mxfp4
quantized: experts
