"""Replicas and memory pools as they stand before the first request."""

from collections.abc import Mapping

from rackcast.models.serving.deployment import Deployment
from rackcast.models.serving.engine.decoding import DecodeBatch, DraftedBatch
from rackcast.models.serving.engine.own_memory import with_own_memory
from rackcast.models.serving.engine.replica import SLAB_BYTES, KvCache, Pool, Replica, ResidentWeights, take
from rackcast.models.serving.placement import LEAST_KV_SHARE, Placed
from rackcast.models.specs.serving import ServingPolicy


def lay_out(
    wholes: list[Placed],
    policy: ServingPolicy,
    gpus: int,
    usable: int,
    own_usable: Mapping[Deployment, int] | None = None,
) -> tuple[list[Replica], list[Pool]]:
    """`usable` is each GPU's room, unless `own_usable` has another for the pool that it belongs to."""
    placed = [(deployment, group) for deployment, span in wholes for group in _groups(deployment, span)]
    spans = [span for deployment, span in wholes for _ in range(deployment.groups)]
    pools: list[Pool] = []
    pools_of: list[list[Pool]] = [[] for _ in placed]
    residents: list[list[int]] = [[] for _ in range(gpus)]
    for index, (_, group) in enumerate(placed):
        for gpu in group:
            residents[gpu].append(index)
    for gpu, here in enumerate(residents):
        if policy.shared_pool or len(here) < 2:
            room_bytes = own_usable.get(placed[here[0]][0], usable) if own_usable and here else usable
            pools.append(Pool(gpu, room_bytes, room_bytes))
            for index in here:
                pools_of[index].append(pools[-1])
        else:
            for index, share_bytes in zip(
                here, _fixed_shares([placed[i][0] for i in here], usable), strict=True
            ):
                pools.append(Pool(gpu, share_bytes, share_bytes))
                pools_of[index].append(pools[-1])
    replicas = [_replica(at, *placed[at], spans[at], pools_of[at], policy) for at in range(len(placed))]
    for first in (one for one in replicas if one.deployment.groups > 1 and one.gpus[0] == one.span[0]):
        team = replicas[first.index : first.index + first.deployment.groups]
        for member in team:
            member.team = team
    # The busiest take their memory first, and those that then find none start asleep.
    for replica in sorted(replicas, key=lambda replica: -replica.deployment.compute_load):
        _load_weights(replica, policy)
    for replica in replicas:
        set_room(replica, policy)
    weights_move = policy.offload != "none" or policy.migration or policy.autoscale.max_replicas
    return replicas, pools if weights_move else with_own_memory(replicas, pools)


def set_room(replica: Replica, policy: ServingPolicy) -> None:
    replica.most_tokens = most_tokens(replica, replica.pools, policy)
    replica.most_blocks = replica.blocks_for(replica.most_tokens)


def most_tokens(replica: Replica, pools: list[Pool], policy: ServingPolicy, newcomer_bytes: int = 0) -> int:
    """The longest request that fits in these pools, once everything that may leave them has left."""
    weights = replica.weights
    room_bytes = min(pool.capacity_bytes for pool in pools)
    if policy.offload == "none":
        others = (sum(o.weights.held_bytes for o in pool.replicas if o is not replica) for pool in pools)
        room_bytes -= max(others) + newcomer_bytes
    slabs = (room_bytes - weights.local_bytes(weights.least_offloaded)) // SLAB_BYTES
    blocks = slabs * SLAB_BYTES // replica.kv.block_bytes - replica.deployment.state_blocks
    # Its drafts need slots, and its last step may be accepted past the answer's end.
    return max(blocks * replica.batch.block_tokens - 2 * replica.batch.drafts, 0)


def _groups(deployment: Deployment, span: range) -> list[range]:
    width = len(span) // deployment.groups
    return [span[first : first + width] for first in range(0, len(span), width)]


def _fixed_shares(deployments: list[Deployment], usable: int) -> list[int]:
    """Weights, and of the rest a share in proportion to forecast KV demand."""
    spare_bytes = usable - sum(one.weight_bytes for one in deployments)
    demands = [max(one.kv_demand_bytes, 1.0) for one in deployments]
    shares = [
        one.weight_bytes + int(spare_bytes * demand / sum(demands))
        for one, demand in zip(deployments, demands, strict=True)
    ]
    return [*shares[:-1], usable - sum(shares[:-1])]


def _replica(
    index: int, deployment: Deployment, gpus: range, span: range, pools: list[Pool], policy: ServingPolicy
) -> Replica:
    shard, size = deployment.service.shard, deployment.block_tokens
    weights = ResidentWeights(shard.model.layers, deployment.layer_bytes)
    drafts = shard.verified_tokens - 1
    batch = DraftedBatch(size, drafts, policy.draft.emitted_tokens) if drafts else DecodeBatch(size)
    kv, budget = KvCache(pools, deployment.block_bytes), deployment.token_budget * deployment.stages
    replica = Replica(index, deployment, gpus, pools, weights, kv, batch, span, budget)
    replica.is_plain = not (drafts or deployment.stages > 1 or deployment.groups > 1 or shard.adapter_slots)
    for pool in pools:
        pool.replicas.append(replica)
    return replica


def _load_weights(replica: Replica, policy: ServingPolicy) -> None:
    weights, capacity_bytes = replica.weights, min(pool.capacity_bytes for pool in replica.pools)
    if policy.offload != "none" and weights.held_bytes >= capacity_bytes:
        kv_bytes = min(replica.deployment.kv_demand_bytes, capacity_bytes / 4)
        over_bytes = weights.held_bytes + max(kv_bytes, LEAST_KV_SHARE * capacity_bytes) - capacity_bytes
        weights.offloaded = weights.least_offloaded = weights.offloaded_to_free(int(over_bytes))
    if not take(replica.pools, weights.held_bytes):
        weights.offloaded = weights.layers
    replica.stream_bytes = weights.streamed_layers * weights.layer_bytes
