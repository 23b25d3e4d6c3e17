"""Branch and bound over the tree of plans: always work on the nodes with the lowest bound."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from rackcast.models.columns import Array, take
from rackcast.models.parallel.plans import Level, Plans
from rackcast.models.search.queue import Bounds, Nodes, Queue
from rackcast.models.search.space import Space

# Enough rows to spread the fixed cost of a call to the model, and few enough to waste little on a guess.
CHUNK_ROWS = 32_768
# Settling a plan costs several times as much as bounding it.
SETTLE_WEIGHT = 8

# Called with the share of the walk that is done.
Progress = Callable[[float], None]


class Goal(Protocol):
    def bound(self, level: Level, plans: Plans) -> Bounds:
        """Cheap bounds on new nodes."""

    def tighten(self, level: Level, nodes: Nodes) -> Bounds:
        """Dearer bounds, for the families that the cheap ones failed to rule out."""

    def settle(self, plans: Plans) -> None:
        """Take whole plans into account."""

    def is_promising(self, bounds: Bounds) -> Array:
        """Whether a plan at or below each node could still change the answer."""


@dataclass(frozen=True)
class _Task:
    queue: Queue
    work: Callable[[Nodes], None]
    weight: Callable[[Plans], Array]  # in rows of the model
    is_patient: bool = False  # it lets other tasks go first until it has a fair batch

    def turn(self) -> tuple[bool, float]:
        return self.is_patient and len(self.queue) < CHUNK_ROWS // (
            2 * SETTLE_WEIGHT
        ), self.queue.lowest_score


def _each(weight: int) -> Callable[[Plans], Array]:
    return lambda plans: np.full(len(plans), weight)


class _Walk:
    """A family waits to be tightened, and then to be expanded. A whole plan waits to be settled."""

    def __init__(self, space: Space, goal: Goal) -> None:
        self._space, self._goal = space, goal
        families = [level for level in Level if level < Level.OFFLOAD]
        self._to_tighten = {level: Queue(goal.is_promising) for level in families}
        self._to_expand = {level: Queue(goal.is_promising) for level in families}
        self._to_settle = Queue(goal.is_promising)

    def tasks(self) -> list[_Task]:
        """From the root down."""
        tasks = []
        for level, queue in self._to_expand.items():
            below = Level(level + 1)
            tasks += [
                _Task(self._to_tighten[level], partial(self._tighten, level), _each(1)),
                _Task(queue, partial(self._expand, below), partial(self._space.fan_out, below)),
            ]
        return [*tasks, _Task(self._to_settle, self._settle, _each(SETTLE_WEIGHT), is_patient=True)]

    def add(self, level: Level, plans: Plans) -> None:
        for start in range(0, len(plans), CHUNK_ROWS):
            chunk = take(plans, slice(start, start + CHUNK_ROWS))
            nodes = Nodes(chunk, self._goal.bound(level, chunk))
            self._to_tighten.get(level, self._to_settle).put(nodes)

    def _tighten(self, level: Level, nodes: Nodes) -> None:
        self._to_expand[level].put(Nodes(nodes.plans, self._goal.tighten(level, nodes)))

    def _settle(self, nodes: Nodes) -> None:
        self._goal.settle(nodes.plans)

    def _expand(self, level: Level, parents: Nodes) -> None:
        self.add(level, self._space.children(level, parents.plans))


def _run(task: _Task, rows: int) -> int:
    nodes = task.queue.get(rows, task.weight) if task.queue else None
    if nodes:
        task.work(nodes)
    return len(nodes or ())


def walk(space: Space, goal: Goal, progress: Progress | None = None) -> None:
    state = _Walk(space, goal)
    state.add(Level.LAYOUT, space.layouts)
    tasks = state.tasks()
    # One dive to the bottom first, so that there is a plan to compare the rest with.
    done, share = sum(_run(task, CHUNK_ROWS // 4) for task in tasks), 0.0
    # That dive is blind to the cost of replication. A second starts from the first full chunk that knows it.
    replicating, *second_dive = tasks[2 * Level.REPLICATION - 1 :]
    while waiting := [task for task in tasks if task.queue]:
        done += _run(next_task := min(waiting, key=_Task.turn), CHUNK_ROWS)
        while next_task is replicating and second_dive:
            done += _run(second_dive.pop(0), CHUNK_ROWS // 16)
        if progress:
            share = max(share, done / max(done + sum(len(task.queue) for task in waiting), 1))
            progress(share)
