# vLLM. Prefill chunks and decodes share an iteration.
name: vllm
kind: serving
family: vllm
# The defaults of vLLM 0.35. `library_tokens` is that of its LLM class.
batch_defaults:
  - {from_gib: 160, token_budget: 16384}
  - {from_gib: 70, skipped_on: ampere, token_budget: 8192, library_tokens: 16384}
  - {token_budget: 2048, library_tokens: 8192, max_sequences: 256}
block_tokens: 64
memory_share: 0.92
graph_tokens: 512  # in pieces, between the attention kernels
async_pipelines: true
resends_prompts: true  # its proxies send the same request to a prefill server, and then to a decode server
