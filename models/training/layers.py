"""The time that one microbatch takes in each kind of layer: kernels, exposed traffic and launch limits."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from rackcast.models.blocks import blocks_in, pattern
from rackcast.models.blocks.adapters import adapter_kernels
from rackcast.models.blocks.base import NOTHING, Block, Kernels
from rackcast.models.blocks.ends import EMBEDDING, HEAD
from rackcast.models.blocks.exchanges import LayerCollective, TensorParallel, slowdown_in_job
from rackcast.models.blocks.moe import expected_maximum, reads_counts_back
from rackcast.models.columns import Values, in_any_row, total
from rackcast.models.kernels import KernelCost, elementwise
from rackcast.models.parallel.runs import Runs, cached_on_runs
from rackcast.models.training import host
from rackcast.models.training.recompute import Repeated, is_routed, repeated

KERNEL_CLASSES = ("gemm", "attention", "elementwise", "recompute")
AXES = ("tp", "cp", "ep")
ENDS = {"embedding": EMBEDDING, "head": HEAD}
PARTS = (*KERNEL_CLASSES, *AXES, "launch")


@dataclass(frozen=True)
class PassCost:
    """A layer's forward or backward pass."""

    kernels: dict[str, KernelCost]  # by class
    parts_s: dict[str, Values]  # by name in PARTS; they add up to the pass
    collectives: Values  # calls

    @property
    def time_s(self) -> Values:
        return sum(self.parts_s.values())


@dataclass(frozen=True)
class Layer:
    forward: PassCost
    backward: PassCost  # with recomputation and the weight gradients
    weight_gradient_s: Values
    exchanges: tuple[LayerCollective, ...]  # backward_calls include recomputation


def _in_job(runs: Runs, name: str, cost: KernelCost) -> KernelCost:
    """A kernel at the job's clock, on its slowest GPU: the others wait for that one at every collective."""
    if cost is NOTHING:
        return cost
    slowdown = 1 + runs.shared.rank_jitter * expected_maximum(runs.gpus)
    if not name.startswith("elementwise"):
        profile = runs.profile
        by_framework = profile.attention_slowdown if name.startswith("attention") else profile.gemm_slowdown
        slowdown = slowdown * by_framework * runs.architecture.matrix_slowdown
    cost = cost.slowed(slowdown)
    return cost.at_clock(runs.clock_ratio) if in_any_row(runs.clock_ratio != 1) else cost


def _pass(
    runs: Runs, kernels: dict[str, KernelCost], calls: list[tuple[LayerCollective, Values]]
) -> PassCost:
    """TP traffic hides behind GEMMs, CP behind attention, and all-to-all behind another microbatch."""
    parts_s = {name: cost.time_s for name, cost in kernels.items()}
    cover_s = {"tp": parts_s["gemm"], "cp": parts_s["attention"], "ep": sum(parts_s.values())}
    parts_s |= dict.fromkeys(AXES, 0.0)
    for exchange, count in calls:
        if in_any_row(count):
            total_s = exchange.time_s * count * slowdown_in_job(runs, exchange.axis, exchange.group)
            hidden_s = np.minimum(total_s * exchange.hidden_share, cover_s[exchange.axis])
            cover_s[exchange.axis] = cover_s[exchange.axis] - hidden_s
            parts_s[exchange.axis] = parts_s[exchange.axis] + total_s - hidden_s * (1 - exchange.contention)
    return PassCost(kernels, parts_s, sum(count for _, count in calls))


def _reordering(runs: Runs, traffic: list[LayerCollective]) -> Kernels:
    """DTensor gathers and scatters along the first axis. With several sequences, tokens are the second."""
    copies = runs.software.reorders_tp_buffers & (runs.plan.micro_batch > 1)
    calls = [x for x in traffic if x.axis == "tp" and x.collective != "all_reduce"]
    if not (calls and in_any_row(copies)):
        return Kernels()

    def copying(counts: list[Values]) -> KernelCost:
        size_bytes = total(x.size_bytes * count for x, count in zip(calls, counts, strict=True))
        return elementwise(runs.device, 2 * size_bytes * runs.shared.reordering_passes, sum(counts)) * copies

    return Kernels(
        elementwise=copying([x.forward_calls for x in calls]),
        elementwise_backward=copying([x.backward_calls for x in calls]),
    )


def _layer(runs: Runs, block: Kernels, traffic: list[LayerCollective], again: Repeated, kind: str) -> Layer:
    traffic = [x for x in traffic if in_any_row(x.forward_calls) or in_any_row(x.backward_calls)]
    block += _reordering(runs, traffic)
    cost = {name: _in_job(runs, name, value) for name, value in vars(block).items()}
    traffic = [
        replace(x, backward_calls=x.backward_calls + again.calls(x.axis) * x.forward_calls)
        if in_any_row(x.forward_calls)
        else x
        for x in traffic
    ]
    forward_kernels = {name: cost[name] for name in ("gemm", "attention", "elementwise")}
    backward_kernels = {
        "gemm": cost["input_gradient"] + cost["weight_gradient"],
        "attention": cost["attention_backward"],
        "elementwise": cost["elementwise_backward"],
        "recompute": sum(
            (kernel * getattr(again, name) for name, kernel in forward_kernels.items()), KernelCost()
        ),
    }
    forward = _pass(runs, forward_kernels, [(x, x.forward_calls) for x in traffic])
    backward = _pass(runs, backward_kernels, [(x, x.backward_calls) for x in traffic])

    has_experts = kind not in ENDS and is_routed(runs, kind)
    reads = (
        reads_counts_back(runs)
        if has_experts
        else runs.software.reads_loss_every_microbatch & (kind == "head")
    )
    read_back_s = reads * host.read_back_time_s(runs)
    # The CPU runs ahead, but by less than a pass, so the GPU waits in any pass that takes longer to issue.
    for one_pass, ratio, read_backs in (
        (forward, 1.0, 1.0),
        (backward, runs.shared.backward_launch_ratio, again.dispatches),
    ):
        launches = sum(
            x.launches * (1.0 if name == "recompute" else ratio) for name, x in one_pass.kernels.items()
        )
        issue_s = host.issue_time_s(runs, launches, one_pass.collectives, has_experts)
        one_pass.parts_s["launch"] = host.waiting_s(one_pass.time_s, issue_s) + read_backs * read_back_s
    if kind == "embedding":
        forward.parts_s["launch"] = forward.parts_s["launch"] + host.batch_wait_s(runs)
    return Layer(forward, backward, cost["weight_gradient"].time_s, tuple(traffic))


@cached_on_runs
def layer_costs(runs: Runs) -> dict[str, Layer]:
    """By kind of layer, with the `embedding` and the `head`."""
    ends = TensorParallel.of(runs)
    layers = {
        kind: _layer(runs, block.kernels(runs), block.exchanges(runs, ends), Repeated(), kind)
        for kind, block in ENDS.items()
    }
    tp, costs = ends.in_gemm_format(), dict[Block, tuple[Kernels, list[LayerCollective]]]()
    for kind in pattern(runs.model):
        blocks = list(blocks_in(runs, kind))
        for block, own, has in blocks:
            if block not in costs:
                traffic = block.exchanges(own, tp)
                if own is not runs:
                    traffic = [
                        x.called(x.forward_calls * has, x.backward_calls * has, x.hidden_share)
                        for x in traffic
                    ]
                costs[block] = (block.kernels(own) + adapter_kernels(block, own)) * has, traffic
        kernels, exchanges = zip(*(costs[block] for block, _, _ in blocks), strict=True)
        layers[kind] = _layer(runs, total(kernels), list(chain(*exchanges)), repeated(runs, kind), kind)
    return layers
