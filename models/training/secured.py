"""A step under the scenario's security mode."""

from rackcast.models.training.runs import Runs
from rackcast.models.training.step import Step, step_time


def secured_step(runs: Runs) -> Step:
    return step_time(runs)
