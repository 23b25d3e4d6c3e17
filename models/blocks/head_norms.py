"""Norms of the queries and the keys, in training. Serving engines fuse them with the rotary embedding."""

from rackcast.models.blocks.attention import BLOCK as ATTENTION
from rackcast.models.blocks.base import EAGER_NORM, Block, Kernels, ModelShape, Saved, pointwise
from rackcast.models.columns import Array, Values
from rackcast.models.kernels import HALF_BYTES
from rackcast.models.parallel.runs import Runs
from rackcast.models.specs.software import FP32_BYTES


def _elements(runs: Runs) -> Array:
    queries, key_values, _ = ATTENTION.widths(runs.model, runs.plan.tp)
    return runs.tokens * (queries + key_values / 2)


class HeadNorms(Block):
    place, served_all_reduces = 0, 0

    def is_in(self, model: ModelShape) -> Values:
        return model.qk_norm * ATTENTION.is_in(model)

    def kernels(self, runs: Runs) -> Kernels:
        return pointwise(runs, 2 * _elements(runs), 2, eager=EAGER_NORM)

    def saved(self, runs: Runs) -> Saved:
        """Unfused, a norm keeps its input in fp32, and its output before the scale."""
        return Saved(_elements(runs) * HALF_BYTES, _elements(runs) * FP32_BYTES * ~runs.software.is_fused)


BLOCK = HeadNorms()
