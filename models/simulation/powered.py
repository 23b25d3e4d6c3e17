"""A simulated step at the clocks that power and temperature allow. A throttled GPU is a straggler."""

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.power.timeline import Tracks, settle
from rackcast.models.power.work import Intervals, Work
from rackcast.models.simulation.simulated_step import SimulatedStep
from rackcast.models.simulation.step import simulate_step
from rackcast.models.specs.scenario import Scenario


def _intervals(step: SimulatedStep, rank: int) -> Intervals:
    own = step.activity(rank)
    return Intervals(own.start_s, own.end_s, own.kernels, (own.end_s - own.start_s) * own.is_transfer)


def settled_step(scenario: Scenario) -> tuple[SimulatedStep, Tracks]:
    def run(clock_ratio: Array) -> tuple[SimulatedStep, Work]:
        step = simulate_step(scenario, clock_ratio)
        return step, Work([_intervals(step, rank) for rank in step.ranks], step.row_of_rank, step.step_time_s)

    return settle(scenario, np.arange(scenario.topology.gpus), run, scenario.training.gemm_element_bytes)
