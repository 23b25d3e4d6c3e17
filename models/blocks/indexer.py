"""The indexer of sparse attention: narrow heads that score every earlier token, and keep the best."""

from dataclasses import replace

import numpy as np

from rackcast.models import kernels
from rackcast.models.blocks.attention_core import ring_exchanges
from rackcast.models.blocks.base import Kernels, ModelShape, Saved, pointwise
from rackcast.models.blocks.exchanges import LayerCollective, TensorParallel
from rackcast.models.blocks.latent_attention import query_depth
from rackcast.models.blocks.matrices import Matrix, MatrixBlock
from rackcast.models.columns import Array, Values, in_any_row
from rackcast.models.kernels import HALF_BYTES, Device, Heads, KernelCost, mean_visible_keys
from rackcast.models.parallel.runs import Runs
from rackcast.models.parallel.shard import ModelShard

SCORE_BYTES = 8  # summed over the heads, a score is written in fp32 and read again for the top-k
INDEX_BYTES = 4
POINTWISE_LAUNCHES = 3  # the keys' norm, and rotary on queries and keys


def _heads(model: ModelShape) -> Heads:
    """They share one key, and have no values."""
    return Heads(model.index_heads, 1, model.index_head_dim, 0)


def _keys_per_token(model: ModelShape) -> Values:
    """In the mean attention layer."""
    return model.index_share / model.sparse_compression


def _width(model: ModelShape) -> Values:
    return (model.index_heads + 1) * model.index_head_dim


class Indexer(MatrixBlock):
    """Every TP rank holds all of it."""

    place, served_all_reduces = 3, 0

    def is_in(self, model: ModelShape) -> Values:
        return model.index_top_k > 0

    def matrices(self, model: ModelShape) -> list[Matrix]:
        share, size = model.index_share, model.index_head_dim
        # DeepSeek-V4 pools a key from two overlapping stretches, each with its pooling weights.
        keys = np.where(model.attention == "compressed", 4 * size, size)
        return [
            Matrix(query_depth(model), model.index_heads * size, copies=share),
            Matrix(model.hidden, keys, copies=share),
            Matrix(model.hidden, model.index_heads, copies=share * (model.q_lora_rank > 0)),
        ]

    def context_multiplies(self, model: ModelShape, seq_len: Array) -> Values:
        return _keys_per_token(model) * model.index_heads * model.index_head_dim * seq_len / 2

    def kernels(self, runs: Runs) -> Kernels:
        """It scores all keys, and learns to match attention on those that it picked."""
        model, device, length = runs.model, runs.device, runs.workload.attended_tokens
        documents, reach = runs.residual_tokens / length, model.sparse_reach
        scoring = kernels.attention(device, documents, length, length, _heads(model))
        picking = kernels.elementwise(
            device, runs.residual_tokens * mean_visible_keys(length, length) * SCORE_BYTES
        )
        learning = kernels.attention(
            device, documents, length, length, _heads(model), window=reach, backward=True
        )
        core = Kernels(attention=scoring + picking, attention_backward=learning) * _keys_per_token(model)
        rotary = pointwise(runs, 2 * runs.residual_tokens * _width(model), POINTWISE_LAUNCHES)
        return self.matrix_kernels(runs) + rotary * model.index_share + core

    def exchanges(self, runs: Runs, tp: TensorParallel) -> list[LayerCollective]:
        width = runs.model.index_head_dim * _keys_per_token(runs.model)
        return ring_exchanges(runs, width) if in_any_row(runs.plan.cp > 1) else []

    def saved(self, runs: Runs) -> Saved:
        model = runs.model
        picked = np.minimum(model.index_top_k, runs.workload.attended_tokens / model.sparse_compression)
        size_bytes = runs.residual_tokens * _width(model) * HALF_BYTES + runs.tokens * picked * INDEX_BYTES
        return Saved(size_bytes, alternate_bytes=size_bytes) * model.index_share

    def served_kernels(self, device: Device, shard: ModelShard, tokens: Array) -> KernelCost:
        rotary = kernels.elementwise(
            device, 2 * tokens * _width(shard.model) * HALF_BYTES, POINTWISE_LAUNCHES
        )
        return self.served_matrices(device, shard, tokens) + rotary * shard.model.index_share

    def prefill_kernels(
        self, device: Device, shard: ModelShard, prompts: Array, tokens: Values
    ) -> KernelCost:
        scoring = kernels.attention(device, prompts, tokens, tokens, _heads(shard.model))
        picking = kernels.elementwise(device, prompts * tokens * tokens / 2 * SCORE_BYTES)
        return (scoring + picking) * _keys_per_token(shard.model)

    def decode_kernels(
        self, device: Device, shard: ModelShard, sequences: Array, context: Values
    ) -> KernelCost:
        heads = replace(_heads(shard.model), queries=shard.model.index_heads * shard.verified_tokens)
        scoring = kernels.decode_attention(device, sequences, context, heads, shard.kv_element_bytes)
        picking = kernels.elementwise(device, sequences * shard.verified_tokens * context * SCORE_BYTES)
        return (scoring + picking) * _keys_per_token(shard.model)

    def cached_width(self, shard: ModelShard) -> float:
        return float(shard.model.index_head_dim * _keys_per_token(shard.model))


BLOCK = Indexer()
