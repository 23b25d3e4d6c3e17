"""Tables of the work in an iteration: a row for each kind of amount, and a column for each size."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rackcast.models.columns import Array
from rackcast.models.specs.serving import EngineFit

Table = NDArray[np.float64]

# The first rows are priced amounts, in the order of the values of `EngineFit` that they take.
COEFFICIENTS = (
    "dense_scale",
    "expert_scale",
    "attention_scale",
    "kernel_floor_scale",
    "unpacking_scale",
    "collective_latency_scale",
    "iteration_s",
    "sequence_s",
    "draft_s",
    "grouping_scale",
    "expert_layer_s",
    "cast_scale",
    "padding_scale",
    "group_sync_s",
    "planning_s",
    "narrow_cache_scale",
    "mxfp4_layer_s",
)
DENSE, EXPERT, ATTENTION, KERNEL_FLOOR, UNPACKED, COLLECTIVE_LATENCY = range(6)
ITERATIONS, SEQUENCES, GUESSES, GROUPED, EXPERT_LAYERS, CASTS, PADDING, GROUP_SYNCS = range(6, 14)
PLANNING, NARROW_CACHE, MXFP4_LAYERS = range(14, len(COEFFICIENTS))
ROWS = len(COEFFICIENTS) + 10
# Seconds that no fitted value scales, then what draws power, then what the host launches.
STREAMING_S, OVERHEAD_S, THROTTLE_S, HIDDEN_S, COMPUTE_S, MEMORY_S, FLOPS, HBM_BYTES, LINK_BYTES, LAUNCHES = (
    range(len(COEFFICIENTS), ROWS)
)
UNSCALED = slice(STREAMING_S, COMPUTE_S)


def seconds(fit: EngineFit, table: Table) -> Table:
    coefficients = np.array([getattr(fit, name) for name in COEFFICIENTS])
    time_s: Table = coefficients @ table[: len(COEFFICIENTS)] + table[UNSCALED].sum(axis=0)
    return time_s


@dataclass(frozen=True, eq=False)
class Curve:
    """A table at some counts from one, and straight lines between them. A count of none costs nothing."""

    counts: Array
    table: Table

    def at(self, counts: Array) -> Table:
        distinct, which = np.unique(counts, return_inverse=True)  # a run repeats a few counts many times
        return np.array([np.interp(distinct, self.counts, row, left=0.0) for row in self.table]).take(
            which, 1
        )

    def filled(self, values: Array) -> Sequence[float]:
        """One value for each of its counts, as one for every count from zero."""
        return array("d", np.interp(np.arange(self.counts[-1] + 1), self.counts, values, left=0.0).tobytes())


def grid(most: int) -> Array:
    """Every count up to 512, where tiles make steps, then whole tiles ever further apart."""
    tiles = np.round(np.geomspace(512, max(most, 512), 64) / 64) * 64
    return np.unique(np.minimum(np.concatenate([np.arange(1, 513), tiles, [most]]), most))


@dataclass(frozen=True, eq=False)
class IterationTables:
    """What an attention group's iterations are made of."""

    by_tokens: Curve
    by_emitted: Curve
    by_decodes: Curve
    context_token: Curve  # for each cached token, by decodes
    pair: Curve  # for each query-key pair of a prefill, by the prompt's length so far
    prefill_floor: Table  # one column
    shared: Curve | None  # by the tokens of all groups, if there are several
    unsplit: list[Curve]  # under two-batch overlap: what to add to `by_tokens` and `shared` to undo it
    launched: Curve  # by tokens: the kernels and the layers of experts that the host launches for a prompt
