"""Replicas and memory pools as they stand before the first request."""

from collections.abc import Mapping, Sequence

from rackcast.models.serving.deployment import Deployment
from rackcast.models.serving.engine.decoding import DecodeBatch, DraftedBatch
from rackcast.models.serving.engine.own_memory import with_own_memory
from rackcast.models.serving.engine.replica import SLAB_BYTES, KvCache, Pool, Replica, ResidentWeights, take
from rackcast.models.serving.engine.rounds import Rounds
from rackcast.models.serving.placement import LEAST_KV_SHARE, Placed
from rackcast.models.specs.serving import ServingPolicy


def lay_out(
    wholes: list[Placed],
    policy: ServingPolicy,
    gpus: int,
    usable: int,
    own_usable: Mapping[Deployment, int] | None = None,
    spares: Sequence[Deployment] = (),
) -> tuple[list[Replica], list[Pool]]:
    """`usable` is each GPU's room, unless `own_usable` has another for the pool that it belongs to."""
    placed = [(deployment, group) for deployment, span in wholes for group in _groups(deployment, span)]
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
    replicas: list[Replica] = []
    for deployment, span in wholes:
        own = pools_of[len(replicas) : len(replicas) + deployment.groups]
        replicas += _whole(len(replicas), deployment, span, own, policy)
    for replica in replicas:
        for pool in replica.pools:
            pool.replicas.append(replica)
    firsts = [one for one in replicas if one is one.whole[0]]
    # The busiest take their memory first, and those that then find none start asleep.
    for replica in sorted(firsts, key=lambda replica: -replica.deployment.compute_load):
        load_weights(replica, policy)
    for replica in replicas:
        set_room(replica, policy)
    likes = {one.deployment: one for one in firsts}
    for deployment in spares:
        replicas += _spare(len(replicas), likes[deployment], policy)
    weights_move = policy.offload != "none" or policy.migration or policy.autoscale.max_replicas
    return replicas, pools if weights_move else with_own_memory(replicas, pools)


def pools_by_group(replica: Replica, pools: list[Pool]) -> list[tuple[Replica, list[Pool]]]:
    """Deal the pools of a whole replica's GPUs to its attention groups."""
    width = len(replica.gpus)
    return [(group, pools[at * width : (at + 1) * width]) for at, group in enumerate(replica.whole)]


def move_out(rounds: Rounds, replica: Replica) -> None:
    """Take a whole replica off its GPUs. The caller frees its memory."""
    rounds.unseat(replica.whole[0])
    for group in replica.whole:
        if group.cache:
            group.cache.idle.trim(0)
        for pool in group.pools:
            pool.replicas.remove(group)


def move_in(rounds: Rounds, replica: Replica, pools: list[Pool]) -> None:
    for group, own in pools_by_group(replica, pools):
        group.pools = group.kv.pools = own
        group.gpus, group.span = gpus_of(own), gpus_of(pools)
        for pool in own:
            pool.replicas.append(group)
    rounds.seat(replica.whole[0])


def gpus_of(pools: list[Pool]) -> range:
    return range(pools[0].gpu, pools[-1].gpu + 1)


def still_fit(replica: Replica, pools: list[Pool], policy: ServingPolicy) -> bool:
    """Whether every request accepted on either side would, with the whole replica in these pools."""
    weight_bytes = replica.deployment.weight_bytes
    return all(
        group.longest_tokens <= most_tokens(group, own, policy)
        for group, own in pools_by_group(replica, pools)
    ) and all(
        other.longest_tokens <= most_tokens(other, other.pools, policy, weight_bytes)
        for pool in pools
        for other in pool.replicas
    )


def reset_rooms(pools: list[Pool], policy: ServingPolicy) -> None:
    for replica in (replica for pool in pools for replica in pool.replicas):
        set_room(replica, policy)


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


def _whole(
    index: int, deployment: Deployment, span: range, pools: list[list[Pool]], policy: ServingPolicy
) -> list[Replica]:
    """A replica's attention groups, from the pools of each."""
    team = [_replica(index + at, deployment, gpus_of(own), span, own, policy) for at, own in enumerate(pools)]
    for group in team if len(team) > 1 else ():
        group.team, group.weights = team, team[0].weights
    return team


def _spare(index: int, like: Replica, policy: ServingPolicy) -> list[Replica]:
    """It is off, as if it had last run where `like` does."""
    team = _whole(index, like.deployment, like.span, [group.pools for group in like.whole], policy)
    for group in team:
        group.is_on, group.weights.offloaded = False, group.weights.layers
        group.most_tokens, group.most_blocks = like.most_tokens, like.most_blocks
    return team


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
    return replica


def load_weights(replica: Replica, policy: ServingPolicy) -> None:
    """Of the whole replica."""
    weights, pools = replica.weights, replica.span_pools
    weights.offloaded = weights.least_offloaded = 0
    capacity_bytes = min(pool.capacity_bytes for pool in pools)
    if policy.offload != "none" and weights.held_bytes >= capacity_bytes:
        kv_bytes = min(replica.deployment.kv_demand_bytes, capacity_bytes / 4)
        over_bytes = weights.held_bytes + max(kv_bytes, LEAST_KV_SHARE * capacity_bytes) - capacity_bytes
        weights.offloaded = weights.least_offloaded = weights.offloaded_to_free(int(over_bytes))
    if not take(pools, weights.held_bytes):
        weights.offloaded = weights.layers
    for group in replica.whole:
        group.stream_bytes = weights.streamed_layers * weights.layer_bytes
