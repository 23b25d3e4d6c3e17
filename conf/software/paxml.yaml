# JAX and XLA with Transformer Engine.
name: paxml
flash_attention: true
compiled: true
dispatcher: all_to_all
aliases: [pax]
family: xla_family
selective_recompute: elementwise
recompute_stops_early: true
gradient_bytes: 2
reduction_bytes: 2
