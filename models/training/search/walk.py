"""Branch and bound: walk the tree of plans, most promising nodes first, skipping those that can't matter."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rackcast.models.columns import Array, take
from rackcast.models.training.plans import Plans
from rackcast.models.training.search.space import Level, Space

# Enough rows to spread the model's fixed cost for a call, and few enough to stay in cache.
CHUNK_ROWS = 16_384

# Called with the share of the walk that is done.
Progress = Callable[[float], None]


@dataclass(frozen=True)
class Bounds:
    """For each node, what no plan below it can beat."""

    score: Array
    time_s: Array
    memory_bytes: Array  # 0 until it is worked out; infinite where nothing below the node fits


class Goal(Protocol):
    def bound(self, level: Level, nodes: Plans) -> Bounds:
        """Bounds on the nodes. Those that are plans are also taken into account as candidates."""

    def tighten(self, level: Level, nodes: Plans, bounds: Bounds) -> Bounds:
        """Dearer bounds, asked for only once the first ones have failed to rule a node out."""

    def is_promising(self, bounds: Bounds) -> Array:
        """Whether a plan below each node could still change the answer."""


def _chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK_ROWS) for start in range(0, count, CHUNK_ROWS))


def _bound_in_chunks(goal: Goal, level: Level, nodes: Plans) -> Bounds:
    parts = [vars(goal.bound(level, take(nodes, rows))) for rows in _chunks(len(nodes))]
    return Bounds(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def _batches(space: Space, goal: Goal, level: Level, nodes: Plans, bounds: Bounds) -> Iterator[Array]:
    """Rows whose children fill a chunk. Each batch is picked after the last one has raised the bar."""
    fan_out = space.fan_out(Level(level + 1), nodes)
    left = np.arange(len(nodes))
    while len(left := left[goal.is_promising(take(bounds, left))]):
        count = max(int(np.searchsorted(np.cumsum(fan_out[left]), CHUNK_ROWS, side="right")), 1)
        yield left[:count]
        left = left[count:]


def _descend(space: Space, goal: Goal, level: Level, nodes: Plans, progress: Progress | None = None) -> None:
    if not len(nodes):
        return
    bounds = _bound_in_chunks(goal, level, nodes)
    if level == Level.OVERLAP:
        return
    order, below = np.argsort(bounds.score, kind="stable"), Level(level + 1)
    for chunk in _chunks(len(nodes)):
        rows = order[chunk][goal.is_promising(take(bounds, order[chunk]))]
        if not len(rows):
            continue
        parents = take(nodes, rows)
        tight = goal.tighten(level, parents, take(bounds, rows))
        for batch in _batches(space, goal, level, parents, tight):
            _descend(space, goal, below, space.children(below, take(parents, batch)))
            if progress:
                done = chunk.start + batch[-1] + 1
                progress(done / max(done, np.count_nonzero(goal.is_promising(bounds))))


def walk(space: Space, goal: Goal, progress: Progress | None = None) -> None:
    _descend(space, goal, Level.LAYOUT, space.layouts, progress)
