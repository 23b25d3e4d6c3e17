"""What the search asks of the model: the full price of plans, and floors under the price of a family."""

from dataclasses import dataclass

from rackcast.models.columns import Array
from rackcast.models.economics.training_cost import TrainingCost, checkpoint_bytes, training_cost
from rackcast.models.training.pipeline import pipeline
from rackcast.models.training.runs import Runs
from rackcast.models.training.search.space import Level
from rackcast.models.training.secured import secured_step
from rackcast.models.training.step import Step, step_time
from rackcast.models.transfers import host_copy_time_s


@dataclass(frozen=True)
class Powered:
    step: Step
    energy_j: Array


def powered_step(runs: Runs) -> Powered:
    step = secured_step(runs)
    return Powered(step, step.time_s * runs.gpus * runs.device.gpu.limit_w)


def run_cost(runs: Runs, time_s: Array, energy_j: Array) -> TrainingCost:
    scenario = runs.scenarios[0]
    copy_s = host_copy_time_s(runs.links, checkpoint_bytes(scenario) / runs.gpus)
    return training_cost(scenario, time_s, energy_j, copy_s)


def score(runs: Runs, time_s: Array, energy_j: Array) -> Array:
    """What the objective wants least of. It never falls as time or energy rises, so floors carry over."""
    objective = runs.scenarios[0].search.objective
    if objective == "cost":
        return run_cost(runs, time_s, energy_j).cost_usd_per_billion_tokens
    return time_s if objective == "time" else energy_j


def least_time_and_energy(level: Level, runs: Runs) -> tuple[Array, Array]:
    """What no plan below each node can beat."""
    if level >= Level.REPLICATION:
        time_s = step_time(runs).time_s
    else:
        flow = pipeline(runs)
        time_s = flow.time_s if level == Level.PIPELINE else runs.microbatches * flow.slowest.time_s
    return time_s, time_s * runs.gpus * runs.device.gpu.limit_w
