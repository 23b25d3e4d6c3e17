"""The task graph that the engine runs, as arrays, and a builder for it.

A task runs on one stream of one rank, after the task added before it on that stream and after its
dependencies. Tasks that share a transfer wait for each other, then the transfer runs its flows one after
another, and then each task takes its own `duration_s`. A transfer without flows is a barrier.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int32]
Key = TypeVar("Key", bound=Hashable)

NONE = -1


class Link(NamedTuple):
    """Anything that flows contend for, such as ("nic", 12). `speed` is below 1 if it is degraded."""

    kind: str
    number: int
    speed: float = 1.0


class Use(NamedTuple):
    """What a flow asks of one link: `busy_s` is the time that a healthy link would need for it alone."""

    link: Link
    size_bytes: float
    busy_s: float


class Flow(NamedTuple):
    """One phase of a transfer. Uncontended it takes `latency_s + moving_s`, and uses its links together."""

    latency_s: float
    moving_s: float
    uses: tuple[Use, ...] = ()


class Tasks(NamedTuple):
    rank: Ints
    stream: Ints
    duration_s: Floats
    label: Ints
    transfer: Ints


class Edges(NamedTuple):
    """`after` is ready no sooner than `lag_s` past the end of `before`. Stream order is among the edges."""

    before: Ints
    after: Ints
    lag_s: Floats


class Transfers(NamedTuple):
    """Transfers share routes. `scale` multiplies a route's bytes and moving time, but not its latency."""

    route: Ints
    scale: Floats


class Routes(NamedTuple):
    """Route r owns the flows from first_flow[r] up to first_flow[r + 1], and a flow its uses likewise."""

    first_flow: Ints
    latency_s: Floats
    moving_s: Floats
    first_use: Ints
    link: Ints
    size_bytes: Floats
    # The share of a healthy link that the flow takes at full speed.
    weight: Floats
    link_speed: Floats


@dataclass(frozen=True)
class TaskGraph:
    tasks: Tasks
    edges: Edges
    transfers: Transfers
    routes: Routes
    links: tuple[Link, ...]
    names: tuple[str, ...]

    def name(self, task: int) -> str:
        return self.names[int(self.tasks.label[task])]


class Numbering(Generic[Key]):
    """Numbers distinct values in the order in which they are first seen."""

    def __init__(self) -> None:
        self._numbers: dict[Key, int] = {}

    def __call__(self, key: Key) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def values(self) -> tuple[Key, ...]:
        return tuple(self._numbers)


class _Table:
    """Columns that grow by blocks of rows."""

    def __init__(self, *dtypes: type) -> None:
        self._columns: list[list[NDArray[Any]]] = [[np.empty(0, dtype)] for dtype in dtypes]
        self._rows = 0

    def add(self, *values: ArrayLike) -> Ints:
        arrays = np.broadcast_arrays(*values)
        for column, array in zip(self._columns, arrays, strict=True):
            column.append(array.astype(column[0].dtype).ravel())
        first, self._rows = self._rows, self._rows + arrays[0].size
        return np.arange(first, self._rows, dtype=np.int32).reshape(arrays[0].shape)

    def columns(self) -> list[NDArray[Any]]:
        self._columns = [[np.concatenate(column)] for column in self._columns]
        return [column[0] for column in self._columns]


class GraphBuilder:
    """`tasks`, `transfers` and `depend` broadcast their arguments. Whole arrays are much the fastest."""

    def __init__(self) -> None:
        self._tasks = _Table(np.int32, np.int32, np.float64, np.int32, np.int32)
        self._edges = _Table(np.int32, np.int32, np.float64)
        self._transfers = _Table(np.int32, np.float64)
        self._routes = Numbering[tuple[Flow, ...]]()
        self._names: list[str] = []

    def label(self, name: str) -> int:
        """A new label. Labels count up from 0, so a caller can keep its own facts in a parallel list."""
        self._names.append(name)
        return len(self._names) - 1

    def route(self, flows: Iterable[Flow] = ()) -> int:
        return self._routes(tuple(flows))

    def transfers(self, route: ArrayLike, scale: ArrayLike = 1.0) -> Ints:
        return self._transfers.add(route, scale)

    def tasks(
        self,
        rank: ArrayLike,
        stream: ArrayLike,
        duration_s: ArrayLike,
        label: ArrayLike,
        transfer: ArrayLike = NONE,
    ) -> Ints:
        return self._tasks.add(rank, stream, duration_s, label, transfer)

    def depend(self, before: ArrayLike, after: ArrayLike, lag_s: ArrayLike = 0.0) -> None:
        self._edges.add(before, after, lag_s)

    def build(self) -> TaskGraph:
        tasks = Tasks(*self._tasks.columns())
        pairs = zip(_stream_order(tasks), self._edges.columns(), strict=True)
        edges = Edges(*(np.concatenate(pair) for pair in pairs))
        links = Numbering[Link]()
        routes = _flatten(self._routes.values(), links)
        transfers = Transfers(*self._transfers.columns())
        return TaskGraph(tasks, edges, transfers, routes, links.values(), tuple(self._names))


def offsets(counts: ArrayLike) -> Ints:
    """Where each of several runs starts when they lie end to end, and then where the last one ends."""
    return np.concatenate(([0], np.cumsum(counts))).astype(np.int32)


def _stream_order(tasks: Tasks) -> list[NDArray[Any]]:
    """The columns of the edges from each task to the next on its stream."""
    rank, stream = (column.astype(np.int64) - column.min(initial=0) for column in (tasks.rank, tasks.stream))
    lane = rank * (stream.max(initial=0) + 1) + stream
    # NumPy sorts 16-bit keys by radix, in linear time.
    lane = lane.astype(np.min_scalar_type(lane.max(initial=0)))
    order = np.argsort(lane, kind="stable").astype(np.int32)
    follows = np.diff(lane[order]) == 0
    return [order[:-1][follows], order[1:][follows], np.zeros(np.count_nonzero(follows))]


def _flatten(routes: Sequence[tuple[Flow, ...]], links: Numbering[Link]) -> Routes:
    flows = [flow for route in routes for flow in route]
    uses = [flow.uses if flow.moving_s > 0 else () for flow in flows]
    return Routes(
        first_flow=offsets([len(route) for route in routes]),
        latency_s=np.array([flow.latency_s for flow in flows], np.float64),
        moving_s=np.array([flow.moving_s for flow in flows], np.float64),
        first_use=offsets([len(own) for own in uses]),
        link=np.array([links(use.link) for own in uses for use in own], np.int32),
        size_bytes=np.array([use.size_bytes for own in uses for use in own], np.float64),
        weight=np.array(
            [use.busy_s / flow.moving_s for flow, own in zip(flows, uses, strict=True) for use in own],
            np.float64,
        ),
        link_speed=np.array([link.speed for link in links.values()], np.float64),
    )
