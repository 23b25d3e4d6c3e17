"""Run a task graph, and say when each task ran and how busy each link was."""

from dataclasses import dataclass

import numpy as np

from rackcast.models.errors import InputError
from rackcast.models.simulation.event_loop import Lists, Progress, chain, run_events, trace_back
from rackcast.models.simulation.event_queue import empty_queue
from rackcast.models.simulation.graph import NONE, Floats, Ints, TaskGraph
from rackcast.models.simulation.sharing import no_traffic

WAITERS_SHOWN = 8


class DeadlockError(InputError):
    """Some tasks wait for each other in a circle. `tasks` lists them, each waiting for the next."""

    def __init__(self, message: str, tasks: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.tasks = tasks


@dataclass(frozen=True)
class Execution:
    """A task holds its stream from `ready_s`, waits for its transfer's other members until `start_s`, and
    ends at `end_s`. `cause` is the input that made it ready, and `gate` the member that arrived last."""

    ready_s: Floats
    start_s: Floats
    end_s: Floats
    cause: Ints
    gate: Ints
    link_busy_s: Floats
    link_bytes: Floats
    link_peak_share: Floats

    @property
    def span_s(self) -> float:
        return float(self.end_s.max(initial=0.0))

    def critical_path(self) -> Ints:
        """The tasks that set the span, in order. Their running times and the lags between them sum to it."""
        path = np.empty(len(self.end_s), np.int32)
        last = int(self.end_s.argmax()) if len(path) else NONE
        return path[: trace_back(self.gate, self.cause, last, path)][::-1].copy()


def execute(graph: TaskGraph) -> Execution:
    _check(graph)
    tasks, transfers = graph.tasks, graph.transfers
    progress, roots = _before_start(graph)
    traffic, queue = no_traffic(transfers, graph.routes), empty_queue(len(transfers.route))
    run_events(tasks, graph.edges, transfers, graph.routes, progress, traffic, queue, roots)
    if np.isnan(progress.end_s).any():
        raise _deadlock(graph, progress)
    gate = np.arange(len(tasks.rank), dtype=np.int32)
    joins = tasks.transfer != NONE
    gate[joins] = progress.last_member[tasks.transfer[joins]]
    links = (traffic.links[field].copy() for field in ("busy_s", "carried_bytes", "peak_share"))
    return Execution(progress.ready_s, progress.ready_s[gate], progress.end_s, progress.cause, gate, *links)


def _check(graph: TaskGraph) -> None:
    """Compiled code checks no bounds, and a time that is not a number would never come."""
    tasks, edges, transfers, routes = graph.tasks, graph.edges, graph.transfers, graph.routes
    ranges: dict[str, tuple[Floats | Ints, float, float]] = {
        "task duration": (tasks.duration_s, 0, np.inf),
        "task transfer": (tasks.transfer, NONE, len(transfers.route)),
        "task label": (tasks.label, 0, len(graph.names)),
        "dependency source": (edges.before, 0, len(tasks.rank)),
        "dependency target": (edges.after, 0, len(tasks.rank)),
        "dependency lag": (edges.lag_s, 0, np.inf),
        "transfer route": (transfers.route, 0, len(routes.first_flow) - 1),
        "transfer scale": (transfers.scale, 0, np.inf),
        "flow latency": (routes.latency_s, 0, np.inf),
        "flow time": (routes.moving_s, 0, np.inf),
        "link weight": (routes.weight, 0, np.inf),
        "link speed": (routes.link_speed, float(np.finfo(float).eps), np.inf),
    }
    for name, (values, low, high) in ranges.items():
        if len(values) and not (low <= values.min() and values.max() < high):
            raise ValueError(f"A {name} in the task graph lies outside [{low:g}, {high:g}).")


def _lists(owner: Ints, owners: int) -> tuple[Lists, Ints]:
    lists = Lists(np.full(owners, NONE, np.int32), np.empty(len(owner), np.int32))
    counts = np.zeros(owners, np.int32)
    chain(owner, lists, counts)
    return lists, counts


def _before_start(graph: TaskGraph) -> tuple[Progress, int]:
    count, transfers = len(graph.tasks.rank), len(graph.transfers.route)
    members, missing_members = _lists(graph.tasks.transfer, transfers)
    progress = Progress(
        ready_s=np.zeros(count),
        end_s=np.full(count, np.nan),
        cause=np.full(count, NONE, np.int32),
        missing_inputs=np.bincount(graph.edges.after, minlength=count).astype(np.int32),
        edges_from=_lists(graph.edges.before, count)[0],
        members=members,
        missing_members=missing_members,
        last_member=np.full(transfers, NONE, np.int32),
        stack=np.empty(count, np.int32),
    )
    roots = np.flatnonzero(progress.missing_inputs == 0)
    progress.stack[: len(roots)] = roots
    return progress, len(roots)


def _deadlock(graph: TaskGraph, progress: Progress) -> DeadlockError:
    """Follow what each stuck task waits for, an input or a member of its transfer, until a circle closes."""
    tasks, edges = graph.tasks, graph.edges
    stuck = np.isnan(progress.end_s)
    absent = np.flatnonzero((progress.missing_inputs > 0) & (tasks.transfer != NONE))
    absent_member = np.full(len(graph.transfers.route) + 1, NONE)
    absent_member[tasks.transfer[absent]] = absent
    awaited = absent_member[tasks.transfer]
    awaited[edges.after[stuck[edges.before]]] = edges.before[stuck[edges.before]]
    seen: dict[int, int] = {}
    task = int(stuck.argmax())
    while task not in seen:
        seen[task] = len(seen)
        task = int(awaited[task])
    circle = tuple(seen)[seen[task] :]
    waiters = [
        f"  {graph.name(task)} (task {task}, rank {tasks.rank[task]}, stream {tasks.stream[task]})"
        for task in circle[:WAITERS_SHOWN]
    ]
    if len(circle) > WAITERS_SHOWN:
        waiters.append(f"  and {len(circle) - WAITERS_SHOWN} more")
    heading = (
        f"Deadlock: {stuck.sum()} of {len(stuck)} tasks never end. Ranks must issue their collectives in the "
        "same order. Each of these waits for the next, and the last for the first:"
    )
    return DeadlockError("\n".join([heading, *waiters]), circle)
