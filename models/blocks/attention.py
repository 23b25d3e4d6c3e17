"""Multi-head and grouped-query attention. Full, sliding-window and sparse layers count as their mean."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rackcast.models import kernels
from rackcast.models.blocks.attention_core import (
    Span,
    fused_attention,
    head_exchanges,
    head_reordering,
    ring_exchanges,
    split_heads,
    ulysses_ranks,
    unfused_attention,
)
from rackcast.models.blocks.base import (
    EAGER_ROTATION,
    NOTHING,
    Block,
    Kernels,
    ModelShape,
    Products,
    Projection,
    Saved,
    Weights,
    linear,
    pointwise,
    served_linear,
)
from rackcast.models.blocks.exchanges import LayerCollective, TensorParallel
from rackcast.models.columns import Array, Values, in_any_row, total
from rackcast.models.kernels import HALF_BYTES, Device, Heads, KernelCost, mean_visible_keys
from rackcast.models.parallel.runs import Runs
from rackcast.models.parallel.shard import ModelShard

# Bytes kept for each score without FlashAttention: the softmax's output, the dropout's, and its mask
# (Korthikanti et al., 2022).
SCORE_SAVED_BYTES = 5
ULYSSES_TENSORS = 4  # queries, keys and values go one way, and the output comes back
GATE_TENSORS = 3  # the gate and the output are read, and their product written


class Widths(NamedTuple):
    """Elements for one token, over all heads."""

    queries: Values
    key_values: Values  # together, as attention reads them
    context: Values  # the output, before its projection


def _given_or(given: Values, usual: Values) -> Values:
    return given + (given == 0) * usual


class Attention(Block):
    place = 1
    mixer_names: tuple[str, ...] = ("mha", "gqa")

    def sliding_heads(self, model: ModelShape) -> Heads:
        return Heads(model.heads, model.kv_heads, model.head_dim, _given_or(model.v_head_dim, model.head_dim))

    def full_heads(self, model: ModelShape) -> Heads:
        size = _given_or(model.global_head_dim, model.head_dim)
        queries = _given_or(model.global_heads, model.heads)
        return Heads(
            queries, _given_or(model.global_kv_heads, model.kv_heads), size, _given_or(model.v_head_dim, size)
        )

    def spans(self, model: ModelShape) -> list[Span]:
        full = self.full_heads(model)
        spans = [Span(1 - model.sliding_share - model.sparse_share, full)]
        if np.count_nonzero(model.sliding_share):
            spans.append(Span(model.sliding_share, self.sliding_heads(model), model.sliding_window))
        if np.count_nonzero(model.sparse_share):
            spans.append(Span(model.sparse_share, full, model.sparse_reach, is_sparse=True))
        return spans

    def widths(self, model: ModelShape, ranks: Values = 1) -> Widths:
        """On one of the ranks that split the heads."""
        local = [(span.share, split_heads(span.heads, ranks)) for span in self.spans(model)]
        return Widths(
            total(share * heads.queries * heads.qk_dim for share, heads in local),
            total(share * heads.key_values * (heads.qk_dim + heads.v_dim) for share, heads in local),
            total(share * heads.queries * heads.v_dim for share, heads in local),
        )

    def projected_widths(self, model: ModelShape, tp: Values = 1) -> Widths:
        """With the gate among the queries, and without what is a copy of keys or of another layer."""
        queries, key_values, context = self.widths(model, tp)
        if np.count_nonzero(model.keys_are_values):
            full = split_heads(self.full_heads(model), tp)
            copied = model.keys_are_values * (1 - model.sliding_share) * full.key_values * full.v_dim
            key_values = key_values - copied
        return Widths(queries + model.output_gate * context, key_values * model.own_kv_share, context)

    def weights(self, model: ModelShape, tp: Values = 1, expert_slices: Values = 1) -> list[Weights]:
        queries, key_values, context = self.projected_widths(model)
        slices = key_values / self.projected_widths(model, tp).key_values
        return [
            Weights("attention", model.hidden * (queries + context), tp),
            Weights("attention", model.hidden * key_values, slices),
        ]

    def projections(self, model: ModelShape) -> list[Projection]:
        matrices = []
        for index, (share, heads, _, is_sparse) in enumerate(self.spans(model)):
            context, has_values = (
                heads.queries * heads.v_dim,
                1 - model.keys_are_values * (not index or is_sparse),
            )
            queries = heads.queries * heads.qk_dim + model.output_gate * context
            own = share * model.own_kv_share
            matrices += [
                Projection("query", model.hidden, queries, share),
                Projection("key", model.hidden, heads.key_values * heads.qk_dim, own),
                Projection("value", model.hidden, heads.key_values * heads.v_dim, own * has_values),
                Projection("output", context, model.hidden, share),
            ]
        return matrices

    def context_multiplies(self, model: ModelShape, seq_len: Array) -> Values:
        return total(
            share
            * heads.queries
            * (heads.qk_dim + heads.v_dim)
            * mean_visible_keys(seq_len, seq_len, window=reach)
            for share, heads, reach, _ in self.spans(model)
        )

    def fused_span(self, runs: Runs, span: Span) -> Kernels:
        return fused_attention(runs, span.heads, span.reach)

    def _traded_width(self, runs: Runs) -> Values:
        """What Ulysses sends for a token. Key/value heads are repeated until each rank has one."""
        return sum(self.widths(runs.model, runs.plan.tp * runs.plan.cp)) * runs.plan.cp

    def core_kernels(self, runs: Runs) -> Kernels:
        spans, is_flash = self.spans(runs.model), runs.software.flash_attention
        core = total(self.fused_span(runs, span) * (is_flash * span.share) for span in spans)
        if not np.all(is_flash):
            core += total(unfused_attention(runs, span.heads) * (~is_flash * span.share) for span in spans)
        if in_any_row(trades := ulysses_ranks(runs) > 1):
            core += head_reordering(runs, self._traded_width(runs), ULYSSES_TENSORS) * trades
        return core

    def projection_depth(self, model: ModelShape) -> Values:
        """The width of what queries, keys and values are made from."""
        return model.hidden

    def kernels(self, runs: Runs) -> Kernels:
        model, tokens, own_share = runs.model, runs.tokens, runs.residual_tokens / runs.tokens
        queries, key_values, context = self.widths(model, runs.plan.tp)
        projected = sum(self.projected_widths(model, runs.plan.tp)[:2])
        block = linear(runs, tokens, self.projection_depth(model), projected, cast_shares=(own_share, 1.0))
        block += linear(runs, tokens, context, model.hidden, cast_shares=(1.0, own_share))
        rotated, gated = 2 * (queries + key_values / 2), model.output_gate * GATE_TENSORS * context
        return (
            block
            + pointwise(runs, tokens * (rotated + gated), 2 + model.output_gate, eager=EAGER_ROTATION)
            + self.core_kernels(runs)
        )

    def exchanges(self, runs: Runs, tp: TensorParallel) -> list[LayerCollective]:
        traffic, plan = tp.entering(1, projections=3) + tp.leaving(1), runs.plan
        trades = ulysses_ranks(runs) > 1
        if in_any_row(circles := (plan.cp > 1) & ~trades):
            traffic += ring_exchanges(runs, self.widths(runs.model, plan.tp).key_values, 1 * circles)
        if in_any_row(trades):
            traffic += head_exchanges(runs, self._traded_width(runs), ULYSSES_TENSORS, 1 * trades)
        return traffic

    def saved(self, runs: Runs) -> Saved:
        model, tokens, input_bytes = runs.model, runs.tokens, runs.workload.gemm_element_bytes
        traders = ulysses_ranks(runs)
        queries, key_values, context = (x * traders for x in self.widths(model, runs.plan.tp * traders))
        key_values = key_values * model.own_kv_share
        heads = total(span.share * span.heads.queries for span in self.spans(model))
        scores = tokens * runs.workload.seq_len * (heads / runs.plan.tp)
        # The output projection keeps its own input where that is cast, gated or traded back.
        is_copied = (input_bytes < HALF_BYTES) | model.output_gate | (traders > 1)
        copy_bytes = tokens * context * is_copied * input_bytes
        return Saved(
            product_bytes=tokens * (queries + key_values + context * (1 + model.output_gate)) * HALF_BYTES,
            cheap_bytes=copy_bytes,
            score_bytes=~runs.software.flash_attention * scores * SCORE_SAVED_BYTES,
            alternate_bytes=tokens * (queries + key_values / 2 + context) * HALF_BYTES,
            weight_input_bytes=copy_bytes,
        )

    def products(self, model: ModelShape) -> Products:
        """Keeping queries and values leaves the keys and the output projection to repeat."""
        _, key_values, context = self.widths(model)
        return replace(super().products(model), alternate=model.hidden * (key_values / 2 + context))

    def served_projections(self, device: Device, shard: ModelShard, tokens: Array) -> KernelCost:
        model, product = shard.model, served_linear(device, shard, "attention")
        queries, key_values, context = self.projected_widths(model, shard.tp)
        return product(tokens, queries + key_values, model.hidden) + product(tokens, model.hidden, context)

    def served_kernels(self, device: Device, shard: ModelShard, tokens: Array) -> KernelCost:
        model = shard.model
        queries, _, context = self.widths(model, shard.tp)
        cached = total(span.share * self.span_width(shard, span) for span in self.spans(model))
        moved = 2 * (queries + cached) + model.output_gate * GATE_TENSORS * context
        rotary_and_cache = kernels.elementwise(device, tokens * moved * HALF_BYTES, 2 + model.output_gate)
        return self.served_projections(device, shard, tokens) + rotary_and_cache

    def decoding_heads(self, shard: ModelShard, span: Span) -> Heads:
        return split_heads(span.heads, shard.tp)

    def span_width(self, shard: ModelShard, span: Span) -> float:
        """Elements that a rank keeps for a token in one of these layers."""
        heads = split_heads(span.heads, shard.tp)
        return float(heads.key_values * (heads.qk_dim + heads.v_dim))

    def prefill_element_bytes(self, device: Device, shard: ModelShard) -> float:
        """An fp8 cache is multiplied in fp8, where the GPU can."""
        return 1 if shard.kv_element_bytes == 1 and not np.isnan(device.gpu.dense_fp8_tflops) else HALF_BYTES

    def prefill_kernels(
        self, device: Device, shard: ModelShard, prompts: Array, tokens: Values
    ) -> KernelCost:
        size = self.prefill_element_bytes(device, shard)
        return total(
            kernels.attention(
                device, prompts, tokens, tokens, split_heads(heads, shard.tp), element_bytes=size
            )
            * (share * (not shard.outgrows(reach)))
            for share, heads, reach, _ in self.spans(shard.model)
        )

    def prompt_token_kernels(self, device: Device, shard: ModelShard, tokens: Array) -> KernelCost:
        cost, size = NOTHING, self.prefill_element_bytes(device, shard)
        for span in self.spans(shard.model):
            if shard.outgrows(reach := span.reach):
                heads = split_heads(span.heads, shard.tp)
                if span.is_sparse:
                    # Each query reads its own keys, as in decoding, so only its heads can fill a tile's rows.
                    heads = self.decoding_heads(shard, span)
                    heads = replace(heads, queries=kernels.padded_query_heads(heads))
                cost += span.share * kernels.attention(
                    device, 1, tokens, tokens + reach, heads, window=reach, element_bytes=size
                )
        return cost

    def decode_kernels(
        self, device: Device, shard: ModelShard, sequences: Array, context: Values
    ) -> KernelCost:
        def one_layer(span: Span) -> KernelCost:
            heads, read = (
                self.decoding_heads(shard, span),
                span.reach if shard.outgrows(span.reach) else context,
            )
            width = self.span_width(shard, span) / heads.key_values
            # The tokens that a request verifies read its cache together, as more query heads would.
            heads = replace(heads, queries=heads.queries * shard.verified_tokens)
            return kernels.decode_attention(
                device, sequences, read, heads, shard.kv_element_bytes, cached_width=width
            )

        return total(one_layer(span) * span.share for span in self.spans(shard.model))

    def _keeps_a_window(self, shard: ModelShard, span: Span) -> bool:
        return shard.outgrows(span.reach) and not span.is_sparse

    def cached_width(self, shard: ModelShard) -> float:
        spans = (span for span in self.spans(shard.model) if not self._keeps_a_window(shard, span))
        return (
            float(sum(span.share * self.span_width(shard, span) for span in spans)) * shard.model.own_kv_share
        )

    def state_bytes(self, shard: ModelShard) -> float:
        spans = (span for span in self.spans(shard.model) if self._keeps_a_window(shard, span))
        elements = sum(span.share * span.reach * self.span_width(shard, span) for span in spans)
        return float(elements * shard.model.own_kv_share * shard.kv_element_bytes)


BLOCK = Attention()
