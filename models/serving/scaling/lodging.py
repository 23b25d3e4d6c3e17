"""The GPUs that a replica starts on and leaves, and which GPUs are therefore paid for."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from rackcast.models.serving.engine.replica import Pool, Replica, take
from rackcast.models.serving.layout import gpus_of, load_weights, move_in, move_out, reset_rooms, still_fit
from rackcast.models.serving.placement import LEAST_KV_SHARE, groups
from rackcast.models.serving.tiers.context import Context
from rackcast.models.serving.tiers.pressure import Pressure


class Lodging:
    """A `Replica` here stands for all of its attention groups."""

    def __init__(self, context: Context, pressure: Pressure, pools: list[Pool]) -> None:
        self._context, self._pressure = context, pressure
        self._pools_on: dict[int, list[Pool]] = defaultdict(list)
        for pool in pools:
            self._pools_on[pool.gpu].append(pool)
        self._billed: set[int] = set()
        self.billed_gpus: dict[float, int] = {}  # from each time on

    def home_for(self, replica: Replica, load_on: Callable[[int], float]) -> list[Pool] | None:
        """GPUs that are on and have time and memory to spare, or else new ones, or else the least loaded.

        `load_on` gives a GPU's compute load with the newcomer.
        """
        deployment = replica.deployment
        if self._context.policy.layout == "dedicated":
            return replica.span_pools

        def crowding(pools: list[Pool]) -> tuple[bool, int, float]:
            load = max(max(load_on(pool.gpu), _memory_load(pool, replica)) for pool in pools)
            return load > 1 and any(pool.is_on for pool in pools), sum(not pool.is_on for pool in pools), load

        homes = (self._open_pools(replica, gpus) for gpus in groups(len(self._pools_on), deployment.gpus))
        able = (pools for pools in homes if len(pools) == deployment.gpus and self._has_room(replica, pools))
        return min(able, key=crowding, default=None)

    def _open_pools(self, replica: Replica, gpus: range) -> list[Pool]:
        """Under fixed shares, the largest that is vacant. Beside its like, a replica would add nothing."""
        rounds, is_shared, found = self._context.rounds, self._context.policy.shared_pool, []
        for gpu in gpus:
            rounds.catch_up(gpu)
            pools = [pool for pool in self._pools_on[gpu] if is_shared or not pool.replicas]
            if pools and all(one.deployment is not replica.deployment for one in rounds.residents[gpu]):
                found.append(max(pools, key=lambda pool: pool.capacity_bytes))
        return found

    def _has_room(self, replica: Replica, pools: list[Pool]) -> bool:
        policy = self._context.policy
        if policy.offload != "none" and not any(pool.replicas for pool in pools):
            return True  # it streams what doesn't fit
        room_bytes = min(
            pool.free_bytes + self._pressure.cold_bytes(pool) - LEAST_KV_SHARE * pool.capacity_bytes
            for pool in pools
        )
        return room_bytes >= replica.deployment.weight_bytes and still_fit(replica, pools, policy)

    def start(self, replica: Replica, pools: list[Pool]) -> None:
        """Its weights take their room at once, since they load during the start-up."""
        context = self._context
        for pool in pools:
            context.rounds.settle(pool.gpu)
            self._pressure.clear(pool, replica.deployment.weight_bytes, keep=replica)
        move_in(context.rounds, replica, pools)
        load_weights(replica, context.policy)
        self._switch(replica, is_on=True)

    def stop(self, replica: Replica) -> None:
        """It holds no request, and none of its memory is moving."""
        context, weights = self._context, replica.weights
        for group in replica.whole:
            while group.leases:
                context.lending.close(group.leases[-1])
            group.kv.remote_blocks = group.stream_bytes = 0
            for tier in group.cache.lower if group.cache else ():
                tier.trim(0)
        take(replica.span_pools, -weights.held_bytes)
        weights.offloaded = weights.layers
        move_out(context.rounds, replica)
        self._switch(replica, is_on=False)

    def _switch(self, replica: Replica, is_on: bool) -> None:
        for group in replica.whole:
            group.is_on = is_on
        reset_rooms(pools := replica.span_pools, self._context.policy)
        self._context.rounds.wake(gpus_of(pools))
        self.account(gpus_of(pools))

    def account(self, gpus: Iterable[int] | None = None) -> None:
        """A GPU that has no replica is off, and is billed until it has given back what it held for others."""
        for gpu in self._pools_on if gpus is None else gpus:
            pools, is_on = self._pools_on[gpu], bool(self._context.rounds.residents[gpu])
            for pool in pools:
                pool.is_on = is_on
                if not is_on:
                    self._pressure.vacate(pool)
            is_used = is_on or any(pool.free_bytes < pool.capacity_bytes for pool in pools)
            if is_used != (gpu in self._billed):
                self._billed ^= {gpu}
                self.billed_gpus[self._context.events.now_s] = len(self._billed)


def _memory_load(pool: Pool, newcomer: Replica) -> float:
    deployments = [one.deployment for one in (*pool.replicas, newcomer)]
    return sum(one.weight_bytes + one.kv_demand_bytes for one in deployments) / pool.capacity_bytes
