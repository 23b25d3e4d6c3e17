"""How many weights one GPU holds, before ZeRO shards them."""

from dataclasses import dataclass

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.training.runs import Runs
from rackcast.models.training.stages import Stages


@dataclass(frozen=True)
class Held:
    replicated: Array  # copied across the whole data-parallel group
    expert: Array  # copied only across the expert data-parallel group

    @property
    def total(self) -> Array:
        return self.replicated + self.expert

    def shard(self, runs: Runs) -> Array:
        """This GPU's share of what is sharded over both groups."""
        return self.replicated / (runs.dp * runs.plan.cp) + self.expert / runs.expert_dp


def local_key_value_width(runs: Runs) -> Array:
    """With more TP ranks than key/value heads, each rank holds a copy of one head."""
    model = runs.model
    return model.key_value_width / np.minimum(
        runs.plan.tp, np.where(model.is_mla, model.heads, model.kv_heads)
    )


def _attention(runs: Runs) -> Array:
    model, tp = runs.model, runs.plan.tp
    copied_heads = local_key_value_width(runs) - model.key_value_width / tp
    split = (model.qkv_up_parameters + model.hidden * model.context_width) / tp
    return split + model.hidden * (model.latent_width + copied_heads)


def dense_layer(runs: Runs) -> Held:
    return Held(_attention(runs) + runs.model.dense_mlp_parameters / runs.plan.tp, 0.0)


def moe_layer(runs: Runs) -> Held:
    model, plan = runs.model, runs.plan
    replicated = _attention(runs) + model.shared_expert_parameters / plan.tp + model.hidden * model.experts
    return Held(replicated, model.experts * model.expert_parameters / (plan.ep * plan.etp))


def largest_layer(runs: Runs) -> Array:
    return np.where(runs.model.moe_layers > 0, moe_layer(runs).total, dense_layer(runs).total)


def embedding_slices(runs: Runs) -> Array:
    return np.where(runs.software.splits_embedding, runs.plan.tp, 1)


def head_slices(runs: Runs) -> Array:
    return np.where(runs.software.always_splits_head | runs.plan.sequence_parallel, runs.plan.tp, 1)


def embeddings(runs: Runs, stages: Stages) -> Array:
    """Tied embeddings are stored once only where the first stage is also the last."""
    model = runs.model
    has_own_head = stages.is_last & ~(stages.is_first & model.tied_embeddings)
    copies = stages.is_first / embedding_slices(runs) + has_own_head / head_slices(runs)
    positions = stages.is_first * (model.learned_positions * model.hidden)
    return copies * model.embedding_parameters + positions


def on_stages(runs: Runs, stages: Stages) -> Held:
    moe = moe_layer(runs)
    layers = stages.dense_layers * dense_layer(runs).replicated + stages.moe_layers * moe.replicated
    return Held(layers + embeddings(runs, stages), stages.moe_layers * moe.expert)
