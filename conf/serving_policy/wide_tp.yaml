# Every model is sharded over as many GPUs of a node as its heads allow, so all memory is pooled.
name: wide_tp
layout: wide
shared_pool: true
