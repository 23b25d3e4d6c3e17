"""What Mamba-2 and the delta rules share: a state of fixed size in place of attention's keys and values.

A projection feeds a short convolution, a scan, a gated norm and an output projection. The scan works in
chunks: small GEMMs inside each, and a state that passes from one to the next.
"""

from abc import abstractmethod
from dataclasses import replace
from typing import NamedTuple

from rackcast.models import kernels
from rackcast.models.blocks.attention_core import head_exchanges, head_reordering
from rackcast.models.blocks.base import Kernels, ModelShape, Products, Saved, Weights, pointwise
from rackcast.models.blocks.exchanges import LayerCollective, TensorParallel
from rackcast.models.blocks.matrices import MatrixBlock
from rackcast.models.columns import Array, Values, in_any_row, total
from rackcast.models.kernels import HALF_BYTES, Device, KernelCost
from rackcast.models.parallel.runs import Runs
from rackcast.models.parallel.shard import ModelShard
from rackcast.models.specs.layer_order import kinds_with
from rackcast.models.specs.workload import ELEMENT_BYTES

# The backward pass makes the chunks' states again, then two products for each of the forward's.
SCAN_BACKWARD_PASSES = 3
NORM_TENSORS = 3  # the scan's output and the gate are read, and the result written


class ChunkProduct(NamedTuple):
    """An m x k matrix times a k x n one, for each chunk and head."""

    m: Values
    n: Values
    k: Values
    heads: Values


def value_width(model: ModelShape) -> Values:
    return model.state_value_heads * model.state_value_dim


def key_width(model: ModelShape) -> Values:
    return model.state_key_heads * model.state_key_dim


def convolved_width(model: ModelShape) -> Values:
    """Queries, keys and values. Mamba calls them C, B and x."""
    return 2 * key_width(model) + value_width(model)


def state_elements(model: ModelShape) -> Values:
    return value_width(model) * model.state_key_dim


def _traded_width(runs: Runs) -> Values:
    """A scan needs the whole sequence, so CP ranks trade for heads: inputs and gate, then the output."""
    return (convolved_width(runs.model) + 2 * value_width(runs.model)) / runs.plan.tp


class StateMixer(MatrixBlock):
    place, layer_kinds = 4, kinds_with("state")
    state_kind: str
    chunk_tokens: int
    scan_launches: int  # of the forward scan, besides its products

    @abstractmethod
    def chunk_products(self, model: ModelShape) -> list[ChunkProduct]: ...

    @abstractmethod
    def scan_bytes(self, model: ModelShape) -> Values:
        """What the scan moves for each token, besides its products."""

    @abstractmethod
    def scan_saved_bytes(self, model: ModelShape) -> Values:
        """What the scan keeps for each token, besides the projection's output and its own."""

    def is_in(self, model: ModelShape) -> Values:
        return model.state_kind == self.state_kind

    def weights(self, model: ModelShape, tp: Values = 1, expert_slices: Values = 1) -> list[Weights]:
        convolution = Weights("attention", convolved_width(model) * model.conv_kernel, tp)
        return [*super().weights(model, tp), convolution]

    def context_multiplies(self, model: ModelShape, seq_len: Array) -> Values:
        """Those of the recurrence itself: a token writes to the state, and reads from it."""
        return 2 * state_elements(model)

    def _scan(self, device: Device, model: ModelShape, tokens: Array) -> KernelCost:
        """Over all heads of so many tokens."""
        chunks = tokens / self.chunk_tokens
        products = total(
            kernels.gemm(device, m, n, k, groups=chunks * heads)
            for m, n, k, heads in self.chunk_products(model)
        )
        return products + kernels.elementwise(device, tokens * self.scan_bytes(model), self.scan_launches)

    def kernels(self, runs: Runs) -> Kernels:
        model, tokens = runs.model, runs.tokens / runs.plan.tp
        scan = self._scan(runs.device, model, tokens)
        block = self.matrix_kernels(runs) + Kernels(
            attention=scan, attention_backward=scan * SCAN_BACKWARD_PASSES
        )
        # A copy with time as the last axis, the convolution, and the norm.
        block += pointwise(runs, tokens * (4 * convolved_width(model) + NORM_TENSORS * value_width(model)), 3)
        if in_any_row(trades := runs.plan.cp > 1):
            block += head_reordering(runs, _traded_width(runs), 2) * trades
        return block

    def exchanges(self, runs: Runs, tp: TensorParallel) -> list[LayerCollective]:
        traffic = tp.entering(1) + tp.leaving(1)
        return (
            traffic + head_exchanges(runs, _traded_width(runs), 2)
            if in_any_row(runs.plan.cp > 1)
            else traffic
        )

    def saved(self, runs: Runs) -> Saved:
        model, tokens = runs.model, runs.tokens / runs.plan.tp
        projected_bytes = tokens * (convolved_width(model) + value_width(model)) * HALF_BYTES
        normed_bytes = tokens * value_width(model) * runs.workload.gemm_element_bytes
        scan_bytes = tokens * (value_width(model) * HALF_BYTES + self.scan_saved_bytes(model))
        # Each chunk's state, and its gradient.
        chunk_bytes = 2 * tokens / self.chunk_tokens * state_elements(model) * HALF_BYTES
        return Saved(
            product_bytes=projected_bytes + scan_bytes,
            cheap_bytes=normed_bytes,
            alternate_bytes=projected_bytes + scan_bytes,
            gradient_bytes=projected_bytes + chunk_bytes,
            weight_input_bytes=normed_bytes,
        )

    def products(self, model: ModelShape) -> Products:
        return replace(super().products(model), alternate=value_width(model) * model.hidden)

    def served_kernels(self, device: Device, shard: ModelShard, tokens: Array) -> KernelCost:
        moved = (2 * convolved_width(shard.model) + NORM_TENSORS * value_width(shard.model)) / shard.tp
        return self.served_matrices(device, shard, tokens) + kernels.elementwise(
            device, tokens * moved * HALF_BYTES, 2
        )

    def prompt_token_kernels(self, device: Device, shard: ModelShard, tokens: Array) -> KernelCost:
        return self._scan(device, shard.model, tokens / shard.tp)

    def decode_kernels(
        self, device: Device, shard: ModelShard, sequences: Array, context: Values
    ) -> KernelCost:
        """One kernel reads the state, and writes it back after each token that may be the last accepted."""
        return kernels.elementwise(
            device, sequences * (1 + shard.verified_tokens) * self._one_state_bytes(shard)
        )

    def _one_state_bytes(self, shard: ModelShard) -> float:
        """With the inputs that the convolution still needs."""
        model = shard.model
        recent_bytes = convolved_width(model) * max(model.conv_kernel - 1, 0) * HALF_BYTES
        return float(state_elements(model) * ELEMENT_BYTES[model.state_dtype] + recent_bytes) / shard.tp

    def state_bytes(self, shard: ModelShard) -> float:
        return shard.verified_tokens * self._one_state_bytes(shard)

    def inner_width(self, shard: ModelShard) -> float:
        model = shard.model
        chunk_states = state_elements(model) / self.chunk_tokens
        return float(2 * (convolved_width(model) + value_width(model)) + chunk_states) / shard.tp
