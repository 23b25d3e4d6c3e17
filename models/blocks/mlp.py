"""The dense MLP. Experts are MLPs too."""

import numpy as np

from rackcast.models import kernels
from rackcast.models.blocks.base import (
    EAGER_ACTIVATION,
    Block,
    Kernels,
    ModelShape,
    Products,
    Projection,
    Saved,
    Weights,
    linear,
    pointwise,
    served_linear,
)
from rackcast.models.blocks.exchanges import LayerCollective, TensorParallel
from rackcast.models.columns import Array, Values
from rackcast.models.kernels import HALF_BYTES, Device, KernelCost
from rackcast.models.parallel.runs import Runs
from rackcast.models.parallel.shard import ModelShard
from rackcast.models.specs.layer_order import kinds_with


def mlp_kernels(
    runs: Runs, tokens: Array, hidden: Values, width: Array, experts: Values = 1, own_share: Values = 1.0
) -> Kernels:
    matrices = runs.model.mlp_matrices
    up = linear(runs, tokens, hidden, (matrices - 1) * width, groups=experts, cast_shares=(own_share, 1.0))
    down = linear(runs, tokens, width, hidden, groups=experts, cast_shares=(1.0, own_share))
    return up + pointwise(runs, experts * tokens * matrices * width, 1, eager=EAGER_ACTIVATION) + down


def mlp_saved(runs: Runs, inner_elements: Array) -> Saved:
    matrices, software, input_bytes = runs.model.mlp_matrices, runs.software, runs.workload.gemm_element_bytes
    product_bytes = np.where(software.stores_narrow_activations & (input_bytes < HALF_BYTES), 1, HALF_BYTES)
    # Unfused, the gate's activation is a tensor of its own.
    gate_bytes = (runs.model.gated_mlp & ~software.is_fused) * HALF_BYTES
    return Saved(
        product_bytes=inner_elements * ((matrices - 1) * product_bytes),
        cheap_bytes=inner_elements * (input_bytes + gate_bytes),
        alternate_bytes=inner_elements * HALF_BYTES,
        gradient_bytes=matrices * inner_elements * HALF_BYTES,
        weight_input_bytes=inner_elements * input_bytes,
    )


def mlp_projections(model: ModelShape, hidden: Values, width: Values, visits: Values = 1) -> list[Projection]:
    return [
        Projection("other", hidden, width, model.mlp_matrices - 1, visits),
        Projection("other", width, hidden, 1, visits),
    ]


def served_mlp(device: Device, shard: ModelShard, tokens: Array, inner: int) -> KernelCost:
    model, product, width = shard.model, served_linear(device, shard, "mlp"), inner / shard.tp
    return (
        product(tokens, (model.mlp_matrices - 1) * width, model.hidden)
        + kernels.elementwise(device, tokens * model.mlp_matrices * width * HALF_BYTES)
        + product(tokens, model.hidden, width)
    )


class Mlp(Block):
    place, layer_kinds, module = 10, kinds_with("mlp"), "mlp"

    def weights(self, model: ModelShape, tp: Values = 1, expert_slices: Values = 1) -> list[Weights]:
        return [Weights("mlp", model.mlp_matrices * model.hidden * model.ffn_hidden, tp)]

    def projections(self, model: ModelShape) -> list[Projection]:
        return mlp_projections(model, model.hidden, model.ffn_hidden)

    def kernels(self, runs: Runs) -> Kernels:
        width = runs.model.ffn_hidden / runs.plan.tp
        return mlp_kernels(
            runs, runs.tokens, runs.model.hidden, width, own_share=runs.residual_tokens / runs.tokens
        )

    def exchanges(self, runs: Runs, tp: TensorParallel) -> list[LayerCollective]:
        return tp.entering(1, projections=runs.model.mlp_matrices - 1) + tp.leaving(1)

    def saved(self, runs: Runs) -> Saved:
        output = Saved(alternate_bytes=runs.residual_tokens * runs.model.hidden * HALF_BYTES)
        return mlp_saved(runs, runs.tokens * runs.model.ffn_hidden / runs.plan.tp) + output

    def products(self, model: ModelShape) -> Products:
        matrix = model.hidden * model.ffn_hidden
        return Products(model.mlp_matrices * matrix, alternate=matrix, last=matrix)

    def served_kernels(self, device: Device, shard: ModelShard, tokens: Array) -> KernelCost:
        return served_mlp(device, shard, tokens, shard.model.ffn_hidden)

    def inner_width(self, shard: ModelShard) -> float:
        return shard.model.mlp_matrices * shard.model.ffn_hidden / shard.tp


BLOCK = Mlp()
