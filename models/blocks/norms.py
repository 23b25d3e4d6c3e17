"""A layer's two norms and residual additions."""

import numpy as np

from rackcast.models import kernels
from rackcast.models.blocks.base import EAGER_NORMS, Block, Kernels, Saved, pointwise
from rackcast.models.columns import Array
from rackcast.models.kernels import HALF_BYTES, Device, KernelCost
from rackcast.models.parallel.runs import Runs
from rackcast.models.parallel.shard import ModelShard
from rackcast.models.specs.layer_order import kinds_of_size

# Tensors that a fused residual-and-norm kernel reads and writes. Training also keeps the norm's input.
TRAINING_TENSORS, SERVING_TENSORS = 5, 4
SUM_TENSORS = 3 * 3  # two sums for Q, K and V, and one for gate and up


class Norms(Block):
    place, layer_kinds, served_all_reduces, module = 0, kinds_of_size(2), 0, "layernorm"

    def kernels(self, runs: Runs) -> Kernels:
        norms = pointwise(
            runs, 2 * TRAINING_TENSORS * runs.residual_tokens * runs.model.hidden, 4, eager=EAGER_NORMS
        )
        if np.all(runs.software.is_fused):
            return norms
        # Each projection returns its own gradient of a norm's output, and TP doesn't split their sums.
        others_bytes = (runs.tokens - runs.residual_tokens) * runs.model.hidden * HALF_BYTES
        sums = kernels.elementwise(runs.device, ~runs.software.is_fused * SUM_TENSORS * others_bytes, 0)
        return norms + Kernels(elementwise_backward=sums)

    def saved(self, runs: Runs) -> Saved:
        residual, gathered = runs.residual_tokens * runs.model.hidden, runs.tokens * runs.model.hidden
        outputs = 2 * np.where(runs.software.regathers_inputs, residual, gathered)
        # Unfused, a norm keeps its input in fp32, and its output before the scale as well as after.
        unfused_bytes = ~runs.software.is_fused * 2 * residual * HALF_BYTES
        return Saved(
            product_bytes=2 * residual * HALF_BYTES,
            cheap_bytes=outputs * runs.workload.gemm_element_bytes + 2 * unfused_bytes,
            weight_input_bytes=outputs * runs.workload.gemm_element_bytes + unfused_bytes,
            # Recipes without FlashAttention also use dropout, with a one-byte mask after each block.
            mask_bytes=~runs.software.flash_attention * 2 * residual,
            alternate_bytes=residual * HALF_BYTES,
            gradient_bytes=2 * gathered * HALF_BYTES,
        )

    def served_kernels(self, device: Device, shard: ModelShard, tokens: Array) -> KernelCost:
        return kernels.elementwise(device, tokens * 2 * SERVING_TENSORS * shard.model.hidden * HALF_BYTES, 2)


BLOCK = Norms()
