"""All microbatches through all stages: the slowest stage's work, the sends, and the bubble."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from rackcast.models.blocks import pattern
from rackcast.models.blocks.exchanges import contention
from rackcast.models.columns import Additive, Array, Values, total
from rackcast.models.kernels import HALF_BYTES, KernelCost
from rackcast.models.parallel.runs import Runs
from rackcast.models.parallel.schedules import StageTimes, has_trait
from rackcast.models.training.layers import PARTS, Layer, layer_costs
from rackcast.models.training.stages import critical_stages
from rackcast.models.transfers import sm_contention, transfer_time_s


@dataclass(frozen=True)
class MicrobatchTime(Additive):
    """One microbatch, forward and backward, in a layer or a stage."""

    forward_s: Values
    time_s: Array
    weight_gradient_s: Values


@dataclass(frozen=True)
class MicrobatchCost(MicrobatchTime):
    parts_s: Array  # a row for each name in PARTS
    kernels: KernelCost
    transfer_s: Values  # how long links are busy, hidden or not


Cost = TypeVar("Cost", bound=MicrobatchTime)


def _work(layer: Layer) -> MicrobatchCost:
    forward, backward = layer.forward, layer.backward
    parts_s = np.stack(
        np.broadcast_arrays(*(forward.parts_s.get(name, 0) + backward.parts_s[name] for name in PARTS))
    )
    kernels = sum((*forward.kernels.values(), *backward.kernels.values()), KernelCost())
    transfer_s = sum(x.time_s * (x.forward_calls + x.backward_calls) for x in layer.exchanges)
    return MicrobatchCost(
        forward.time_s, parts_s.sum(axis=0), layer.weight_gradient_s, parts_s, kernels, transfer_s
    )


def _layer_work(runs: Runs) -> dict[str, MicrobatchCost]:
    return {kind: _work(layer) for kind, layer in layer_costs(runs).items()}


def layer_times(runs: Runs) -> dict[str, MicrobatchTime]:
    """By kind of layer. Without the kernels' work, there is a sixth as much to add up over the stages."""
    return {
        kind: MicrobatchTime(
            x.forward.time_s, np.add(x.forward.time_s, x.backward.time_s), x.weight_gradient_s
        )
        for kind, x in layer_costs(runs).items()
    }


def send_bytes(runs: Runs) -> Array:
    """What one GPU sends to the next stage for one microbatch."""
    is_split = runs.plan.sequence_parallel | runs.software.splits_pipeline_sends
    return runs.tokens * runs.model.residual_width * HALF_BYTES / np.where(is_split, runs.plan.tp, 1)


def send_time_s(runs: Runs) -> Array:
    """One send, with the gather that rebuilds a split message where the next stage needs all of it."""
    size_bytes = send_bytes(runs)
    time_s = transfer_time_s(runs.links, "send_recv", size_bytes, runs.mesh.neighbours("pp"))
    is_rebuilt = ~runs.plan.sequence_parallel & runs.software.splits_pipeline_sends & (runs.plan.pp > 1)
    if np.any(is_rebuilt):
        time_s = time_s + is_rebuilt * transfer_time_s(
            runs.links, "all_gather", size_bytes * runs.plan.tp, runs.mesh.group("tp")
        )
    return time_s


def _exposed_sends_s(runs: Runs, slowest: MicrobatchTime, whole: MicrobatchTime) -> Array:
    plan, send_s, pair = runs.plan, send_time_s(runs), runs.mesh.neighbours("pp")
    # A pair of passes sends its two results over one link.
    trip_s = (
        2 * (plan.pp - 1) * send_s * (1 + has_trait(plan.schedule, lambda schedule: schedule.pairs_passes))
    )
    # 1F1B holds pp microbatches at once, so each must go down and back within pp beats of the slowest stage.
    blocking_s = np.maximum((whole.time_s + trip_s) / plan.pp - slowest.time_s, 0)
    total_s = 2 * send_s * plan.vpp
    lost = contention(pair, sm_contention(runs.links, "send_recv", send_bytes(runs), pair))
    overlapped_s = total_s - np.minimum(total_s, slowest.time_s) * (1 - lost)
    # Filling and draining go round the ring once for each virtual stage, with nothing to hide behind.
    ends_s = 2 * (plan.pp * plan.vpp - 1) * send_s
    has_slack = has_trait(plan.schedule, lambda schedule: schedule.hides_sends)
    each_s = np.where(has_slack, overlapped_s, blocking_s)
    each_s = np.where(runs.software.has_async_sends, each_s, np.maximum(each_s, total_s))
    return (runs.microbatches - 1) * each_s + ends_s


@dataclass(frozen=True)
class Flow(Generic[Cost]):
    slowest: Cost  # one microbatch on the slowest stage
    mean: Cost  # and on the average stage
    stage_forward_s: Array  # one microbatch on each of the critical stages
    stage_time_s: Array
    sends_s: Array
    bubble_s: Array
    time_s: Array


Pipeline = Flow[MicrobatchCost]


def stage_times_s(runs: Runs, work: dict[str, Cost]) -> Array:
    """One microbatch on each of the critical stages."""
    return total(critical_stages(runs).counts[kind] * one.time_s for kind, one in work.items())


def _flow(runs: Runs, work: dict[str, Cost]) -> Flow[Cost]:
    stages, stage_s = critical_stages(runs), stage_times_s(runs, work)
    stage_forward_s = total(stages.counts[kind] * one.forward_s for kind, one in work.items())
    at = np.argmax(stage_s, axis=0)[None]
    slowest = total(
        one * np.take_along_axis(stages.counts[kind], at, axis=0)[0] for kind, one in work.items()
    )
    layers = pattern(runs.model)
    whole = total(one * layers.get(kind, 1) for kind, one in work.items())
    times = StageTimes(
        slowest.time_s,
        whole.time_s - slowest.time_s,
        slowest.weight_gradient_s,
        whole.weight_gradient_s - slowest.weight_gradient_s,
        stages.index,
        stage_s,
        stage_forward_s,
        total(count * work[kind].time_s for kind, count in stages.counts_before.items()),
    )
    bubble_s = runs.scheduled(lambda schedule, shape: schedule.bubble_s(shape, times))
    bubble_s = np.where(runs.plan.pp > 1, np.maximum(bubble_s, 0), 0.0)
    sends_s = _exposed_sends_s(runs, slowest, whole)
    time_s = runs.microbatches * slowest.time_s + sends_s + bubble_s
    return Flow(slowest, whole * (1 / runs.plan.pp), stage_forward_s, stage_s, sends_s, bubble_s, time_s)


def pipeline_time_s(runs: Runs) -> Array:
    return _flow(runs, runs.per_distinct(layer_times)).time_s


def _pipeline(runs: Runs) -> Pipeline:
    return _flow(runs, runs.per_distinct(_layer_work))


def pipeline(runs: Runs) -> Pipeline:
    """Its `time_s` is a lower bound on the step."""
    return runs.per_distinct(_pipeline)
