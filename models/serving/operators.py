"""What one GPU of a replica holds: on its fullest stage, and for one attention group."""

from collections.abc import Callable, Iterator
from math import ceil

from rackcast.models import kernels
from rackcast.models.blocks import block_counts
from rackcast.models.blocks.base import NOTHING, Block, Projection
from rackcast.models.blocks.ends import SAMPLED_LOGIT_BYTES
from rackcast.models.columns import Array, total
from rackcast.models.kernels import HALF_BYTES, Device, KernelCost
from rackcast.models.parallel.shard import ModelShard
from rackcast.models.serving.drafts import draft_shard, end_parameters
from rackcast.models.units import GIB

RUNTIME_BYTES = GIB // 2  # assumed: the CUDA context and the libraries' buffers
# The matrices of a block that share an input also share these two kernels, as the others do theirs.
ADAPTER_LAUNCHES = 4


def _layer_bytes(shard: ModelShard) -> float:
    copies = shard.held_experts / max(shard.model.experts, 1)
    return float(
        sum(
            count
            * one.parameters
            / one.slices
            * shard.stored_bytes(one.part)
            * (copies if one.part == "experts" else 1)
            for block, count in block_counts(shard.model)
            for one in block.weights(shard.model, shard.group.tp, shard.tp)
        )
    )


def weight_bytes(shard: ModelShard) -> int:
    """With the draft's weights and the adapters' slots. The embedding and the head stay in 16 bits."""
    model = shard.model
    ends = model.end_parameters if shard.pp == 1 else model.embedding_parameters
    size_bytes = _layer_bytes(shard) * shard.stage_share + ends / shard.group.tp * HALF_BYTES
    if draft := draft_shard(shard):
        size_bytes += _layer_bytes(draft) + end_parameters(shard, draft) / draft.group.tp * HALF_BYTES
    return ceil(size_bytes + shard.adapter_slots * adapter_bytes(shard))


def _kept(shard: ModelShard, size: Callable[[Block, ModelShard], float]) -> float:
    own = sum(count * size(block, shard.group) for block, count in block_counts(shard.model))
    draft = draft_shard(shard)
    return own * shard.stage_share + (_kept(draft, size) if draft else 0)


def kv_token_bytes(shard: ModelShard) -> int:
    # Shares of layers leave rounding errors. A model with no cache still has its tokens counted in blocks.
    return max(round(_kept(shard, lambda block, own: block.cached_width(own)) * shard.kv_element_bytes), 1)


def request_state_bytes(shard: ModelShard) -> int:
    """What a request holds however long it is: recurrent states, and the windows that it outgrows."""
    return round(_kept(shard, lambda block, own: block.state_bytes(own)))


def window_token_bytes(shard: ModelShard) -> int:
    """A token's part of the windows that requests outgrow."""
    return kv_token_bytes(shard.for_context(0)) - kv_token_bytes(shard) if shard.outgrown_tokens else 0


def request_kv_bytes(shard: ModelShard, tokens: int) -> int:
    return tokens * kv_token_bytes(shard) + request_state_bytes(shard)


def reserve_bytes(shard: ModelShard, token_budget: int, max_sequences: int, batches: int = 1) -> int:
    """Activations of the largest iteration: the residual stream and the widest block, or the logits."""
    model, group = shard.model, shard.group
    # An even share of all groups' routed tokens is as many as one group's would be on its own GPUs.
    width = 4 * model.hidden + max(block.inner_width(group) for block, _ in block_counts(model))
    sampled = min(max_sequences * shard.verified_tokens, token_budget)
    logits_bytes = sampled * model.vocab * SAMPLED_LOGIT_BYTES / group.tp
    # Until each batch in flight has run, a prompt keeps the tokens that then fall out of its windows.
    sliding_bytes = batches * token_budget * window_token_bytes(shard)
    return RUNTIME_BYTES + sliding_bytes + ceil(max(token_budget * width * HALF_BYTES, logits_bytes))


def over_layers(shard: ModelShard, cost: Callable[[Block], KernelCost]) -> KernelCost:
    return total(cost(block) * count for block, count in block_counts(shard.model))


def _adapted(shard: ModelShard, block: Block) -> Iterator[Projection]:
    return (one for one in block.projections(shard.model) if min(one.inputs, one.outputs) > 0)


def adapter_bytes(shard: ModelShard) -> int:
    """One adapter on every linear layer."""
    widths = sum(
        count * one.copies * (one.inputs + one.outputs)
        for block, count in block_counts(shard.model)
        for one in _adapted(shard, block)
    )
    return ceil(widths * shard.adapter_rank * HALF_BYTES / shard.group.tp * shard.stage_share)


def adapter_kernels(device: Device, shard: ModelShard, tokens: Array) -> KernelCost:
    """Each matrix's input is read again, and its output added to. Reading the adapters is priced apart."""

    def in_block(block: Block) -> KernelCost:
        width = sum(
            one.copies * one.visits * (one.inputs + 2 * one.outputs) for one in _adapted(shard, block)
        )
        moved_bytes = tokens * width * HALF_BYTES / shard.group.tp
        return kernels.elementwise(device, moved_bytes, ADAPTER_LAUNCHES) if width else NOTHING

    return over_layers(shard, in_block)
