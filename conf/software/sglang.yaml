# SGLang. By default a prefill takes an iteration to itself, and decodes wait.
name: sglang
kind: serving
family: sglang
mixes_batches: false
