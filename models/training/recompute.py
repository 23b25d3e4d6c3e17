"""What the backward pass repeats, by plan and framework."""

from dataclasses import dataclass

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.training.plans import FULL, SELECTIVE
from rackcast.models.training.runs import Runs


@dataclass(frozen=True)
class Policy:
    """Which kind of recomputation each row uses. At most one is true."""

    full: Array
    attention_core: Array
    elementwise: Array
    alternate_gemms: Array
    moe_layer: Array


def policy(runs: Runs) -> Policy:
    selective, style = runs.plan.recompute == SELECTIVE, runs.software.selective_recompute
    # With FlashAttention the core stores almost nothing, so MoE recipes repeat norms and activations instead.
    is_cheap = (style == "attention_core") & (runs.model.moe_layers > 0) & runs.software.flash_attention
    return Policy(
        full=runs.plan.recompute == FULL,
        attention_core=selective & (style == "attention_core") & ~is_cheap,
        elementwise=selective & ((style == "elementwise") | is_cheap),
        alternate_gemms=selective & (style == "alternate_gemms"),
        moe_layer=selective & (style == "moe_layer"),
    )


@dataclass(frozen=True)
class Repeated:
    """Shares of a layer's forward work that are done twice."""

    gemm: Array = 0.0
    attention: Array = 0.0
    elementwise: Array = 0.0
    exchanges: Array = 0.0  # of TP and CP
    dispatches: Array = 0.0

    def calls(self, axis: str) -> Array:
        return self.dispatches if axis == "ep" else self.exchanges


def repeated(runs: Runs, is_moe: bool) -> Repeated:
    model, kind = runs.model, policy(runs)
    width = (
        model.top_k * model.expert_ffn_hidden + model.shared_expert_ffn_hidden if is_moe else model.ffn_hidden
    )
    one_matrix = model.hidden * width
    weights = model.attention_parameters + model.mlp_matrices * one_matrix
    # An MoE layer needs its experts' outputs for the router's gradient, so it can't stop early.
    skipped = runs.software.recompute_stops_early * one_matrix / weights * (not is_moe)
    # Keeping every other product (Q, V, gate, down) leaves K, the output projection and up to repeat.
    alternate = (model.hidden * (model.key_value_width / 2 + model.context_width) + one_matrix) / weights
    experts = is_moe * model.mlp_matrices * one_matrix / weights
    return Repeated(
        gemm=kind.full * (1 - skipped) + kind.alternate_gemms * alternate + kind.moe_layer * experts,
        attention=1.0 * (kind.full | kind.attention_core),
        elementwise=1.0 * (kind.full | kind.elementwise | kind.alternate_gemms | kind.moe_layer),
        # Of TP's collectives, the gathers are repeated and the reduced outputs kept.
        exchanges=np.where(kind.full, 1.0, 0.5 * kind.alternate_gemms * (not is_moe)),
        dispatches=1.0 * (kind.full | kind.moe_layer),
    )
