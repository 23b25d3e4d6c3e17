"""Counts of arithmetic that the kernels' prices and the readers of traces share."""

# Fused attention's backward pass makes five matrix products to the forward's two.
ATTENTION_BACKWARD_FLOPS = 2.5
