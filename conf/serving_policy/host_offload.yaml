# Elastic colocation, with weights and preempted KV offloaded to host memory.
name: host_offload
layout: colocated
shared_pool: true
offload: host
migration: true
preemption: swap
