# DynamoServe-style: weights and preempted KV go to other GPUs' stranded memory first.
name: peer_offload
layout: colocated
shared_pool: true
offload: peer
migration: true
preemption: swap
