"""Give each simulated GPU its stage's program, and join their messages into transfers."""

import numpy as np

from rackcast.models import kernels
from rackcast.models.columns import Array, take
from rackcast.models.network.phases import Route
from rackcast.models.network.placement import Group
from rackcast.models.simulation.cluster import IN, OUT, SMS, Cluster, End
from rackcast.models.simulation.graph import NONE, Flow, GraphBuilder, Ints, Link, TaskGraph, Use
from rackcast.models.simulation.program import Message, Operation, Program
from rackcast.models.training.exchanges import contention, slowdown_in_job
from rackcast.models.training.runs import Runs
from rackcast.models.transfers import cheapest_route, host_copy_route

COPY_DIRECTIONS = {"copy_in": (IN,), "copy_out": (OUT,)}


def members(cluster: Cluster, message: Message, rank: int) -> Ints:
    """The global ranks of a GPU's group for this message; for a send, the source and then the destination."""
    group = cluster.layout.axes[message.axis].members(rank)
    return group[list(message.stages)] if message.stages else group


class Assembly:
    """Add the stages in order. Each GPU's tasks then lie together, in the order of `cluster.ranks`."""

    def __init__(self, runs: Runs, cluster: Cluster) -> None:
        self._runs, self._cluster, self._builder = runs, cluster, GraphBuilder()
        self._links = take(runs.links, 0)
        self._stage_of_row = cluster.layout.stage[cluster.ranks]
        self._labels: dict[Operation, int] = {}
        self._routes: dict[tuple[object, ...], tuple[Route, float]] = {}
        self._between_stages: dict[Message, Ints] = {}

    def add_stage(self, stage: int, program: Program) -> None:
        builder, rows = self._builder, np.flatnonzero(self._stage_of_row == stage).astype(np.int32)
        ranks, used = self._cluster.ranks[rows], dict.fromkeys(program.operations)
        self._labels |= {each: builder.label(each.name) for each in used if each not in self._labels}
        labels = np.fromiter(map(self._labels.__getitem__, program.operations), np.int32)
        stream, shape = np.empty_like(labels), (len(rows), len(labels))
        duration_s, transfer = np.zeros(shape), np.full(shape, NONE, np.int32)
        # A kernel is a flow over its GPU's SMs, so that traffic beside it slows it.
        sms = [builder.route([Flow(0.0, 1.0, (Use(Link(SMS, rank), 0.0, 1.0),))]) for rank in ranks.tolist()]
        for operation in used:
            places = np.flatnonzero(labels == self._labels[operation])
            stream[places] = operation.stream
            if operation.message:
                transfer[:, places] = self._transfers(operation.message, rows, len(places))
            elif operation.kernels:
                time_s = (
                    self._on(rows, operation.kernels.time_s) / self._cluster.conditions.kernel_speed[ranks]
                )
                transfer[:, places] = builder.transfers(np.c_[sms], np.outer(time_s, np.ones(len(places))))
            else:
                # A CPU runs ahead while its GPU waits for a slower one, so the shortest pause is everyone's.
                duration_s[:, places] = self._on(rows, operation.pause_s).min()
        tasks, edges = builder.tasks(ranks[:, None], stream, duration_s, labels, transfer), program.edges()
        builder.depend(tasks[:, edges[:, 0]], tasks[:, edges[:, 1]])

    def finish(self) -> tuple[TaskGraph, tuple[Operation, ...]]:
        """The graph, and the operation behind each of its labels."""
        return self._builder.build(), tuple(self._labels)

    def _on(self, rows: Ints, values: Array) -> Array:
        return np.broadcast_to(values, len(self._cluster.ranks))[rows]

    def _transfers(self, message: Message, rows: Ints, count: int) -> Ints:
        """For each GPU, the transfers of its `count` calls. Both stages of a send get the same ones."""
        groups = self._cluster.groups[message.axis]
        distinct, place = np.unique(groups[rows], return_inverse=True)
        transfers = self._between_stages.get(message)
        if transfers is None:
            routes = [self._route(message, rows[groups[rows] == group]) for group in distinct]
            transfers = self._builder.transfers(np.repeat(np.c_[routes], count, axis=1))
            if message.stages:
                self._between_stages[message] = transfers
        return transfers[place]

    def _route(self, message: Message, rows: Ints) -> int:
        """The route of one class of group, of which this stage simulates `rows`."""
        cluster = self._cluster
        group = members(cluster, message, cluster.ranks[rows[0]])
        if message.stages:
            rows = cluster.row_of_rank[group]
        sizes_bytes = self._on(rows, message.size_bytes)
        directions = [COPY_DIRECTIONS.get(message.collective, (OUT, IN))] * len(rows)
        if message.collective == "send_recv":
            directions = [(OUT,), (IN,)]
        shares = (sizes_bytes / (sizes_bytes.max() or 1.0)).tolist()
        ends = list(map(End, cluster.ranks[rows].tolist(), directions, shares))
        placed = cluster.layout.group(group)
        route, sm_share = self._priced(message.collective, float(sizes_bytes.max()), placed)
        is_collective = message.axis not in ("pp", "gpu")
        slowdown = float(slowdown_in_job(self._runs, message.axis, placed)) if is_collective else 1.0
        flows = (cluster.flow(phase, ends, sm_share) for phase in route.phases)
        return self._builder.route(_scaled(flow, message.calls, slowdown) for flow in flows)

    def _priced(self, collective: str, size_bytes: float, group: Group) -> tuple[Route, float]:
        """The cost model's route, and the share of the GPU that kernels beside it lose."""
        key = (collective, size_bytes, group)
        if key not in self._routes:
            if collective in COPY_DIRECTIONS:
                route = host_copy_route(self._links, size_bytes)
                lost = kernels.elementwise(self._runs.device, size_bytes, launches=0).time_s / route.time_s
            else:
                route, lost = cheapest_route(self._links, collective, size_bytes, group), contention(group)
            self._routes[key] = route, float(lost)
        return self._routes[key]


def _scaled(flow: Flow, calls: float, slowdown: float) -> Flow:
    stretch = calls * slowdown
    uses = tuple(Use(link, size_bytes * calls, busy_s * stretch) for link, size_bytes, busy_s in flow.uses)
    return Flow(flow.latency_s * stretch, flow.moving_s * stretch, uses)
