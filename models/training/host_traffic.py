"""Traffic between a GPU and its host: input batches, and whatever is offloaded."""

from dataclasses import dataclass

import numpy as np

from rackcast.models import kernels
from rackcast.models.columns import Array, Values, take
from rackcast.models.kernels import HALF_BYTES
from rackcast.models.parallel.runs import Runs
from rackcast.models.training import optimizer, parameters
from rackcast.models.training.memory import offloaded_bytes
from rackcast.models.training.pipeline import Pipeline
from rackcast.models.training.stages import Stages, critical_stages, microbatches_in_flight
from rackcast.models.training.traffic import stage_link_bytes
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
    cpu_s: Values = 0.0  # of a CPU optimizer, between those two copies


def offload_traffic(runs: Runs, stages: Stages) -> OffloadTraffic:
    """Weights come in for both passes; gradients come in and go out; activations go out and come back."""
    offloaded = offloaded_bytes(runs, stages)
    weights, gradients, state = (offloaded[item] for item in ("weights", "gradients", "optimizer"))
    saved = offloaded["activations"] / microbatches_in_flight(runs, stages)
    if not np.any(on_cpu := optimizer.runs_on_cpu(runs)):
        return OffloadTraffic(weights, saved, weights + gradients + saved, gradients, state)
    # A CPU optimizer adds up the gradients itself, and only they and the new weights cross the link.
    held = parameters.on_stages(runs, stages)
    state = np.where(on_cpu, optimizer.updated(runs, held) * HALF_BYTES, state)
    backward_in_bytes = weights + ~on_cpu * gradients + saved
    return OffloadTraffic(
        weights, saved, backward_in_bytes, gradients, state, optimizer.cpu_update_time_s(runs, held)
    )


@dataclass(frozen=True)
class OffloadWaits:
    forward_s: Values = 0.0  # what each microbatch adds to the slowest stage's pace
    backward_s: Values = 0.0
    usual_s: Values = 0.0  # how long a stage in the middle holds it up, which lengthens the bubble
    in_bubble_s: Values = 0.0  # the part of a step's waits that falls where the stage would idle anyway
    optimizer_s: Values = 0.0
    link_s: Values = 0.0  # how long all passes' copies, and the NIC's traffic, keep the GPU's PCIe link busy


def _nic_bytes(runs: Runs) -> Array:
    return stage_link_bytes(runs, "scaleout")


def _link_time_s(runs: Runs, traffic: OffloadTraffic) -> Values:
    """A NIC is reached over the same link. It sends what it receives, so it adds to the busier direction."""
    forward_bytes = np.maximum(traffic.forward_in_bytes, traffic.forward_out_bytes)
    backward_bytes = np.maximum(traffic.backward_in_bytes, traffic.backward_out_bytes)
    copied_bytes = runs.microbatches * (forward_bytes + backward_bytes).max(axis=0)
    shares_link = (copied_bytes > 0) & (runs.gpus > runs.links.fabric.wiring.scaleup_domain)
    if not np.any(shares_link):
        return 0.0
    if len(runs.scenarios) > 1 or np.all(shares_link):
        nic_bytes = shares_link * runs.per_distinct(_nic_bytes)
    else:  # a search's table is long, and few of its plans need this
        nic_bytes = np.zeros_like(copied_bytes)
        nic_bytes[shares_link] = take(runs, shares_link).per_distinct(_nic_bytes)
    plain = runs.links.plain
    # A NIC that is faster than the link is taken to have lanes to match.
    nic_s = np.minimum(host_copy_time_s(plain, nic_bytes), nic_bytes / plain.fabric.scaleout_bytes_per_s)
    return host_copy_time_s(plain, copied_bytes) + nic_s


def offload_waits(runs: Runs, flow: Pipeline, with_nic: bool) -> OffloadWaits:
    """Copies run beside the pass that needs them. They cost what outlasts it, and their share of HBM."""
    if not np.any(runs.plan.offload):
        return OffloadWaits()
    traffic = offload_traffic(runs, critical_stages(runs))

    def exposed_s(in_bytes: Array, out_bytes: Array, cover_s: Values) -> Array:
        is_serial = host_copies_share_a_thread(runs.links)
        copied_bytes = np.where(is_serial, in_bytes + out_bytes, np.maximum(in_bytes, out_bytes))
        hbm_s = kernels.elementwise(runs.device, in_bytes + out_bytes, launches=0).time_s
        return np.maximum(host_copy_time_s(runs.links, copied_bytes) - cover_s, hbm_s)

    deferred_share = runs.defers_weight_gradients * flow.mean.weight_gradient_s / flow.mean.time_s
    stage_backward_s = np.maximum(flow.stage_time_s * (1 - deferred_share) - flow.stage_forward_s, 0)
    forward_s = exposed_s(traffic.forward_in_bytes, traffic.forward_out_bytes, flow.stage_forward_s)
    backward_s = exposed_s(traffic.backward_in_bytes, traffic.backward_out_bytes, stage_backward_s)
    # A stage sends its result on before it waits for what it writes out.
    reads = traffic.forward_in_bytes.max(axis=0) > 0
    holding_up_s = forward_s * reads + backward_s
    warm_up_passes = runs.scheduled(lambda schedule, shape: schedule.early_forwards(shape))
    # With its waits, another stage may become the slowest.
    added_s = np.maximum((flow.stage_time_s + forward_s + backward_s).max(axis=0) - flow.slowest.time_s, 0)
    added_forward_s = np.minimum(forward_s.max(axis=0), added_s)
    optimizer_bytes = traffic.optimizer_bytes.max(axis=0)
    return OffloadWaits(
        added_forward_s,
        added_s - added_forward_s,
        holding_up_s[min(1, len(holding_up_s) - 1)],  # the second stage is always among the critical ones
        np.minimum(~reads * warm_up_passes * added_forward_s, flow.bubble_s),
        exposed_s(optimizer_bytes, optimizer_bytes, 0.0) + np.max(np.atleast_2d(traffic.cpu_s), axis=0),
        _link_time_s(runs, traffic) if with_nic else 0.0,
    )
