"""Moving a whole replica to other GPUs. It serves while its weights are copied, and pauses for its KV."""

from rackcast.models.parallel.paths import HOST
from rackcast.models.serving.engine.replica import Pool, Replica, take
from rackcast.models.serving.layout import gpus_of, move_in, move_out, pools_by_group, reset_rooms, still_fit
from rackcast.models.serving.tiers.context import Context
from rackcast.models.serving.tiers.layers import ranks_of
from rackcast.models.serving.tiers.links import Leg
from rackcast.models.serving.tiers.pressure import Pressure


def leased_bytes(replica: Replica, pools: list[Pool]) -> int:
    """The weights that are there already, on the rank that has least."""
    return min(
        sum(lease.size_bytes for lease in group.leases if lease.lender is pool and lease.gpu == gpu)
        for (group, gpu), pool in zip(ranks_of(replica), pools, strict=True)
    )


def weight_legs(replica: Replica, pools: list[Pool]) -> list[Leg]:
    weights = replica.weights
    resident_bytes = (weights.layers - weights.offloaded) * weights.layer_bytes
    away_bytes = weights.offloaded * weights.layer_bytes - leased_bytes(replica, pools)
    return [
        leg
        for gpu, pool in zip(replica.span, pools, strict=True)
        for leg in ((gpu, pool.gpu, resident_bytes), (HOST, pool.gpu, away_bytes))
    ]


def kv_bytes(replica: Replica) -> int:
    """On a rank of its fullest attention group."""
    return max(group.kv.held_bytes for group in replica.whole)


def can_migrate(context: Context, replica: Replica, pools: list[Pool]) -> bool:
    """Nothing of its KV may be elsewhere, and every request accepted on either side must still fit."""
    for group in replica.whole:
        if group.kv.remote_blocks or group.returning or any(request.computed for request in group.waiting):
            return False
        if any(lease.state != "active" for lease in group.leases):
            return False
    return still_fit(replica, pools, context.policy)


def migrate_replica(context: Context, pressure: Pressure, replica: Replica, pools: list[Pool]) -> None:
    reserved_bytes = replica.deployment.weight_bytes - leased_bytes(replica, pools)
    for pool in pools:
        context.rounds.settle(pool.gpu)
        pressure.clear(pool, reserved_bytes, keep=replica)
    if not take(pools, reserved_bytes):
        return
    replica.weights.moving = True
    context.in_flight[replica] = (pools, reserved_bytes)

    def switch() -> None:
        for pool in pools:
            context.rounds.settle(pool.gpu)
        context.rounds.wake(gpus_of(pools))
        del context.in_flight[replica]
        take(pools, -reserved_bytes)
        need_bytes = replica.deployment.weight_bytes + kv_bytes(replica) - leased_bytes(replica, pools)
        has_room = all(pool.is_on and pool.free_bytes >= need_bytes for pool in pools)
        if has_room and can_migrate(context, replica, pools):
            _switch(context, replica, pools)
        else:
            replica.weights.moving, replica.weights.moved_s = False, context.events.now_s

    # The last group is the last to end an iteration.
    context.links.copy(
        weight_legs(replica, pools),
        lambda: context.rounds.at_boundary(replica.whole[-1], switch),
        urgent=False,
    )


def _switch(context: Context, replica: Replica, pools: list[Pool]) -> None:
    weights, old_gpus, old_pools = replica.weights, replica.span, replica.span_pools
    for group in replica.whole:
        while group.leases:
            context.lending.close(group.leases[-1])
    take(old_pools, -weights.held_bytes)
    weights.offloaded = 0
    legs: list[Leg] = []
    for group, own in pools_by_group(replica, pools):
        take(own, weights.held_bytes + group.kv.held_bytes)
        context.in_flight[group], group.paused = (group.pools, group.kv.held_bytes), True
        legs += [(gpu, pool.gpu, group.kv.held_bytes) for gpu, pool in zip(group.gpus, own, strict=True)]
    move_out(context.rounds, replica)
    move_in(context.rounds, replica, pools)
    reset_rooms(old_pools + pools, context.policy)
    context.restream(replica)
    context.rounds.wake(old_gpus)

    def resume() -> None:
        for group in replica.whole:
            left, size_bytes = context.in_flight.pop(group)
            take(left, -size_bytes)
            group.paused = False
        weights.moving, weights.moved_s = False, context.events.now_s
        context.record(replica, "rehome", weights.held_bytes * len(pools), migration=True)
        context.rounds.wake(old_gpus)
        context.rounds.wake(replica.span)

    context.links.copy(legs, resume)
