"""The tensors that one microbatch leaves on one GPU for its backward pass."""

from dataclasses import dataclass

import numpy as np

from rackcast.models.columns import Array, look_up
from rackcast.models.kernels import HALF_BYTES
from rackcast.models.training import parameters
from rackcast.models.training.operators import local_logits
from rackcast.models.training.recompute import policy
from rackcast.models.training.routing import routed_tokens
from rackcast.models.training.runs import Runs

# The softmax's output, the dropout's, and its mask (Korthikanti et al., 2022).
SCORE_BYTES = 5
# The logits and their gradient; unfused, the log-softmax and its gradient too, or two fp32 copies, or three.
LOGIT_BYTES = {"fused": 4, "eager": 8, "eager_fp32": 10, "torch_fp32": 14}
ACTIVATION_KEYS = ("micro_batch", "tp", "cp", "ep", "etp", "sequence_parallel", "recompute")


@dataclass(frozen=True)
class Activations:
    dense_layer_bytes: Array
    moe_layer_bytes: Array
    working_bytes: Array  # what the layer in its backward pass holds besides
    logits_bytes: Array


def _layer_bytes(runs: Runs, inner_elements: Array, is_moe: bool) -> tuple[Array, Array]:
    """What a layer keeps under the plan's recomputation, and what it would keep without any."""
    model, plan, software = runs.model, runs.plan, runs.software
    gemm_input_bytes = runs.workload.gemm_element_bytes
    residual = runs.residual_tokens * model.hidden
    key_values = runs.tokens * parameters.local_key_value_width(runs)
    queries, context = runs.tokens * model.query_width / plan.tp, runs.tokens * model.context_width / plan.tp

    norm_outputs = 2 * np.where(software.regathers_inputs, residual, runs.tokens * model.hidden)
    # Outputs of norms and activations are cheap to make again. In fp8 the context is kept in both formats.
    cheap_bytes = (
        norm_outputs + inner_elements + context * (gemm_input_bytes < HALF_BYTES)
    ) * gemm_input_bytes
    latents = 2 * runs.residual_tokens * model.latent_width
    attention = 2 * residual + latents + queries + key_values + context
    products = attention + (model.mlp_matrices - 1) * inner_elements
    dispatched = routed_tokens(runs) * plan.etp * model.hidden if is_moe else 0.0
    product_bytes = products * HALF_BYTES + dispatched * gemm_input_bytes
    # The recipes that don't use FlashAttention also use dropout, with a one-byte mask after each block.
    unfused = ~software.flash_attention
    score_bytes = unfused * runs.tokens * runs.workload.seq_len * (model.heads / plan.tp) * SCORE_BYTES
    whole_bytes = product_bytes + cheap_bytes + score_bytes + unfused * 2 * residual

    kind = policy(runs)
    alternate_bytes = (2 * residual + queries + key_values / 2 + context + inner_elements) * HALF_BYTES
    attention_bytes = attention * HALF_BYTES + score_bytes
    choices = [
        (kind.full, residual * HALF_BYTES),
        (kind.attention_core, whole_bytes - score_bytes),
        (kind.moe_layer & is_moe, attention_bytes),
        (kind.elementwise | kind.moe_layer, whole_bytes - cheap_bytes),
        (kind.alternate_gemms, alternate_bytes),
    ]
    kept_bytes = np.select([applies for applies, _ in choices], [size for _, size in choices], whole_bytes)
    return kept_bytes, whole_bytes


def _activations(runs: Runs) -> Activations:
    model, plan = runs.model, runs.plan
    dense_inner = runs.tokens * model.ffn_hidden / plan.tp
    dense_bytes, dense_whole_bytes = _layer_bytes(runs, dense_inner, is_moe=False)
    routed = routed_tokens(runs)
    moe_inner = routed * model.expert_ffn_hidden + runs.tokens * model.shared_expert_ffn_hidden / plan.tp
    moe_bytes, moe_whole_bytes = _layer_bytes(runs, moe_inner, is_moe=True)

    is_moe = model.moe_layers > 0
    rebuilt_bytes = np.where(is_moe, moe_whole_bytes - moe_bytes, dense_whole_bytes - dense_bytes)
    # Backward holds the gradients of the MLP's inner tensors, and a gathered input and gradient.
    gradients = model.mlp_matrices * np.where(is_moe, moe_inner, dense_inner) + 2 * runs.tokens * model.hidden
    factor = runs.profile.activation_factor
    logit_bytes = look_up(LOGIT_BYTES, runs.software.loss_kernel)
    return Activations(
        dense_bytes * factor,
        moe_bytes * factor,
        (rebuilt_bytes + gradients * HALF_BYTES) * factor,
        local_logits(runs) * logit_bytes,
    )


def activations(runs: Runs) -> Activations:
    return runs.per_distinct(ACTIVATION_KEYS, _activations)
