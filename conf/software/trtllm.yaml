# TensorRT-LLM with in-flight batching.
name: trtllm
kind: serving
family: trtllm
aliases: [tensorrt_llm, tensorrt-llm, trt-llm, trt]
