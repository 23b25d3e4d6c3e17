"""The time and cost of a whole training run, from one step's time and energy."""

from dataclasses import dataclass

import numpy as np

from rackcast.models.blocks.adapters import trained_parameter_count
from rackcast.models.columns import Array
from rackcast.models.economics import failures
from rackcast.models.economics.ownership import gpu_hour_usd
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.workload import ELEMENT_BYTES
from rackcast.models.units import BILLION, GB, HOUR_S


@dataclass(frozen=True)
class TrainingCost:
    checkpoint_interval_s: Array
    goodput: Array
    time_to_train_s: Array
    cost_usd: Array
    cost_usd_per_billion_tokens: Array


def checkpoint_bytes(scenario: Scenario) -> float:
    """The trained weights and their optimizer state, once. Every GPU saves an equal share."""
    return trained_parameter_count(scenario) * (ELEMENT_BYTES["bf16"] + scenario.software.stored_state_bytes)


def _checkpointing(scenario: Scenario, step_time_s: Array, copy_s: Array) -> tuple[Array, Array]:
    """Interval and goodput. Training pauses for the copy to the host, and the write goes on behind it."""
    cost = scenario.cost
    mtbf_s = cost.gpu_mtbf_hours * HOUR_S / scenario.topology.gpus
    pause_s = cost.checkpoint_fixed_s + copy_s
    storage_s = checkpoint_bytes(scenario) / (cost.storage_gb_per_s * GB)
    wanted_s = cost.checkpoint_interval_s or failures.best_interval_s(pause_s, mtbf_s)
    interval_s = np.maximum(wanted_s, np.maximum(step_time_s, storage_s))
    # Storage counts twice: to read the checkpoint, and for the work done while it was still being written.
    recovery_s = cost.restart_s + copy_s + 2 * storage_s
    return interval_s, failures.goodput(interval_s, pause_s, recovery_s, mtbf_s)


def training_cost(
    scenario: Scenario, step_time_s: Array, energy_j: Array, checkpoint_copy_s: Array
) -> TrainingCost:
    """`energy_j` is all GPUs' in one step, and `checkpoint_copy_s` one GPU's copy of its share to the host.

    Time lost to failures is charged at the power of a step.
    """
    workload, gpus = scenario.training, scenario.topology.gpus
    interval_s, goodput = _checkpointing(scenario, step_time_s, checkpoint_copy_s)
    steps = workload.tokens / (workload.global_batch * workload.seq_len)
    time_to_train_s = steps * step_time_s / goodput
    cost_usd = gpus * time_to_train_s / HOUR_S * gpu_hour_usd(scenario, energy_j / (gpus * step_time_s))
    return TrainingCost(interval_s, goodput, time_to_train_s, cost_usd, cost_usd * BILLION / workload.tokens)
