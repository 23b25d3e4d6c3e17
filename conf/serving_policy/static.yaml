# Replicas share GPUs, each within a fixed share of the memory.
name: static
layout: colocated
