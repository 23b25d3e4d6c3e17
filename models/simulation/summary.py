"""What a simulated step says about its stages, its links and its critical path."""

from collections import defaultdict
from typing import Any

import numpy as np

from rackcast.models.simulation.demands import DUPLEX_LINKS, SMS
from rackcast.models.simulation.graph import Floats, Ints
from rackcast.models.simulation.simulated_step import PARTS, SimulatedStep

Row = dict[str, Any]
RANKS_SHOWN = 8


def stage_rows(step: SimulatedStep) -> list[Row]:
    """Each pipeline stage's breakdown, on its GPU that waits least."""
    stage_of_row = step.cluster.layout.stage[step.ranks]
    rows = []
    for stage in np.unique(stage_of_row).tolist():
        own = np.flatnonzero(stage_of_row == stage)
        row = own[step.idle_s[own].argmin()]
        breakdown_s = dict(zip(PARTS, step.parts_s[row].tolist(), strict=True))
        rows.append({"stage": stage, "rank": int(step.ranks[row]), "breakdown_s": breakdown_s})
    return rows


def link_rows(step: SimulatedStep) -> list[Row]:
    """Each kind of link that carried traffic. Means are over all GPUs, which share leaf and spine uplinks."""
    cluster, run, gpus = step.cluster, step.execution, len(step.row_of_rank)
    by_kind = defaultdict(list)
    for index, link in enumerate(step.graph.links):
        if link.kind != SMS:
            by_kind[link.kind].append(index)
    rows = []
    for kind in sorted(
        by_kind, key=lambda kind: (kind.rpartition("_")[0] not in DUPLEX_LINKS.values(), kind)
    ):
        indices = by_kind[kind]
        users = [cluster.users(step.graph.links[index]) for index in indices]
        weights = np.array([len(ranks) for ranks in users]) / gpus
        busy_share = run.link_busy_s[indices] / step.step_time_s
        rows.append(
            {
                "link": kind,
                "mean_bytes": float(weights @ run.link_bytes[indices]),
                "mean_busy_share": float(weights @ busy_share),
                "max_busy_share": float(busy_share.max()),
                "busiest_rank": int(users[busy_share.argmax()][0]),
            }
        )
    return rows


def critical_path(step: SimulatedStep) -> Row:
    """The chain of tasks that sets the step time: its seconds by part, and the ranks that hold most of it."""
    run, tasks, path = step.execution, step.graph.tasks, step.execution.critical_path()
    seconds = run.end_s[path] - run.start_s[path]
    by_part = _totals(step.part_of_label[tasks.label[path]], seconds)
    # A transfer counts for the rank that arrived last.
    by_rank = _totals(tasks.rank[run.gate[path]], seconds)
    return {
        "tasks": len(path),
        "parts_s": {PARTS[part]: time_s for part, time_s in by_part},
        "ranks": [{"rank": rank, "time_s": time_s} for rank, time_s in by_rank[:RANKS_SHOWN]],
    }


def _totals(keys: Ints, seconds: Floats) -> list[tuple[int, float]]:
    """The seconds under each key, longest first."""
    totals_s = np.bincount(keys, seconds)
    order = np.argsort(-totals_s, kind="stable")[: np.count_nonzero(totals_s)]
    return list(zip(order.tolist(), totals_s[order].tolist(), strict=True))


def fault_warnings(step: SimulatedStep) -> list[str]:
    faults = step.scenario.faults
    if faults.degraded_gpu and faults.degraded_link_speed < 1 and np.all(step.graph.routes.link_speed == 1):
        return [
            f"This plan sends nothing over the degraded {faults.degraded_link} link, so it changes nothing."
        ]
    return []
