"""The objective's value for a plan, and floors under it for a whole family of plans."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rackcast.models.columns import Array, take
from rackcast.models.economics.training_cost import TrainingCost, checkpoint_bytes, training_cost
from rackcast.models.parallel.plans import Level
from rackcast.models.parallel.runs import Runs
from rackcast.models.power.steady import Machines, never_throttles
from rackcast.models.search.space import Space
from rackcast.models.training.host import loop_time_s
from rackcast.models.training.pipeline import layer_times, pipeline, pipeline_time_s, stage_times_s
from rackcast.models.training.powered import governed, governed_pipeline
from rackcast.models.training.secured import floor_runs
from rackcast.models.training.step import StepCost, step_time
from rackcast.models.transfers import host_copy_time_s


def run_cost(runs: Runs, time_s: Array, energy_j: Array) -> TrainingCost:
    scenario = runs.scenarios[0]
    copy_s = host_copy_time_s(runs.links, checkpoint_bytes(scenario) / runs.gpus)
    return training_cost(scenario, time_s, energy_j, copy_s)


def score(runs: Runs, time_s: Array, energy_j: Callable[[], Array]) -> Array:
    """What the objective wants least of. It never falls as time or energy rises, so floors carry over.

    Energy is dear to work out, so it is asked for only where the objective reads it.
    """
    objective = runs.scenarios[0].search.objective
    if objective == "cost":
        return run_cost(runs, time_s, energy_j()).cost_usd_per_billion_tokens
    return time_s if objective == "time" else energy_j()


def _with_overhead(runs: Runs, step: StepCost) -> StepCost:
    """The host's fixed time, which every plan pays. It matters where steps are short."""
    host_s = loop_time_s(runs)
    return replace(step, time_s=step.time_s + host_s, breakdown_s=step.breakdown_s | {"host": host_s})


def _idling_for_dp(step: StepCost) -> StepCost:
    """Waiting in a collective draws power. Offload can hide that wait behind an idle one."""
    parts_s = dict(step.breakdown_s)
    parts_s["host"] = parts_s["host"] + parts_s.pop("dp", 0.0)
    return replace(step, breakdown_s=parts_s)


def _least_as_placed(level: Level, runs: Runs) -> tuple[Array, Array]:
    floor = floor_runs(runs)
    if level >= Level.REPLICATION:
        step = governed(floor, step_time(floor, with_nic=False))
    else:
        step = governed_pipeline(floor, pipeline(floor), with_sends_and_bubble=level == Level.PIPELINE)
        step = governed(floor, _with_overhead(floor, step.unthrottled))
    time_s = step.least_time_s
    thrifty = step if level == Level.OFFLOAD else governed(floor, _idling_for_dp(step.unthrottled))
    return score(runs, time_s, lambda: thrifty.least_energy_j), time_s


def _least_pipeline_s(space: Space, level: Level, runs: Runs) -> Array:
    if level == Level.PIPELINE:
        return pipeline_time_s(runs)
    layers, (rows, turned) = runs.per_distinct(layer_times), space.turned(level, runs.plan)
    slowest_s = stage_times_s(runs, layers).max(axis=0)
    if len(rows):  # both placements have the same layers
        turned_s = stage_times_s(runs.with_plans(turned), take(layers, rows)).max(axis=0)
        slowest_s[rows] = np.minimum(slowest_s[rows], turned_s)
    return runs.microbatches * slowest_s


def least_score_and_time(space: Space, level: Level, runs: Runs) -> Array:
    """What no plan at or below each node can beat."""
    is_by_time = runs.scenarios[0].search.objective == "time"
    if level < Level.REPLICATION and is_by_time and never_throttles(Machines.of(runs.scenarios)):
        # Power then plays no part, and most of a pipeline's cost is the adding up of what draws it.
        return np.stack([_least_pipeline_s(space, level, floor_runs(runs)) + loop_time_s(runs)] * 2)
    return space.least(level, runs.plan, lambda placed: _least_as_placed(level, runs.with_plans(placed)))
