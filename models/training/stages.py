"""What each pipeline stage holds. Arrays here have a leading axis of stages, then one of rows."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from rackcast.models.blocks import blocks_in, main_layers, pattern, prediction_layers
from rackcast.models.columns import Array, total
from rackcast.models.parallel.runs import Runs, cached_on_runs
from rackcast.models.specs.layer_order import KINDS


@dataclass(frozen=True, eq=False)
class Stages:
    index: Array
    layers: Array
    counts: dict[str, Array]  # of each kind of layer, with the embedding and the head
    counts_before: dict[str, Array]  # in all earlier stages
    returning: dict[str, Array]  # the part of `counts` on the way back, where a pipeline turns back

    @property
    def is_first(self) -> Array:
        return self.counts["embedding"]

    @property
    def is_last(self) -> Array:
        return self.counts["head"]

    def at(self, place: int) -> "Stages":
        """One stage, with its leading axis kept."""
        counts = (
            {kind: count[place, None] for kind, count in by_kind.items()}
            for by_kind in (self.counts, self.counts_before, self.returning)
        )
        return Stages(self.index[place, None], self.layers[place, None], *counts)


def _depth(runs: Runs) -> Array:
    """The places that share the layers: a pipeline that turns back passes each stage twice."""
    return runs.plan.pp * (1 + runs.turns_back)


def _even_layers_before(runs: Runs, index: Array) -> Array:
    """Stages that must be a layer short are the last, then the first, then those before the last."""
    layers, pp = runs.model.layers, _depth(runs)
    most = -(-layers // pp)
    short = most * pp - layers
    first_is_short = short >= 2
    trailing_short = short - first_is_short
    return most * index - (first_is_short & (index > 0)) - np.maximum(index - (pp - trailing_short), 0)


@cached_on_runs
def layer_weights_used(runs: Runs) -> Array:
    """The weights of all layers that one token is multiplied by."""
    return total(
        count * has * one.parameters * one.used_share
        for kind, count in pattern(runs.model).items()
        for block, own, has in blocks_in(runs, kind)
        for one in block.weights(own.model)
    )


def _balanced_layers_before(runs: Runs, index: Array) -> Array:
    """nanotron's split: a stage takes layers until it passes its share of the weights, head included."""
    model, pp = runs.model, _depth(runs)
    head_layers = model.layers * model.embedding_parameters / layer_weights_used(runs)
    before = np.minimum(np.floor((model.layers + head_layers) * index / pp) + (index > 0), model.layers)
    return np.where(index == pp, model.layers, before)


def _given_splits(runs: Runs) -> list[tuple[int, ...]]:
    return [scenario.plan.layers_per_stage for scenario in runs.scenarios]


def _layers_before(runs: Runs, index: Array) -> Array:
    before = _even_layers_before(runs, index)
    if np.any(runs.software.balances_head):
        before = np.where(runs.software.balances_head, _balanced_layers_before(runs, index), before)
    for row, split in enumerate(_given_splits(runs)):
        if split:
            rows = row if len(runs.scenarios) > 1 else slice(None)
            halves = [*((layers + 1) // 2 for layers in split), *(layers // 2 for layers in split[::-1])]
            straight, halved = (np.cumsum([0, *x]).take(index[:, rows], mode="clip") for x in (split, halves))
            before[:, rows] = np.where(runs.turns_back[rows], halved, straight)
    return before


@cache
def _running_counts(order: str, kind: str) -> Array:
    return np.cumsum([0, *(letter == KINDS[kind].letter for letter in order)])


def _kind_before(runs: Runs, kind: str, layers: Array) -> Array:
    """How many of each row's first so many layers are of this kind."""
    orders, which = runs.model.coded("order")
    if len(orders) == 1:
        return _running_counts(orders[0], kind).take(layers, mode="clip")
    places = np.arange(runs.model.layers.max() + 1)
    table = np.stack([_running_counts(one, kind).take(places, mode="clip") for one in orders])
    return table[which, np.clip(layers, 0, places[-1])]


def _places_at(runs: Runs, index: Array) -> Stages:
    start, end = (_layers_before(runs, at).astype(int, copy=False) for at in (index, index + 1))
    counts, before, is_last = {"embedding": index == 0}, {"embedding": index > 0}, index == _depth(runs) - 1
    for kind in main_layers(runs.model):
        before[kind] = _kind_before(runs, kind, start)
        counts[kind] = 1.0 * (_kind_before(runs, kind, end) - before[kind])
    for kind, count in prediction_layers(runs.model).items():
        counts[kind] = counts.get(kind, 0.0) + count * is_last
    return Stages(index, 1.0 * (end - start), counts | {"head": is_last}, before, {})


def _stages_at(runs: Runs, index: Array) -> Stages:
    down = _places_at(runs, index)
    if not np.any(turns := runs.turns_back):
        return down
    up = _places_at(runs, _depth(runs) - 1 - index)
    returning = {kind: count * turns for kind, count in up.counts.items()}
    counts = {kind: count + returning[kind] for kind, count in down.counts.items()}
    return Stages(index, down.layers + up.layers * turns, counts, down.counts_before, returning)


def kinds_in_order(runs: Runs, stage: Stages) -> list[list[str]]:
    """One plan's stage, with the embedding and the head: its layers, or those on the way down and back."""
    places = [stage.index, _depth(runs) - 1 - stage.index][: 1 + runs.turns_back.item()]
    return [_kinds_at(runs, _places_at(runs, place)) for place in places]


def _kinds_at(runs: Runs, stage: Stages) -> list[str]:
    names = {kind.letter: name for name, kind in KINDS.items()}
    start = int(_layers_before(runs, stage.index).item())
    kinds = [names[letter] for letter in runs.model.order[start : start + int(stage.layers.item())]]
    depth = list(prediction_layers(runs.model)) * int(runs.model.mtp_layers)
    return ["embedding"] * stage.is_first.item() + kinds + [*depth, "head"] * stage.is_last.item()


def all_stages(runs: Runs) -> Stages:
    """Every stage. Rows with a shorter pipeline than the table's longest repeat their last."""
    return _stages_at(runs, np.minimum(np.arange(runs.plan.pp.max())[:, None], runs.plan.pp - 1))


def _is_plain(order: str) -> bool:
    """Whether it is dense layers, then MoE layers, or only one of the two."""
    return not order.lstrip(KINDS["dense"].letter).lstrip(KINDS["moe"].letter)


def _critical_stages(runs: Runs) -> Stages:
    model, last = runs.model, runs.plan.pp - 1
    if any(_given_splits(runs)) or not all(_is_plain(scenario.model.order) for scenario in runs.scenarios):
        return all_stages(runs)
    indices, dense_layers = [0 * last, np.minimum(1, last)], model.layers - model.moe_layers
    if np.any((dense_layers > 0) & (dense_layers < model.layers)):  # where dense layers give way to experts
        boundary = dense_layers // -(-model.layers // runs.plan.pp)
        indices += [np.minimum(boundary + step, last) for step in range(3)]
        if np.any(runs.turns_back):  # any stage can then be the slowest; other rows keep to their own few
            own = indices + [last] * runs.plan.pp.max()
            indices = [np.where(runs.turns_back, np.minimum(at, last), one) for at, one in enumerate(own)]
    return _stages_at(runs, np.stack([*indices, last]))


@cached_on_runs
def critical_stages(runs: Runs) -> Stages:
    """The stages that can be the slowest or the fullest. The first comes first, and the last last."""
    return runs.per_distinct(_critical_stages)


@cached_on_runs
def microbatches_in_flight(runs: Runs, stages: Stages) -> Array:
    """How many microbatches' activations a stage holds at its peak."""
    return np.asarray(runs.scheduled(lambda schedule, shape: schedule.in_flight(shape, stages.index)))


def kept_in_flight(runs: Runs, stages: Stages, kept: dict[str, Array]) -> Array:
    """What a stage holds at its peak, from what one microbatch leaves in each kind of layer."""
    in_flight = microbatches_in_flight(runs, stages)
    whole = total(stages.counts[kind] * size for kind, size in kept.items())
    if not stages.returning:
        return in_flight * whole
    returning = total(stages.returning[kind] * size for kind, size in kept.items())
    held_back = runs.scheduled(lambda schedule, shape: schedule.returning_in_flight(shape, stages.index))
    return (2 * in_flight - held_back) * (whole - returning) + held_back * returning
