"""Traffic between a GPU and its host: input batches, and whatever is offloaded."""

from dataclasses import dataclass

import numpy as np

from rackcast.models import kernels
from rackcast.models.columns import Array
from rackcast.models.training.memory import stage_memory
from rackcast.models.training.pipeline import Work
from rackcast.models.training.runs import Runs
from rackcast.models.training.stages import Stages, critical_stages, microbatches_in_flight
from rackcast.models.transfers import host_copies_share_a_thread, host_copy_time_s

# A token and its label, as 64-bit integers.
INPUT_BYTES_PER_TOKEN = 16


def input_time_s(runs: Runs) -> Array:
    return runs.microbatches * host_copy_time_s(runs.links, runs.tokens * INPUT_BYTES_PER_TOKEN)


@dataclass(frozen=True)
class OffloadTraffic:
    """Bytes over one GPU's host link. The link is duplex, so the busier direction sets the time."""

    forward_in_bytes: Array  # for each microbatch
    forward_out_bytes: Array
    backward_in_bytes: Array
    backward_out_bytes: Array
    optimizer_bytes: Array  # each way, once in a step


def offload_traffic(runs: Runs, stages: Stages) -> OffloadTraffic:
    """Weights come in for both passes; gradients come in and go out; activations go out and come back."""
    offloaded = stage_memory(runs, stages).offloaded_bytes
    weights, gradients, optimizer = (
        offloaded.get(item, 0.0) for item in ("weights", "gradients", "optimizer")
    )
    saved = offloaded.get("activations", 0.0) / microbatches_in_flight(runs, stages)
    return OffloadTraffic(weights, saved, weights + gradients + saved, gradients, optimizer)


@dataclass(frozen=True)
class OffloadWaits:
    forward_s: Array = 0.0  # in each microbatch
    backward_s: Array = 0.0
    optimizer_s: Array = 0.0


def offload_waits(runs: Runs, stage: Work) -> OffloadWaits:
    """Copies run beside the pass that needs them. They cost what outlasts it, and their share of HBM."""
    if not np.any(runs.plan.offload):
        return OffloadWaits()
    traffic = offload_traffic(runs, critical_stages(runs))

    def exposed_s(in_bytes: Array, out_bytes: Array, cover_s: Array) -> Array:
        is_serial = host_copies_share_a_thread(runs.links)
        copied_bytes = np.where(is_serial, in_bytes + out_bytes, np.maximum(in_bytes, out_bytes))
        copy_s = host_copy_time_s(runs.links, copied_bytes.max(axis=0))
        hbm_s = kernels.elementwise(runs.device, (in_bytes + out_bytes).max(axis=0), launches=0).time_s
        return np.maximum(copy_s - cover_s, hbm_s)

    forward_s = exposed_s(traffic.forward_in_bytes, traffic.forward_out_bytes, stage.forward_s)
    backward_s = exposed_s(
        traffic.backward_in_bytes, traffic.backward_out_bytes, stage.time_s - stage.forward_s
    )
    optimizer_s = exposed_s(traffic.optimizer_bytes, traffic.optimizer_bytes, 0.0)
    return OffloadWaits(forward_s, backward_s, optimizer_s)
