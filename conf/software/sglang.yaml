# SGLang. By default a prefill takes an iteration to itself, and decodes wait.
name: sglang
kind: serving
family: sglang
mixes_batches: false
# The defaults of SGLang 1.0.1.
batch_defaults:
  - {from_gib: 160, token_budget: 16384, graph_sequences: [512, 512]}
  - {from_gib: 60, token_budget: 8192, graph_sequences: [256, 512]}
  - {from_gib: 20, token_budget: 4096, graph_sequences: [128, 160]}
  - {token_budget: 2048, graph_sequences: [8, 8]}
memory_share: null
max_sequences: 2048  # it derives this from memory, and takes at least this many
speculating_sequences: 48
divides_limits: true
decode_reserve_tokens: 512
output_reserve_share: 0.098  # its `new_token_ratio`, once that has decayed from 0.7
