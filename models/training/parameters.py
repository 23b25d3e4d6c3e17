"""How many weights one GPU holds, before ZeRO shards them."""

from dataclasses import dataclass

import numpy as np

from rackcast.models.blocks import layer_total, of_largest_kind, pattern
from rackcast.models.blocks.adapters import adapter_parameters
from rackcast.models.blocks.base import Block
from rackcast.models.blocks.ends import embedding_slices, head_slices
from rackcast.models.columns import Additive, Array, Values, in_any_row, total
from rackcast.models.parallel.runs import Runs, cached_on_runs
from rackcast.models.training.stages import Stages


@dataclass(frozen=True)
class Held(Additive):
    replicated: Values  # copied across the whole data-parallel group
    expert: Values  # copied only across the expert data-parallel group
    adapters: Values = 0.0  # LoRA's, besides those

    @property
    def total(self) -> Values:
        return self.replicated + self.expert

    def shard(self, runs: Runs) -> Array:
        """This GPU's share of what is sharded over both groups."""
        shards, expert_shards = _shards(runs)
        return self.replicated / shards + self.expert / expert_shards

    def trained(self, runs: Runs) -> "Held":
        """The weights that have gradients and optimizer state."""
        if not in_any_row(runs.workload.has_adapters):
            return self
        return Held(self.adapters, 0.0) + Held(self.replicated, self.expert) * ~runs.workload.has_adapters


@cached_on_runs
def _shards(runs: Runs) -> tuple[Array, Array]:
    if not in_any_row(runs.plan.dp_shard):
        return runs.dp * runs.plan.cp, np.asarray(runs.expert_dp)
    shards, expert_shards = (np.asarray(runs.mesh.sharding(axis)[0].ranks) for axis in ("dp", "expert_dp"))
    return shards, expert_shards


@cached_on_runs
def _block_weights(runs: Runs, block: Block) -> Held:
    weights = block.weights(runs.model, runs.plan.tp, runs.plan.ep * runs.plan.etp)
    held = [(one.part == "experts", one.parameters / one.slices) for one in weights]
    replicated, expert = (
        sum((count for is_expert, count in held if is_expert == side), 0.0) for side in (False, True)
    )
    return Held(replicated, expert, adapter_parameters(block, runs))


@cached_on_runs
def by_layer_kind(runs: Runs) -> dict[str, Held]:
    return {kind: layer_total(runs, kind, _block_weights) for kind in pattern(runs.model)}


@cached_on_runs
def largest_layer(runs: Runs) -> Array:
    return of_largest_kind(runs.model, {kind: held.total for kind, held in by_layer_kind(runs).items()})


@cached_on_runs
def embeddings(runs: Runs, stages: Stages) -> Array:
    """Tied embeddings are stored once only where the first stage is also the last."""
    model = runs.model
    has_own_head = stages.is_last & ~(stages.is_first & model.tied_embeddings)
    # Multi-token prediction looks tokens up on the last stage too.
    looks_up = stages.is_first | (stages.is_last & (model.mtp_layers > 0) & ~model.tied_embeddings)
    copies = looks_up / embedding_slices(runs) + has_own_head / head_slices(runs)
    positions = stages.is_first * (model.learned_positions * model.hidden)
    return copies * model.embedding_parameters + positions


@cached_on_runs
def on_stages(runs: Runs, stages: Stages) -> Held:
    layers = total(held * stages.counts[kind] for kind, held in by_layer_kind(runs).items())
    return layers + Held(embeddings(runs, stages), 0.0)
