"""Keeping the copies of a model in step: ZeRO's gathers and reductions."""

from dataclasses import dataclass

import numpy as np

from rackcast.models.blocks.exchanges import contention, slowdown_in_job
from rackcast.models.columns import Array, Values, in_any_row, total
from rackcast.models.kernels import HALF_BYTES, TINY, KernelCost
from rackcast.models.network.routes import Group
from rackcast.models.parallel.mesh import place
from rackcast.models.parallel.plans import AUTO_BUCKET
from rackcast.models.parallel.runs import Runs
from rackcast.models.training import parameters
from rackcast.models.training.optimizer import optimizer_kernels
from rackcast.models.training.parameters import Held
from rackcast.models.training.prefetch import hidden_time_s
from rackcast.models.training.stages import critical_stages
from rackcast.models.training.state import state_bytes
from rackcast.models.transfers import sm_contention, transfer_time_s
from rackcast.models.units import MIB

# Megatron's default bucket, in parameters: the larger of these, the second for each rank.
BUCKET_PARAMETERS, BUCKET_PARAMETERS_PER_RANK = 40e6, 1e6


@dataclass(frozen=True)
class Sync:
    """One sweep over one group's weights, in `calls` equal buckets."""

    axis: str  # dp or expert_dp
    group: Group  # that shares one copy of the state
    calls: Array
    gather_bytes: Array  # in one call
    reduce_bytes: Array
    gather_s: Array  # all calls of an all-gather of weights
    reduce_s: Array  # all calls of an all-reduce or a reduce-scatter of gradients, and of HSDP's all-reduce
    replica_bytes: Array  # what HSDP all-reduces across the copies in one call; 0 without it


def overlaps(runs: Runs) -> Array:
    return runs.plan.dp_overlap & ((runs.plan.zero_stage != 1) | runs.software.overlaps_zero1)


def scatters(runs: Runs) -> Array:
    """Whether a rank is left with only its share of the summed gradients."""
    return (runs.plan.zero_stage > 1) | ((runs.plan.zero_stage == 1) & runs.software.scatters_zero1)


def synced_axes(held: Held) -> tuple[str, ...]:
    return ("dp", "expert_dp") if in_any_row(held.expert) else ("dp",)


def sync(runs: Runs, axis: str, held: Held, layers: Values) -> Sync:
    """Only trained weights are reduced. ZeRO-3 also gathers the frozen ones."""
    plan, links, sizes = runs.plan, runs.links, state_bytes(runs)
    shards, replicas = runs.mesh.sharding(axis)
    group = place(links.fabric, *shards)
    weights, trained = (
        (one.replicated if axis == "dp" else one.expert) for one in (held, held.trained(runs))
    )
    bucketed = np.ceil(trained / np.maximum(BUCKET_PARAMETERS, BUCKET_PARAMETERS_PER_RANK * group.ranks))
    usual = np.where(plan.zero_stage >= 2, layers, np.where(overlaps(runs), bucketed, 1))
    given = np.ceil(trained * sizes.sent_gradient / np.maximum(plan.bucket_mib * MIB, 1))
    calls = np.maximum(np.where(plan.bucket_mib == AUTO_BUCKET, usual, given), 1)
    frozen_bytes = (runs.workload.has_adapters & (plan.zero_stage == 3)) * weights * sizes.gathered_weight
    gather_bytes = (trained * HALF_BYTES + frozen_bytes) / calls
    reduce_bytes = trained * sizes.sent_gradient / calls
    reduce_s = transfer_time_s(links, "reduce_scatter", reduce_bytes, group)
    if not np.all(scatters(runs)):
        all_reduce_s = transfer_time_s(links, "all_reduce", reduce_bytes, group)
        reduce_s = np.where(scatters(runs), reduce_s, all_reduce_s)
    replica_bytes = (replicas.ranks > 1) * reduce_bytes / shards.ranks
    if in_any_row(replica_bytes):
        reduce_s = reduce_s + transfer_time_s(
            links, "all_reduce", replica_bytes, place(links.fabric, *replicas)
        )
    gather_s = (plan.zero_stage > 0) * transfer_time_s(links, "all_gather", gather_bytes, group)
    made = calls * slowdown_in_job(runs, axis, group)
    gather_s, reduce_s = made * (gather_bytes > 0) * gather_s, made * (reduce_bytes > 0) * reduce_s
    return Sync(axis, group, calls, gather_bytes, reduce_bytes, gather_s, reduce_s, replica_bytes)


def gathers_every_forward(runs: Runs) -> Array:
    """FSDP frees weights after each pass. A pipeline keeps them after a backward pass, for the next."""
    return (runs.plan.zero_stage == 3) & (runs.plan.pp == 1)


def gathers_every_backward(runs: Runs) -> Array:
    return gathers_every_forward(runs) | ((runs.plan.zero_stage == 3) & runs.software.reshards_in_pipeline)


def reduces_every_microbatch(runs: Runs) -> Array:
    """A pipeline adds up whole gradients, and reduces them after its last microbatch."""
    return (runs.plan.zero_stage >= 2) & (runs.plan.pp == 1) & runs.software.reduces_every_microbatch


def tied_embedding_bytes(runs: Runs) -> Array:
    """The first and the last stage add up their gradients of a shared embedding, if it is trained."""
    has_copy = runs.model.tied_embeddings | (runs.model.mtp_layers > 0)
    if not in_any_row(is_shared := has_copy & ~runs.workload.has_adapters):
        return np.asarray(0.0)
    is_shared = is_shared & ~runs.turns_back
    return is_shared * runs.model.embedding_parameters * state_bytes(runs).sent_gradient / runs.plan.tp


def tied_embedding_time_s(runs: Runs) -> Values:
    if not in_any_row(size_bytes := tied_embedding_bytes(runs)):
        return 0.0
    return (size_bytes > 0) * transfer_time_s(
        runs.links, "all_reduce", size_bytes, runs.mesh.neighbours("pp")
    )


@dataclass(frozen=True)
class Replication:
    """The costs of the stage with the most weights, which don't depend on the microbatch."""

    held: Held
    gather_s: Array  # one sweep
    reduce_s: Array
    routed_share: Values  # of a sweep's time, what the routed experts take
    calls: Array
    contention: Array
    tied_embedding_s: Values
    optimizer: KernelCost


def _replication(runs: Runs) -> Replication:
    stages = critical_stages(runs)
    on_stages = parameters.on_stages(runs, stages)
    at = np.argmax(on_stages.total, axis=0)[None]
    replicated, expert, adapters, layers = (
        np.take_along_axis(np.broadcast_to(values, stages.layers.shape), at, axis=0)[0]
        for values in (*vars(on_stages).values(), stages.layers)
    )
    held = Held(replicated, expert, adapters)
    syncs = [sync(runs, axis, held, layers) for axis in synced_axes(held)]
    return Replication(
        held,
        total(one.gather_s for one in syncs),
        total(one.reduce_s for one in syncs),
        sum(one.gather_s for one in syncs[1:]) / (total(one.gather_s for one in syncs) + TINY),
        syncs[0].calls + sum(one.calls * (expert > 0) for one in syncs[1:]),
        contention(
            syncs[0].group, sm_contention(runs.links, "reduce_scatter", syncs[0].reduce_bytes, syncs[0].group)
        ),
        tied_embedding_time_s(runs),
        optimizer_kernels(runs, held),
    )


def replication(runs: Runs) -> Replication:
    return runs.per_distinct(_replication)


def sweeps(runs: Runs) -> tuple[Array, Array, Array]:
    """How often a step gathers weights going forward, gathers them going back, and reduces gradients."""
    microbatches = runs.microbatches
    forward_gathers = np.where(gathers_every_forward(runs), microbatches, 1)
    reductions = np.where(reduces_every_microbatch(runs), microbatches, 1)
    return forward_gathers, gathers_every_backward(runs) * microbatches, reductions


def exposed_time_s(runs: Runs, costs: Replication, forward_pass_s: Array, backward_pass_s: Array) -> Array:
    """DP traffic that compute doesn't hide, and what the hidden part takes from compute."""
    plan = runs.plan
    forward_gathers, backward_gathers, reductions = sweeps(runs)
    # A bucket is ready only after the last microbatch has passed it. With virtual stages, the later
    # chunks are done a whole round of microbatches before the first.
    window = np.minimum(plan.pp, runs.microbatches) * (1 - 1 / plan.vpp) + 1 / plan.vpp
    forward_cover_s = forward_pass_s * np.maximum(forward_gathers, window)
    backward_cover_s = backward_pass_s * np.maximum(np.maximum(backward_gathers, reductions), window)
    # The first gather and the last reduction have nothing to hide behind.
    share = overlaps(runs) * runs.profile.dp_hidden_share * (1 - 1 / costs.calls)
    forward_s = forward_gathers * costs.gather_s
    backward_s = backward_gathers * costs.gather_s + reductions * costs.reduce_s
    hidden_s = total(
        hidden_time_s(runs, share * traffic_s, cover_s, costs.routed_share, gathers_every_forward(runs))
        for traffic_s, cover_s in ((forward_s, forward_cover_s), (backward_s, backward_cover_s))
    )
    return forward_s + backward_s - hidden_s * (1 - costs.contention) + costs.tied_embedding_s
