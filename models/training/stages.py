"""What each pipeline stage holds. Arrays here have a leading axis of stages, then one of rows."""

from dataclasses import dataclass

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.training.plans import GPIPE, INTERLEAVED, ZERO_BUBBLE
from rackcast.models.training.runs import Runs


@dataclass(frozen=True)
class Stages:
    index: Array
    layers_before: Array
    dense_layers: Array
    moe_layers: Array
    is_first: Array  # holds the embedding
    is_last: Array  # holds the output head and the loss

    @property
    def layers(self) -> Array:
        return self.dense_layers + self.moe_layers


def _even_layers_before(runs: Runs, index: Array) -> Array:
    """Stages that must be a layer short are the last, then the first, then those before the last."""
    layers, pp = runs.model.layers, runs.plan.pp
    most = -(-layers // pp)
    short = most * pp - layers
    first_is_short = short >= 2
    trailing_short = short - first_is_short
    return most * index - (first_is_short & (index > 0)) - np.maximum(index - (pp - trailing_short), 0)


def _balanced_layers_before(runs: Runs, index: Array) -> Array:
    """nanotron's split: a stage takes layers until it passes its share of the weights, head included."""
    model, pp = runs.model, runs.plan.pp
    head_layers = (
        model.layers * model.embedding_parameters / (model.active_parameters - model.embedding_parameters)
    )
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
            before[:, rows] = np.cumsum([0, *split])[np.minimum(index[:, rows], len(split))]
    return before


def _stages_at(runs: Runs, index: Array) -> Stages:
    start, end = _layers_before(runs, index), _layers_before(runs, index + 1)
    first_moe_layer = runs.model.layers - runs.model.moe_layers
    dense_layers = np.minimum(end, first_moe_layer) - np.minimum(start, first_moe_layer)
    return Stages(
        index,
        start,
        1.0 * dense_layers,
        1.0 * (end - start - dense_layers),
        index == 0,
        index == runs.plan.pp - 1,
    )


def all_stages(runs: Runs) -> Stages:
    """Every stage. Rows with a shorter pipeline than the table's longest repeat their last."""
    return _stages_at(runs, np.minimum(np.arange(runs.plan.pp.max())[:, None], runs.plan.pp - 1))


def critical_stages(runs: Runs) -> Stages:
    """The stages that can be the slowest or the fullest. The first comes first, and the last last."""
    if any(_given_splits(runs)):
        return all_stages(runs)
    model, last = runs.model, runs.plan.pp - 1
    indices = [0 * last, np.minimum(1, last)]
    if np.any((model.moe_layers > 0) & (model.dense_layers > 0)):
        # The stages around the end of the leading dense layers.
        boundary = (model.layers - model.moe_layers) // -(-model.layers // runs.plan.pp)
        indices += [np.minimum(boundary + step, last) for step in range(3)]
    return _stages_at(runs, np.stack([*indices, last]))


def microbatches_in_flight(runs: Runs, stages: Stages) -> Array:
    """How many microbatches' activations a stage holds at its peak."""
    plan = runs.plan
    ahead = plan.pp - stages.index
    interleaved = (2 * (ahead - 1) + (plan.vpp - 1) * plan.pp + 1) / runs.chunks
    held = np.where(plan.schedule == INTERLEAVED, interleaved, ahead)
    # Zero-bubble (ZB-H1) keeps activations for the deferred weight gradients, up to the first stage's peak.
    held = np.where(plan.schedule == ZERO_BUBBLE, plan.pp, held)
    return np.where(plan.schedule == GPIPE, runs.microbatches, np.minimum(held, runs.microbatches))
