# NVIDIA's NIM containers, whose optimised profiles run TensorRT-LLM.
name: nim
kind: serving
family: trtllm
max_sequences: 2048
block_tokens: 32
shares_free_memory: true
reserves_output: true
async_scheduling: false  # those run built engines, whose executor has `enableTrtOverlap` off
