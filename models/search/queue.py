"""Nodes that wait for the same piece of work, lowest bound first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np

from rackcast.models.columns import Array, take
from rackcast.models.parallel.plans import Plans

T = TypeVar("T")
LAYOUT_RADIX = 65_537


def joined(tables: Sequence[T]) -> T:
    """The rows of arrays, or of dataclasses of them, one table after another."""
    whole: Any = tables[0]
    if is_dataclass(whole) and not isinstance(whole, type):
        columns = {field.name: [getattr(table, field.name) for table in tables] for field in fields(whole)}
        whole = replace(whole, **{name: joined(parts) for name, parts in columns.items()})
    else:
        whole = np.concatenate(tables)  # type: ignore[arg-type]
    result: T = whole
    return result


def layout_ids(plans: Plans) -> Array:
    """One number for each combination of tp, pp, cp and ep. It wraps around only for absurd degrees."""
    return ((plans.tp * LAYOUT_RADIX + plans.pp) * LAYOUT_RADIX + plans.cp) * LAYOUT_RADIX + plans.ep


@dataclass(frozen=True)
class Bounds:
    """For each node, what no plan at or below it can beat."""

    score: Array
    time_s: Array
    memory_bytes: Array  # 0 until it is worked out; infinite where nothing fits
    layout: Array  # from `layout_ids`


@dataclass(frozen=True)
class Nodes:
    plans: Plans
    bounds: Bounds

    def __len__(self) -> int:
        return len(self.plans)


class Queue:
    """Nodes that stop being promising are dropped as they are met."""

    def __init__(self, is_promising: Callable[[Bounds], Array]) -> None:
        self._is_promising = is_promising
        self._runs: list[Nodes] = []  # each sorted by score

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    @property
    def lowest_score(self) -> float:
        return float(min(run.bounds.score[0] for run in self._runs))

    def _sorted_promising(self, nodes: Nodes) -> Nodes:
        rows = np.flatnonzero(self._is_promising(nodes.bounds))
        return take(nodes, rows[np.argsort(nodes.bounds.score[rows], kind="stable")])

    def put(self, nodes: Nodes) -> None:
        if run := self._sorted_promising(nodes):
            self._runs.append(run)

    def _pop(self, rows: int) -> Nodes:
        """The promising ones among about so many of the lowest. The other nodes are not copied."""
        scores = np.concatenate([run.bounds.score[:rows] for run in self._runs])
        last = min(rows, len(scores)) - 1
        most = np.partition(scores, last)[last]
        ends = [(run, np.searchsorted(run.bounds.score[:rows], most, "right")) for run in self._runs]
        self._runs = [take(run, slice(end, None)) for run, end in ends if end < len(run)]
        lowest = joined([take(run, slice(end)) for run, end in ends if end])
        return self._sorted_promising(lowest)

    def get(self, most: int, weight: Callable[[Plans], Array]) -> Nodes | None:
        """The lowest promising nodes whose weights add up to `most`, and at least one."""
        nodes = self._pop(most)
        while (weights := np.cumsum(weight(nodes.plans)) if nodes else [0])[-1] < most and self._runs:
            nodes = joined([nodes, self._pop(most)])
        count = max(int(np.searchsorted(weights, most, "right")), 1)
        if count < len(nodes):
            self._runs.insert(0, take(nodes, slice(count, None)))
        return take(nodes, slice(count)) or None
