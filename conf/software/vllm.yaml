# vLLM. Prefill chunks and decodes share an iteration.
name: vllm
kind: serving
family: vllm
