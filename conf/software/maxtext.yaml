# JAX and XLA.
name: maxtext
flash_attention: true
compiled: true
dispatcher: all_to_all
aliases: [jax]
family: xla_family
selective_recompute: elementwise
recompute_stops_early: true
gradient_bytes: 2
reduction_bytes: 2
