# TensorRT-LLM with in-flight batching.
name: trtllm
kind: serving
family: trtllm
aliases: [tensorrt_llm, tensorrt-llm, trt-llm, trt]
max_sequences: 2048
block_tokens: 32
shares_free_memory: true
reserves_output: true
splits_prompts: false
blocked_host_ms: 0  # in a confidential VM it reads tokens back on another thread
fuses_all_reduce: true  # `AllReduceFusionOp`
