# NVIDIA's NIM containers, whose optimised profiles run TensorRT-LLM.
name: nim
kind: serving
family: trtllm
