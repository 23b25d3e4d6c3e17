# Eight models for one node. Two large ones are short of KV memory while the others leave theirs idle.
# Lengths and burstiness follow traces/measured/request_statistics.csv (chat: the defaults; code: Azure's
# code trace; short prompts: the 27-tenant trace). The models and their rates are assumed.
name: multi_tenant
kind: serving
slo_ttft_ms: 2000
slo_tpot_ms: 100
tenants:
  - {name: assistant, model: llama3_70b, precision: fp8, kv_dtype: fp8, rate_per_s: 1.5}
  - {name: analyst, model: qwen3_32b, rate_per_s: 1.5}
  - {name: support, model: llama3_8b, rate_per_s: 2.0}
  - {name: coder, model: qwen3_14b, rate_per_s: 0.5, input_tokens: 2048, input_cv: 0.97, output_tokens: 28, output_cv: 1.9, arrival_cv: 2}
  - {name: search, model: qwen3_8b, rate_per_s: 0.5, input_tokens: 136, input_cv: 1.4, output_tokens: 256, output_cv: 0.69}
  - {name: tutor, model: llama2_7b, rate_per_s: 0.2, input_tokens: 136, input_cv: 1.4, output_tokens: 256, output_cv: 0.69}
  - {name: legal, model: qwen3_30b_a3b, precision: fp8, rate_per_s: 0.1}
  - {name: archive, model: llama3_8b, rate_per_s: 0.05}
