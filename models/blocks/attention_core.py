"""Queries against keys and values in training, on one GPU or under either kind of context parallelism."""

from typing import NamedTuple

import numpy as np

from rackcast.models import kernels
from rackcast.models.blocks.base import Kernels, pointwise
from rackcast.models.blocks.exchanges import LayerCollective, priced
from rackcast.models.columns import Array, Values
from rackcast.models.kernels import HALF_BYTES, Heads, KernelCost, mean_visible_keys
from rackcast.models.parallel.plans import ULYSSES
from rackcast.models.parallel.runs import Runs

MERGE_TENSORS = 3  # that merging two pieces of an output reads and writes
# Bytes moved for each score without FlashAttention: softmax, then dropout and its mask.
SCORE_FORWARD_BYTES, SCORE_BACKWARD_BYTES = 9, 11
# These lack the asynchronous matrix units that later kernels exploit, so FlashAttention-2 is their best.
FLASH2_IS_TUNED = ("ampere", "cdna2", "cdna3")


class Span(NamedTuple):
    """The attention layers that have the same heads and see equally far."""

    share: Values  # of the model's attention layers
    heads: Heads  # of the whole layer
    reach: Values = 0  # tokens that a query attends to at most; 0 for all
    is_sparse: bool = False  # those tokens may be any, so all are kept


def split_heads(heads: Heads, ranks: Values) -> Heads:
    """With more ranks than key/value heads, each rank holds a copy of one."""
    return Heads(heads.queries / ranks, np.ceil(heads.key_values / ranks), heads.qk_dim, heads.v_dim)


def ulysses_ranks(runs: Runs) -> Array:
    """The CP ranks that trade their part of the sequence for a part of the heads; 1 in a ring."""
    return np.where(runs.plan.cp_kind == ULYSSES, runs.plan.cp, 1)


def fused_attention(runs: Runs, heads: Heads, window: Values) -> Kernels:
    """In a ring a rank meets each document's keys in pieces, and zigzag order gives all the same work."""
    plan, length, traders = runs.plan, runs.workload.attended_tokens, ulysses_ranks(runs)
    heads, piece = split_heads(heads, plan.tp * traders), length * traders / plan.cp
    documents = plan.micro_batch * (runs.workload.seq_len / length)
    generation, shared = runs.software.attention_generation, runs.shared
    is_flash2 = (generation == "flash2") & ~np.isin(runs.device.gpu.architecture, FLASH2_IS_TUNED)
    slowdown = np.where(generation == "early", shared.early_attention_slowdown, 1.0)
    slowdown = np.where(is_flash2, shared.flash2_slowdown, slowdown)
    pieces = mean_visible_keys(length, length, window=window) / mean_visible_keys(piece, piece, window=window)

    def one_pass(backward: bool) -> KernelCost:
        piece_cost = kernels.attention(
            runs.device, documents, piece, piece, heads, window=window, backward=backward, flash2=is_flash2
        )
        total: KernelCost = piece_cost.slowed(slowdown) * pieces
        return total

    # Each further piece's output is merged into a running one, and its gradients added to running sums.
    outputs = runs.tokens * heads.queries * heads.v_dim
    merging = pointwise(runs, (pieces - 1) * MERGE_TENSORS * outputs, 2 * (pieces - 1))
    return Kernels(attention=one_pass(False), attention_backward=one_pass(True)) + merging


def unfused_attention(runs: Runs, heads: Heads) -> Kernels:
    """Batched GEMMs around a stored matrix of scores, masked parts included."""
    device, plan, keys, traders = runs.device, runs.plan, runs.workload.seq_len, ulysses_ranks(runs)
    queries, matrices = keys * traders / plan.cp, plan.micro_batch * heads.queries / (plan.tp * traders)
    products = kernels.gemm(device, queries, keys, heads.qk_dim, groups=matrices) + kernels.gemm(
        device, queries, heads.v_dim, keys, groups=matrices
    )
    scores = matrices * queries * keys
    return Kernels(
        attention=products + kernels.elementwise(device, scores * SCORE_FORWARD_BYTES, 2),
        attention_backward=2 * products + kernels.elementwise(device, scores * SCORE_BACKWARD_BYTES, 2),
    )


def ring_exchanges(runs: Runs, width: Values, calls: Values = 1) -> list[LayerCollective]:
    """So many elements of each token circle the ring in both passes, and their gradients going back."""
    size_bytes = runs.tokens * runs.plan.cp * width * HALF_BYTES
    group, share = runs.mesh.group("cp"), runs.shared.cp_hidden_share
    return [
        priced(runs, "cp", "all_gather", size_bytes, group).called(calls, calls, share),
        priced(runs, "cp", "reduce_scatter", size_bytes, group).called(0, calls, share),
    ]


def head_exchanges(runs: Runs, width: Values, tensors: int, calls: Values = 1) -> list[LayerCollective]:
    """An exposed all-to-all for each tensor in each pass, of `width` elements a token between them."""
    size_bytes = runs.tokens * width / tensors * HALF_BYTES
    exchange = priced(runs, "cp", "all_to_all", size_bytes, runs.mesh.group("cp"))
    return [exchange.called(calls * tensors, calls * tensors)]


def head_reordering(runs: Runs, width: Values, tensors: int) -> Kernels:
    """The copy that puts each of those tensors in the order of the ranks, or back."""
    return pointwise(runs, 2 * runs.tokens * width, tensors, passes=1.0)
