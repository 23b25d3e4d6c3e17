"""The time that one microbatch takes in each kind of layer: kernels, exposed traffic and launch limits."""

from dataclasses import dataclass, replace

import numpy as np

from rackcast.models.columns import Array, smooth_max
from rackcast.models.kernels import KernelCost
from rackcast.models.training import exchanges, operators
from rackcast.models.training.exchanges import Exchange, TensorParallel, slowdown_in_job
from rackcast.models.training.operators import Kernels
from rackcast.models.training.recompute import Repeated, repeated
from rackcast.models.training.routing import expected_maximum
from rackcast.models.training.runs import Runs
from rackcast.models.transfers import launch_added_s
from rackcast.models.units import US

KERNEL_CLASSES = ("gemm", "attention", "elementwise", "recompute")
AXES = ("tp", "cp", "ep")
PARTS = (*KERNEL_CLASSES, *AXES, "launch")
# The plan keys that a layer's cost depends on.
LAYER_KEYS = (
    "micro_batch",
    "tp",
    "cp",
    "ep",
    "etp",
    "sequence_parallel",
    "recompute",
    "tp_overlap",
    "ep_overlap",
)
# Assumed: issuing a collective, with its events and waits, costs the CPU as much as this many kernels.
COLLECTIVE_LAUNCHES = 3


@dataclass(frozen=True)
class Pass:
    """A layer's forward or backward pass."""

    kernels: dict[str, KernelCost]  # by class
    parts_s: dict[str, Array]  # by name in PARTS; they add up to the pass
    launches: Array

    @property
    def time_s(self) -> Array:
        return sum(self.parts_s.values())


@dataclass(frozen=True)
class Layer:
    forward: Pass
    backward: Pass  # with recomputation and the weight gradients
    weight_gradient_s: Array
    exchanges: tuple[Exchange, ...]  # backward_calls include recomputation


def _in_job(runs: Runs, name: str, cost: KernelCost) -> KernelCost:
    """A kernel at the job's clock, on its slowest GPU: the others wait for that one at every collective."""
    slowdown = 1 + runs.shared.rank_jitter * expected_maximum(runs.gpus)
    if not name.startswith("elementwise"):
        profile = runs.profile
        by_framework = profile.attention_slowdown if name.startswith("attention") else profile.gemm_slowdown
        slowdown = slowdown * by_framework * runs.architecture.matrix_slowdown
    return cost.slowed(slowdown).at_clock(runs.clock_ratio)


def _pass(runs: Runs, kernels: dict[str, KernelCost], calls: list[tuple[Exchange, Array]]) -> Pass:
    """TP traffic hides behind GEMMs, CP behind attention, and all-to-all behind another microbatch."""
    parts_s = {name: cost.time_s for name, cost in kernels.items()}
    cover_s = {"tp": parts_s["gemm"], "cp": parts_s["attention"], "ep": sum(parts_s.values())}
    launches = sum(cost.launches for cost in kernels.values())
    parts_s |= dict.fromkeys(AXES, 0.0)
    for exchange, count in calls:
        if np.any(count):
            total_s = exchange.time_s * count * slowdown_in_job(runs, exchange.axis, exchange.group)
            hidden_s = np.minimum(total_s * exchange.hidden_share, cover_s[exchange.axis])
            cover_s[exchange.axis] = cover_s[exchange.axis] - hidden_s
            parts_s[exchange.axis] = parts_s[exchange.axis] + total_s - hidden_s * (1 - exchange.contention)
            launches = launches + COLLECTIVE_LAUNCHES * count
    return Pass(kernels, parts_s, launches)


def _layer(runs: Runs, block: Kernels, traffic: list[Exchange], again: Repeated) -> Layer:
    cost = {name: _in_job(runs, name, value) for name, value in vars(block).items()}
    traffic = [
        replace(x, backward_calls=x.backward_calls + again.calls(x.axis) * x.forward_calls) for x in traffic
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

    # The CPU runs ahead of the GPU, so the GPU waits only where issuing a layer takes longer than running it.
    gpu_s = forward.time_s + backward.time_s
    kernel_launches = sum(x.launches for x in (*forward_kernels.values(), *backward_kernels.values()))
    host_s = (forward.launches + backward.launches) * runs.profile.host_launch_us * US
    host_s = host_s + kernel_launches * launch_added_s(runs.links)
    host_s = host_s * np.where(runs.software.is_fused, 1.0, runs.shared.eager_launches)
    waiting_share = smooth_max(gpu_s, host_s) / gpu_s - 1
    for one_pass in (forward, backward):
        one_pass.parts_s["launch"] = waiting_share * one_pass.time_s
    used = tuple(x for x in traffic if np.any(x.forward_calls) or np.any(x.backward_calls))
    return Layer(forward, backward, cost["weight_gradient"].time_s, used)


def layer_costs(runs: Runs) -> dict[str, Layer]:
    """Under the keys `embedding`, `head`, and `dense` and `moe` where a model has such layers."""
    model, ends = runs.model, TensorParallel.of(runs)
    tp, attention = ends.in_gemm_format(), operators.attention_block(runs)
    attention_traffic = tp.entering(1, projections=3) + tp.leaving(1) + exchanges.context_parallel(runs)
    head_traffic = ends.entering(1) + (
        [] if np.all(runs.software.splits_loss) else [exchanges.logits_gather(runs)]
    )
    layers = {
        "embedding": _layer(runs, operators.embedding_block(runs), ends.leaving(1), Repeated()),
        "head": _layer(runs, operators.head_block(runs), head_traffic, Repeated()),
    }
    if np.any(model.moe_layers < model.layers):
        traffic = attention_traffic + tp.entering(1, projections=model.mlp_matrices - 1) + tp.leaving(1)
        layers["dense"] = _layer(
            runs, attention + operators.dense_mlp_block(runs), traffic, repeated(runs, False)
        )
    if np.any(model.moe_layers):
        # Routed experts take each rank's own tokens. Shared experts or unsplit tokens need TP's collectives.
        needs_tp = 1 * ((model.shared_expert_ffn_hidden > 0) | ~runs.plan.sequence_parallel)
        traffic = (
            attention_traffic + exchanges.expert_parallel(runs) + tp.entering(needs_tp) + tp.leaving(needs_tp)
        )
        layers["moe"] = _layer(runs, attention + operators.moe_block(runs), traffic, repeated(runs, True))
    return layers
