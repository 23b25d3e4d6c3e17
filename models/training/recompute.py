"""What the backward pass repeats and what is kept for it, by plan and framework."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from rackcast.models.blocks import blocks_in, layer_total, of_largest_kind, pattern
from rackcast.models.blocks.adapters import adapter_saved
from rackcast.models.blocks.base import Block, Products, Saved
from rackcast.models.blocks.ends import HEAD
from rackcast.models.columns import Array, Values, in_any_row
from rackcast.models.kernels import HALF_BYTES
from rackcast.models.parallel.plans import FULL, SELECTIVE
from rackcast.models.parallel.runs import Runs, cached_on_runs
from rackcast.models.specs.plan import Module

MODULES = get_args(Module)


@dataclass(frozen=True)
class Policy:
    """Which kind of recomputation each row uses. At most one is true."""

    full: Array
    attention_core: Array
    elementwise: Array
    alternate_gemms: Array
    moe_layer: Array
    by_module: Array


@cached_on_runs
def policy(runs: Runs) -> Policy:
    selective, style = runs.plan.recompute == SELECTIVE, runs.software.selective_recompute
    by_module = selective & (runs.given.repeated_modules > 0)
    selective = selective & ~by_module
    # With FlashAttention the core stores almost nothing, so MoE recipes repeat norms and activations instead.
    is_cheap = (style == "attention_core") & (runs.model.moe_layers > 0) & runs.software.flash_attention
    return Policy(
        full=runs.plan.recompute == FULL,
        attention_core=selective & (style == "attention_core") & ~is_cheap,
        elementwise=selective & ((style == "elementwise") | is_cheap),
        alternate_gemms=selective & (style == "alternate_gemms"),
        moe_layer=selective & (style == "moe_layer"),
        by_module=by_module,
    )


@cached_on_runs
def repeats(runs: Runs, module: str) -> Array:
    """Whether `plan.recompute_modules` is in force, and names this module."""
    bit = 1 << MODULES.index(module) if module else 0
    return policy(runs).by_module & (runs.given.repeated_modules & bit > 0)


@cached_on_runs
def _saved(runs: Runs, block: Block) -> Saved:
    """With any fp8 or fp4 scales. A frozen weight needs no input, but its adapter does."""
    saved, workload = block.saved(runs), runs.workload
    if not in_any_row(workload.has_adapters | (workload.scale_share > 0)):
        return saved
    change_bytes = saved.weight_input_bytes * np.where(workload.has_adapters, -1, workload.scale_share)
    cheap_bytes = np.maximum(change_bytes, -saved.cheap_bytes)
    return saved + Saved(change_bytes - cheap_bytes, cheap_bytes) + adapter_saved(block, runs)


@cached_on_runs
def _freed_by_modules(runs: Runs, block: Block) -> Saved:
    saved = _saved(runs, block)
    is_activation = block.is_routed | ((block.module == "mlp") & (runs.model.moe_layers == 0))
    is_cheap = (
        repeats(runs, "layernorm")
        if block.module == "layernorm"
        else is_activation & repeats(runs, "moe_act")
    )
    part_bytes = (
        is_cheap * saved.cheap_bytes
        + repeats(runs, "core_attn") * saved.score_bytes
        + repeats(runs, "mla_up_proj") * saved.up_projection_bytes
        + repeats(runs, "shared_experts") * saved.shared_expert_bytes
    )
    is_whole = repeats(runs, block.module) & (block.module != "layernorm")  # a norm's input must stay
    return Saved(np.where(is_whole, saved.whole_bytes, np.minimum(part_bytes, saved.whole_bytes)))


@cached_on_runs
def _products(runs: Runs, block: Block) -> Products:
    return block.products(runs.model)


@cached_on_runs
def _repeated_by_modules(runs: Runs, block: Block) -> Products:
    products = _products(runs, block)
    part = repeats(runs, "mla_up_proj") * products.up_projection
    part = part + repeats(runs, "shared_experts") * products.shared_experts
    return Products(np.where(repeats(runs, block.module), products.whole, part))


@dataclass(frozen=True)
class Repeated:
    """Shares of a layer's forward work that are done twice."""

    gemm: Values = 0.0
    attention: Values = 0.0
    elementwise: Values = 0.0
    exchanges: Values = 0.0  # of TP and CP
    dispatches: Values = 0.0

    def calls(self, axis: str) -> Values:
        return self.dispatches if axis == "ep" else self.exchanges


def is_routed(runs: Runs, kind: str) -> bool:
    return any(block.is_routed for block, _, _ in blocks_in(runs, kind))


def repeated(runs: Runs, kind: str) -> Repeated:
    used = policy(runs)
    products = layer_total(runs, kind, _products)
    routed = layer_total(runs, kind, lambda own, block: _products(own, block) * block.is_routed)
    whole = products.whole - runs.software.skips_last_gemm * products.last
    again = used.full * whole + used.alternate_gemms * products.alternate + used.moe_layer * routed.whole
    elementwise = 1.0 * (used.full | used.elementwise | used.alternate_gemms | used.moe_layer)
    if in_any_row(used.by_module):
        again = again + layer_total(runs, kind, _repeated_by_modules).whole
        # Elementwise work is repeated in proportion to the bytes that are made again.
        freed, saved = (layer_total(runs, kind, part) for part in (_freed_by_modules, _saved))
        elementwise = elementwise + freed.whole_bytes / np.maximum(saved.whole_bytes, 1)
    return Repeated(
        gemm=again / np.maximum(products.whole, 1),  # a row may have no block of this kind
        attention=1.0 * (used.full | used.attention_core | repeats(runs, "core_attn")),
        elementwise=elementwise,
        # Of TP's collectives, the gathers are repeated and the reduced outputs kept.
        exchanges=np.where(used.full, 1.0, 0.5 * used.alternate_gemms * (not is_routed(runs, kind))),
        dispatches=1.0 * (used.full | used.moe_layer | used.alternate_gemms | repeats(runs, "moe")),
    )


@dataclass(frozen=True)
class Activations:
    """Of one microbatch on one GPU."""

    kept_bytes: dict[str, Array]  # by kind of layer
    working_bytes: Array  # what the layer in its backward pass holds besides
    logits_bytes: Values


def _kept_bytes(runs: Runs, kind: str, saved: Saved) -> Array:
    used, whole_bytes = policy(runs), saved.whole_bytes
    choices = [
        (used.full, runs.residual_tokens * runs.model.residual_width * HALF_BYTES),
        (used.attention_core, whole_bytes - saved.score_bytes),
        (used.elementwise | used.moe_layer, whole_bytes - saved.cheap_bytes),
        (used.alternate_gemms, saved.alternate_bytes),
    ]
    if in_any_row(used.moe_layer) and is_routed(runs, kind):
        rest = layer_total(runs, kind, lambda own, block: _saved(own, block) * (not block.is_routed))
        choices.insert(0, (used.moe_layer, rest.product_bytes + rest.score_bytes))
    if in_any_row(used.by_module):
        choices.append((used.by_module, whole_bytes - layer_total(runs, kind, _freed_by_modules).whole_bytes))
    return np.select([applies for applies, _ in choices], [size for _, size in choices], whole_bytes)


def _activations(runs: Runs) -> Activations:
    factor, kept, working = runs.profile.activation_factor, {}, {}
    for kind in pattern(runs.model):
        saved = layer_total(runs, kind, _saved)
        kept[kind] = _kept_bytes(runs, kind, saved) * factor
        working[kind] = (saved.whole_bytes + saved.gradient_bytes) * factor - kept[kind]
    return Activations(kept, of_largest_kind(runs.model, working), HEAD.saved(runs).whole_bytes)


@cached_on_runs
def activations(runs: Runs) -> Activations:
    return runs.per_distinct(_activations)
