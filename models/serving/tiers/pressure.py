"""What happens when memory runs short: reclaim what was lent, evict idle models, offload own layers."""

from collections.abc import Callable
from math import inf

from rackcast.models.serving.engine.decoding import Request
from rackcast.models.serving.engine.replica import STAGING_BUFFERS, Lease, Pool, Replica
from rackcast.models.serving.tiers import live_kv
from rackcast.models.serving.tiers.context import Context
from rackcast.models.serving.tiers.layers import LayerMover
from rackcast.models.serving.tiers.swapping import Swapping


class Pressure:
    """The scheduler's `Relief`. Under a policy without offloading it can only swap KV to the host."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._offloads = context.policy.offload != "none"
        self._spent: set[Replica] = set()  # found nothing of its own to offload since the last tick
        self.mover = LayerMover(context)
        self.swapping = Swapping(context)
        # Where there are pools: moves the KV of one computed prompt to the host, if the replica has any.
        self.stage_prompt: Callable[[Replica], bool] | None = None

    def make_room(self, replica: Replica, size_bytes: int) -> bool:
        if self._offloads:
            for pool in replica.pools:
                self._reclaim(pool, _short_bytes([pool], size_bytes))
            self._evict_neighbours(replica, size_bytes)
        if self.stage_prompt:
            for pool in replica.pools:
                for group in (group for one in pool.replicas if shares_memory(one) for group in one.whole):
                    while _short_bytes([pool], size_bytes) > 0 and self.stage_prompt(group):
                        pass
        if self._offloads and _short_bytes(replica.pools, size_bytes) > 0:
            self._offload_own(replica, size_bytes)
        return _short_bytes(replica.pools, size_bytes) <= 0

    def wake(self, replica: Replica) -> None:
        """Of attention groups, the one with the oldest request wakes them all."""
        weights = replica.weights
        if weights.moving or not replica.waiting or replica.waiting[0].index != _oldest(replica):
            return
        replica.blocked = True
        if any(_comes_first(other, replica) for pool in replica.span_pools for other in pool.replicas):
            return
        first_bytes = replica.kv.extra_bytes(replica.admission_blocks(replica.waiting[0]))
        weight_bytes = weights.local_bytes(weights.least_offloaded)
        needs = [(group, weight_bytes + first_bytes * (group is replica)) for group in replica.whole]
        replica.awaits_memory = sum([self.make_room(*need) for need in needs]) == len(needs)
        if all(pool.free_bytes >= size_bytes for group, size_bytes in needs for pool in group.pools):
            self.mover.promote(replica, weights.least_offloaded, "wake")
            replica.blocked = replica.awaits_memory = False
            self._context.rounds.wake(replica.gpus)

    def swap_out(self, replica: Replica, request: Request) -> bool:
        return self._context.policy.preemption == "swap" and self.swapping.swap_out(replica, request)

    def in_transit(self, request: Request) -> bool:
        return self.swapping.in_transit(request)

    def fetch(self, replica: Replica, request: Request) -> None:
        self.swapping.fetch(replica, request)

    def tick(self, replicas: list[Replica], first: bool = False) -> None:
        """Renew offers, give owners their headroom back, and lift weights from the host to peers."""
        self._spent.clear()
        lending = self._context.lending
        lending.update_offers()
        for pool in lending.pools:
            if pool.lent and pool.free_bytes < pool.headroom_bytes / 2:
                self._reclaim(pool, _short_bytes([pool], pool.headroom_bytes))
        for replica in sorted(replicas, key=lambda replica: replica.weights.asleep) if lending.pools else ():
            if replica.weights.moving or not replica.is_on:
                continue
            if replica.weights.offloaded and not (replica.weights.asleep and replica.whole_load):
                self.mover.refill(replica, at_once=first)
            if replica.kv.remote_blocks and not replica.blocked:
                remote_bytes = replica.kv.extra_bytes(replica.kv.remote_blocks)
                if all(pool.free_bytes >= 2 * remote_bytes for pool in replica.pools):
                    live_kv.bring_home(self._context, replica)

    def vacate(self, pool: Pool) -> None:
        """A GPU that stops gives back all that it holds for others."""
        pool.offer_bytes = 0
        self._reclaim(pool, pool.capacity_bytes)

    def cold_bytes(self, pool: Pool) -> int:
        """What `clear` could free at once: idle models' weights, whether its own or lent room for."""
        own_bytes = (
            sum([one.weights.held_bytes for one in pool.replicas if _is_idle(one)]) if self._offloads else 0
        )
        return own_bytes + sum([lease.size_bytes for lease in pool.lent if _is_cold(lease)])

    def clear(self, pool: Pool, size_bytes: int, keep: Replica) -> None:
        """Drop cold weights, other than `keep`'s, until this much is free. The host still has them."""
        for lease in [lease for lease in pool.lent if _is_cold(lease) and lease.borrower not in keep.whole]:
            if pool.free_bytes < size_bytes:
                self._context.lending.close(lease)
        for other in sorted(pool.replicas, key=lambda other: other.last_request) if self._offloads else ():
            if pool.free_bytes < size_bytes and _is_idle(other):
                self.mover.demote(other, other.weights.layers, "evict", to_peers=False)

    def _reclaim(self, pool: Pool, size_bytes: int) -> None:
        """Owners have priority. Sleeping models' weights go first, and KV, which has no other copy, last."""
        if size_bytes <= 0 or not pool.lent:
            return
        pool.offer_bytes = 0
        for lease in sorted(
            pool.lent, key=lambda one: (one.contents != "weights", not one.borrower.weights.asleep)
        ):
            if size_bytes > 0 and lease.state == "active":
                if lease.contents == "weights":
                    layer_bytes = lease.borrower.weights.layer_bytes
                    lease = self._context.lending.split(lease, -(-size_bytes // layer_bytes) * layer_bytes)
                size_bytes -= lease.size_bytes
                self._end_lease(lease)

    def _end_lease(self, lease: Lease) -> None:
        context, asked_s = self._context, self._context.events.now_s

        def closed() -> None:
            context.log.reclaim_delays_s.append(context.events.now_s - asked_s)
            context.record(lease.borrower, "reclaim", lease.size_bytes)

        def after_reads() -> None:
            context.lending.close(lease)
            context.restream(lease.borrower)
            closed()

        if lease.request:
            self.swapping.evacuate(lease, lease.request, closed)
        elif lease.contents == "live_kv":
            live_kv.bring_home(context, lease.borrower, closed)
        else:
            context.lending.drain(lease)
            context.rounds.at_boundary(lease.borrower, after_reads)

    def _evict_neighbours(self, replica: Replica, size_bytes: int) -> None:
        """Least recently used first."""
        for pool in replica.pools:
            if len(pool.replicas) > 1 and _short_bytes([pool], size_bytes) > 0:
                for other in sorted(pool.replicas, key=lambda other: (other.whole_load, other.last_request)):
                    if _short_bytes([pool], size_bytes) > 0 and _may_evict(other, replica):
                        self.mover.demote(other, other.weights.layers, "evict")

    def _offload_own(self, replica: Replica, size_bytes: int) -> None:
        weights = replica.weights
        if weights.moving or weights.asleep or replica in self._spent:
            return
        queue_bytes = replica.wanted_blocks() * replica.kv.block_bytes
        wanted_bytes = _short_bytes(replica.pools, max(size_bytes, queue_bytes))
        offloaded = min(weights.offloaded_to_free(wanted_bytes), self.mover.hidden_layers(replica))
        if offloaded > max(weights.offloaded, STAGING_BUFFERS):
            self.mover.demote(replica, offloaded, "offload")
            return
        live_kv.spill(self._context, replica, wanted_bytes)
        if not weights.moving:
            self._spent.add(replica)


def _short_bytes(pools: list[Pool], size_bytes: int) -> int:
    return size_bytes - min([pool.free_bytes + pool.incoming_bytes for pool in pools])


def shares_memory(replica: Replica) -> bool:
    return any(len(pool.replicas) > 1 for pool in replica.span_pools)


def is_held_back(replica: Replica) -> bool:
    """Among neighbours, a prefill replica runs at most one iteration's prompts ahead of the decode pool."""
    return replica.untaken_tokens > replica.token_budget and shares_memory(replica)


def _oldest(replica: Replica) -> float:
    """The first request that any of its groups would admit."""
    heads = [group.waiting[0].index for group in replica.whole if group.waiting and not is_held_back(group)]
    return min(heads, default=inf)


def _runs(replica: Replica) -> bool:
    return any(group.running for group in replica.whole)


def _comes_first(one: Replica, other: Replica) -> bool:
    """Whether `one` can do nothing until it gets memory, and has waited longer than `other`."""
    return any(group.blocked for group in one.whole) and not _runs(one) and _oldest(one) < _oldest(other)


def _is_cold(lease: Lease) -> bool:
    return lease.state == "active" and lease.contents == "weights" and lease.borrower.weights.asleep


def _holds_only_weights(replica: Replica) -> bool:
    if replica.weights.moving or replica.weights.asleep:
        return False
    return not any(group.kv.blocks or group.kv.remote_blocks for group in replica.whole)


def _is_idle(replica: Replica) -> bool:
    return not replica.whole_load and _holds_only_weights(replica)


def _may_evict(other: Replica, replica: Replica) -> bool:
    """Idle models may be evicted. So may a stuck one, for an older request: that rules out deadlock."""
    if other is replica or not _holds_only_weights(other):
        return False
    if not any(group.waiting for group in other.whole):
        return not other.whole_load
    return not _runs(replica) and _oldest(replica) < _oldest(other)
