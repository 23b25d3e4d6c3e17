"""Between the trainer and the engine: new weights, and on shared GPUs the change of who holds the memory."""

import numpy as np

from rackcast.models import kernels
from rackcast.models.blocks.adapters import trained_parameter_count
from rackcast.models.kernels import HALF_BYTES
from rackcast.models.parallel.mesh import place, place_members
from rackcast.models.rl.engine import Engine
from rackcast.models.rl.trainer import Trainer
from rackcast.models.transfers import Interconnect, host_copy_time_s, transfer_time_s
from rackcast.models.units import GB

# Assumed: how fast the driver maps or unmaps the memory of an engine that wakes or sleeps.
MAPPING_BYTES_PER_S = 200 * GB


def weight_sync_s(trainer: Trainer, engine: Engine) -> float:
    """Layer by layer, the trainer's ranks gather whole weights, and each engine rank keeps its slice.

    On separate GPUs, one of the trainer's ranks broadcasts them to all of the engine's in between.
    """
    job, runs = trainer.job, trainer.runs
    size_bytes = trained_parameter_count(job.scenario) * HALF_BYTES
    plan, layers = runs.plan, job.scenario.model.layers
    shards = np.where(plan.zero_stage == 3, runs.mesh.sharding("dp")[0].ranks, 1)
    copy_gpus = np.maximum(plan.tp * shards, plan.ep * plan.etp) * plan.pp
    gather_s = transfer_time_s(
        runs.links, "all_gather", size_bytes / layers, place(runs.links.fabric, copy_gpus)
    )
    broadcast_s = 0.0
    if not job.is_colocated:
        links = Interconnect.of(job.scenario)
        group = place_members(links.fabric, [0, *range(job.training_gpus, job.gpus)])
        broadcast_s = transfer_time_s(links, "broadcast", size_bytes / layers, group).item()
    load_s = kernels.elementwise(runs.device, 2 * size_bytes / engine.deployment.tp / layers).time_s
    return layers * (gather_s + broadcast_s + load_s).item()


def offloaded_bytes(trainer: Trainer, engine: Engine) -> float:
    """What goes to the host and back. A sleeping engine drops its weights, unless adapters are synced."""
    job = trainer.job
    keeps_base = job.is_colocated and job.settings.engine_sleeps and job.scenario.training.has_adapters
    return (
        job.offloads_trainer * sum(trainer.state_bytes.values()) + keeps_base * engine.deployment.weight_bytes
    )


def switch_s(trainer: Trainer, engine: Engine) -> float:
    """Both ways: from the trainer to the engine, and back."""
    job = trainer.job
    sleeps = job.is_colocated and job.settings.engine_sleeps
    mapping_s = sleeps * (engine.deployment.weight_bytes + engine.kv_room_bytes) / MAPPING_BYTES_PER_S
    return 2 * (mapping_s + host_copy_time_s(trainer.runs.links, offloaded_bytes(trainer, engine)).item())
