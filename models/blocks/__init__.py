"""A model as a pattern of layers, and a layer as blocks. A module here adds one by defining `BLOCK`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, lru_cache, reduce

import numpy as np

from rackcast.models.blocks.base import Block, ModelShape
from rackcast.models.columns import Amounts, Array, Columns, Values, in_any_row, total
from rackcast.models.parallel.runs import Runs, cached_on_runs
from rackcast.models.specs.base import plug_ins
from rackcast.models.specs.layer_order import KINDS
from rackcast.models.specs.model import Model


@cache
def all_blocks() -> list[Block]:
    return sorted(plug_ins(__name__, "BLOCK"), key=lambda block: block.place)


def registered() -> dict[str, Block]:
    """The blocks that `model.attention` chooses among."""
    return {name: block for block in all_blocks() for name in block.mixer_names}


@cache
def _counts(order: str) -> dict[str, Array]:
    return {
        name: np.asarray(order.count(kind.letter)) for name, kind in KINDS.items() if kind.letter in order
    }


def main_layers(model: ModelShape) -> dict[str, Array]:
    """How many layers of each kind there are. A kind that no row has is left out."""
    orders, which = model.coded("order") if isinstance(model, Columns) else ([model.order], np.asarray(0))
    if len(orders) == 1:
        return _counts(orders[0])
    counts = {
        name: np.array([one.count(kind.letter) for one in orders])[which] for name, kind in KINDS.items()
    }
    return {name: count for name, count in counts.items() if count.any()}


def prediction_layers(model: ModelShape) -> dict[str, Array]:
    """What multi-token prediction adds: for each depth, its own projection and a layer with attention."""
    depths = np.asarray(model.mtp_layers)
    if not depths.any():
        return {}
    is_moe = np.greater(model.moe_layers, 0)
    counts = {"mtp": depths, "dense": depths * ~is_moe, "moe": depths * is_moe}
    return {kind: count for kind, count in counts.items() if in_any_row(count)}


def pattern(model: ModelShape) -> dict[str, Array]:
    """How many layers of each kind are trained."""
    counts = main_layers(model)
    return counts | {kind: counts.get(kind, 0) + count for kind, count in prediction_layers(model).items()}


def of_largest_kind(model: ModelShape, values: Mapping[str, Values]) -> Array:
    """Each row's largest value among the kinds that it ends with: an MoE model's dense layers don't count."""
    counts = pattern(model)
    if "dense" in counts and "moe" in counts:
        counts["dense"] = counts["dense"] * (counts["moe"] == 0)
    return reduce(np.maximum, (np.where(count > 0, values[kind], 0.0) for kind, count in counts.items()))


@cached_on_runs
def _rows_with(runs: Runs, block: Block) -> tuple[bool, Runs | None, Values]:
    """Whether any row has the block, and where only some do, the runs to ask it about and 1 in those rows."""
    has = np.asarray(block.is_in(runs.model))
    if has.all() or not has.any():
        return bool(has.any()), None, 1
    return True, replace(runs, model=runs.model.borrowing(has)), 1 * has


def blocks_in(runs: Runs, kind: str) -> Iterator[tuple[Block, Runs, Values]]:
    """The blocks of a kind of layer, each with the runs to ask it about, and 1 in the rows that have it.

    A row without the block borrows another's model, so a block never sees a shape that it can't have.
    """
    for block in all_blocks():
        if kind in block.layer_kinds:
            is_used, borrowed, has = _rows_with(runs, block)
            if is_used:
                yield block, borrowed or runs, has


def layer_total(runs: Runs, kind: str, value: Callable[[Runs, Block], Amounts]) -> Amounts:
    """The sum over a layer's blocks."""
    return total(
        value(own, block) if own is runs else value(own, block) * has
        for block, own, has in blocks_in(runs, kind)
    )


def block_counts(model: Model) -> list[tuple[Block, int]]:
    """One model's blocks, each with how many layers have it."""
    layers = main_layers(model)
    counts = ((block, sum(layers.get(kind, 0) for kind in block.layer_kinds)) for block in all_blocks())
    return [(block, int(count)) for block, count in counts if count and block.is_in(model)]


@lru_cache  # a sweep asks at every point
def parameter_count(model: Model) -> int:
    """Norms, biases and multi-token prediction are left out."""
    layers = sum(
        count * one.parameters for block, count in block_counts(model) for one in block.weights(model)
    )
    return round(float(layers)) + model.end_parameters


def active_parameter_count(model: Model) -> int:
    """The weights that one token is multiplied by, the output head included."""
    used = (
        count * one.parameters * one.used_share
        for block, count in block_counts(model)
        for one in block.weights(model)
    )
    return round(float(sum(used))) + model.embedding_parameters
