"""A run as Chrome trace events, for Perfetto: a track for each replica, and the cluster's memory."""

from collections.abc import Iterator
from typing import Any

from rackcast.models.serving.census import PARTS
from rackcast.models.serving.run import Run
from rackcast.models.units import GIB, US

Event = dict[str, Any]
CLUSTER_PID = 0


def trace_events(run: Run) -> list[Event]:
    return [*_names(run), *_iterations(run), *_moves(run), *_memory(run)]


def _track(run: Run, replica: int) -> dict[str, int]:
    return {"pid": 1 + run.cluster.replicas[replica].deployment.tenant, "tid": replica}


def _names(run: Run) -> Iterator[Event]:
    yield {"ph": "M", "name": "process_name", "pid": CLUSTER_PID, "args": {"name": "cluster (simulated)"}}
    for one in run.deployments:
        yield {"ph": "M", "name": "process_name", "pid": 1 + one.tenant, "args": {"name": one.service.name}}
    for replica in run.cluster.replicas:
        name = f"replica {replica.index}, ending on GPU {', '.join(map(str, replica.gpus))}"
        yield {"ph": "M", "name": "thread_name", **_track(run, replica.index), "args": {"name": name}}


def _iterations(run: Run) -> Iterator[Event]:
    """A stretch of decode iterations is one slice. It spans the turns that neighbours take in between."""
    rows = run.stretches
    columns = (
        rows.replica,
        rows.start_s,
        rows.end_s,
        rows.iterations,
        rows.tokens,
        rows.decodes,
        rows.stall_s,
    )
    for replica, start_s, end_s, iterations, tokens, decodes, stall_s in zip(
        *(c.tolist() for c in columns), strict=True
    ):
        yield {
            "ph": "X",
            "name": "decode" if tokens == decodes else "mixed" if decodes else "prefill",
            **_track(run, int(replica)),
            "ts": round(start_s / US),
            "dur": round(end_s / US) - round(start_s / US),
            "args": {
                "iterations": int(iterations),
                "decodes": int(decodes),
                "prefill_tokens": int(tokens - decodes),
                "stall_s": stall_s,
            },
        }


def _moves(run: Run) -> Iterator[Event]:
    for move in run.log.moves:
        place = {**_track(run, move.replica), "ts": round(move.time_s / US)}
        yield {"ph": "i", "s": "t", "name": move.kind, **place, "args": {"size_gib": move.size_bytes / GIB}}


def _memory(run: Run) -> Iterator[Event]:
    history = run.cluster.census.history()
    for part in (*PARTS, "stranded", "unmet"):
        for time_s, size_bytes in zip(history.time_s.tolist(), getattr(history, part).tolist(), strict=True):
            place = {"pid": CLUSTER_PID, "ts": round(time_s / US)}
            yield {"ph": "C", "name": f"{part} memory", **place, "args": {"GiB": size_bytes / GIB}}
