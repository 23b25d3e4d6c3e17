# Replicas on a GPU draw on one pool. Nothing leaves the GPU.
name: elastic
layout: colocated
shared_pool: true
