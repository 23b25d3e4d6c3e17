"""What the three techniques do: memory over time, each one's share of the gain, and a shift in demand."""

from dataclasses import replace
from itertools import permutations, product
from statistics import fmean

import numpy as np
import pandas as pd

from rackcast.models.serving.arrivals import SHORTEST_DURATION_S, generate
from rackcast.models.serving.latency import Latencies
from rackcast.models.serving.run import OfferedLoad, ServingRun, simulate
from rackcast.models.serving.tenants import workload_of
from rackcast.models.specs.scenario import Scenario
from rackcast.models.units import GIB, MS
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.studies.serving.cases import (
    FOCUS_USES,
    Row,
    at_load,
    focus_shard,
    one_focus_shard,
    outcome,
)
from rackcast.pipeline.studies.serving.tables import MEMORY, SHARES, SHIFT, SWITCHES
from rackcast.pipeline.workflow.study import Job, Shard, step

TECHNIQUES = ("offloading", "shared_pool", "placement", "migration")
WINDOW_S = 10
# In the shift, the busier half of the tenants keeps this much of its rate, and the rest goes to the others.
RATE_KEPT = 0.2


@step("simulated_runs", MEMORY, shards=one_focus_shard, uses=FOCUS_USES)
def follow_memory(job: Job) -> dict[str, pd.DataFrame]:
    frames = []
    for policy in ("static", "elastic", "peer_offload"):
        run = simulate(*at_load(job.experiment, job.experiment.params.focus_load, {"serving_policy": policy}))
        history = run.cluster.usage.history()
        sizes = {
            name: getattr(history, name) for name in ("weights", "kv", "staging", "lent", "stranded", "unmet")
        }
        sizes |= {"fragmented": history.slack, "free": history.idle - history.stranded}
        frame = pd.DataFrame(
            {"policy": policy, "time_s": history.time_s, **{k: v / GIB for k, v in sizes.items()}}
        )
        frames.append(frame[frame.time_s <= run.requests.arrival_s[-1]])
    return {MEMORY.name: pd.concat(frames)}


def ablation_shards(experiment: Experiment) -> list[Shard]:
    return [focus_shard(experiment, demand) for demand in ("steady", "shifting")]


@step("simulated_runs", SWITCHES, SHARES, shards=ablation_shards, uses=FOCUS_USES)
def ablate(job: Job) -> dict[str, list[Row]]:
    rows: list[Row] = []
    attainment, case = {}, {"demand": job.name}
    scenario, traffic = at_load(
        job.experiment, job.experiment.params.focus_load, {"serving_policy": "static"}
    )
    if job.name == "shifting":
        traffic = _shifted(scenario, traffic)
    for switches in product((False, True), repeat=len(TECHNIQUES)):
        on = dict(zip(TECHNIQUES, switches, strict=True))
        policy = scenario.serving_policy.changed(
            offload="peer" if on["offloading"] else "none",
            preemption="swap" if on["offloading"] else "recompute",
            shared_pool=on["shared_pool"],
            coordinated=on["placement"],
            migration=on["migration"],
        )
        rows.append(case | on | outcome(simulate(scenario.changed(serving_policy=policy), traffic)))
        attainment[frozenset(name for name in on if on[name])] = rows[-1]["slo_attainment"]
    shares = [
        {**case, "technique": name, "gain_points": 100 * shapley(attainment, name)} for name in TECHNIQUES
    ]
    return {SWITCHES.name: rows, SHARES.name: shares}


def shapley(values: dict[frozenset[str], float], name: str) -> float:
    """What switching `name` on adds, averaged over every order of switching them all on."""
    before = (frozenset(order[: order.index(name)]) for order in permutations(sorted(set().union(*values))))
    return fmean(values[others | {name}] - values[others] for others in before)


def _shift_s(scenario: Scenario) -> float:
    return (workload_of(scenario).duration_s or SHORTEST_DURATION_S) / 2


def _shifted(scenario: Scenario, before: OfferedLoad) -> OfferedLoad:
    """Replicas are placed for the demand before the shift, as an operator would have placed them."""
    shift_s = _shift_s(scenario)
    workload = workload_of(scenario).changed(duration_s=4 * shift_s, requests=None)
    ranked = sorted(before.services, key=lambda service: -service.rate_per_s)
    busy, quiet = ranked[: len(ranked) // 2], ranked[len(ranked) // 2 :]
    gained_per_s = (1 - RATE_KEPT) * sum(service.rate_per_s for service in busy) / len(quiet)
    services = [
        replace(one, rate_steps=((shift_s, RATE_KEPT if one in busy else 1 + gained_per_s / one.rate_per_s),))
        for one in before.services
    ]
    return OfferedLoad(services, generate(workload, services, scenario.seed), forecast=before.requests)


@step("simulated_runs", SHIFT, shards=one_focus_shard, uses=FOCUS_USES)
def shift_demand(job: Job) -> dict[str, list[Row]]:
    scenario, before = at_load(
        job.experiment, job.experiment.params.focus_load, {"serving_policy": "peer_offload"}
    )
    traffic, shift_s, rows = _shifted(scenario, before), _shift_s(scenario), []
    for migration in (False, True):
        run = simulate(
            scenario.changed(serving_policy=scenario.serving_policy.changed(migration=migration)), traffic
        )
        blank = dict.fromkeys(("slo_attainment", "ttft_p90_ms", "move", "tenant", "moved_gib"))
        rows += [
            {"migration": migration, "shift_s": shift_s} | blank | row
            for row in (*_windows(run), *_moves(run))
        ]
    return {SHIFT.name: rows}


def _windows(run: ServingRun) -> list[Row]:
    latencies, window = Latencies.of(run), run.requests.arrival_s // WINDOW_S
    return [
        {
            "time_s": (index + 0.5) * WINDOW_S,
            "slo_attainment": latencies.met_slo[window == index].mean(),
            "ttft_p90_ms": pd.Series(latencies.ttft_s[window == index]).quantile(0.9) / MS,
        }
        for index in np.unique(window)
    ]


def _moves(run: ServingRun) -> list[Row]:
    names = [replica.deployment.service.name for replica in run.cluster.replicas]
    return [
        {
            "time_s": move.time_s,
            "move": move.kind,
            "tenant": names[move.replica],
            "moved_gib": move.size_bytes / GIB,
        }
        for move in run.log.moves
    ]
