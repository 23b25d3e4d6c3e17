"""The controller that promotes layers, demotes layers or moves a replica, when that clearly pays."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rackcast.models.serving.engine.replica import STAGING_BUFFERS, Pool, Replica
from rackcast.models.serving.placement import MOST_LOAD, groups
from rackcast.models.serving.tiers import replica_migration
from rackcast.models.serving.tiers.context import Context
from rackcast.models.serving.tiers.demand import MemoryDemand, together
from rackcast.models.serving.tiers.pressure import Pressure

# All assumed.
HORIZON_S = 30.0
BENEFIT_OVER_COST = 2.0
TICKS_IN_FAVOUR = 3
DWELL_S = 30.0
DEMOTE_OCCUPANCY, PROMOTE_OCCUPANCY = 0.9, 0.7
QUEUE_THAT_MATTERS = 0.5


class Proposal(NamedTuple):
    kind: str
    benefit_s: float  # request-seconds of stalls and queueing saved over the horizon, net of harm to others
    cost_s: float  # the transfer, and the pause for each running request
    act: Callable[[], object]


class Home(NamedTuple):
    """GPUs that a replica might move to."""

    pools: list[Pool]
    residents: list[MemoryDemand]
    compute_load: float
    room_bytes: float
    cold_bytes: int


class Migration:
    def __init__(
        self, context: Context, pressure: Pressure, replicas: list[Replica], pools: list[Pool]
    ) -> None:
        self._context = context
        self._pressure, self._mover = pressure, pressure.mover
        self._homes: dict[int, list[Home]] = {}  # by tp, for this tick
        self._pools = pools  # one for each GPU, where replicas can move at all
        self._demand = {replica: MemoryDemand(replica) for replica in replicas}
        self._streaks: dict[tuple[Replica, str], int] = {}

    def tick(self, elapsed_s: float) -> None:
        for demand in self._demand.values():
            demand.observe(elapsed_s)
        self._homes.clear()
        worthwhile = [
            (replica, proposal)
            for replica in self._demand
            if replica.is_on and not replica.weights.moving
            for proposal in self._proposals(replica)
            if proposal.benefit_s > BENEFIT_OVER_COST * proposal.cost_s
        ]
        keys = [(replica, proposal.kind) for replica, proposal in worthwhile]
        self._streaks = {key: self._streaks.get(key, 0) + 1 for key in keys}
        for replica, proposal in sorted(worthwhile, key=lambda pair: -round(pair[1].benefit_s, 6)):
            settled = self._context.events.now_s - replica.weights.moved_s >= DWELL_S
            gpus_free = not any(other.weights.moving for other in replica.neighbours)
            if settled and gpus_free and self._streaks[replica, proposal.kind] >= TICKS_IN_FAVOUR:
                proposal.act()
                near = _groups_near(replica)
                self._streaks = {key: n for key, n in self._streaks.items() if key[0] not in near}
                return  # the other proposals were priced without this move

    def _proposals(self, replica: Replica) -> Iterator[Proposal]:
        weights, is_first = replica.weights, replica is replica.whole[0]
        if self._context.policy.offload != "none" and not weights.asleep:
            if replica.blocked:
                yield from self._demotion(replica)
            elif is_first and weights.offloaded > weights.least_offloaded:
                yield from self._promotion(replica)
        may_move = is_first and self._context.policy.shared_pool and not weights.least_offloaded
        if may_move and self._is_crowded(replica):
            yield from self._best_home(replica)

    def _promotion(self, replica: Replica) -> Iterator[Proposal]:
        if any(group.blocked for group in replica.team):
            return
        weights, demand = replica.weights, self._of_whole(replica)
        room_bytes = min(self._room_bytes(pool) for pool in replica.span_pools)
        for offloaded in (weights.least_offloaded, *range(STAGING_BUFFERS + 1, weights.offloaded)):
            extra_bytes = weights.local_bytes(offloaded) - weights.held_bytes
            if offloaded >= weights.least_offloaded and extra_bytes <= room_bytes:
                share = 1 - offloaded / weights.offloaded
                # Streamed bytes cross HBM at both ends, even when the fetch is hidden.
                hbm_s = 2 * replica.stream_bytes / replica.deployment.costs.hbm_bytes_per_s
                lost_share = demand.stall_share + hbm_s * demand.iterations_per_s
                yield Proposal(
                    "promote",
                    HORIZON_S * share * lost_share * demand.running,
                    share * replica.stream_s + demand.running * replica.decode_s(),
                    lambda: self._mover.promote(replica, offloaded, "promote", migration=True),  # noqa: B023
                )
                return

    def _demotion(self, replica: Replica) -> Iterator[Proposal]:
        """Streaming beyond what can be hidden pays when the larger batch outweighs the slower iteration."""
        weights, demand, running = replica.weights, self._demand[replica], len(replica.running)
        if not running or max(_occupancy(pool) for pool in replica.pools) < DEMOTE_OCCUPANCY:
            return
        costs, context_tokens = replica.deployment.costs, replica.batch.context_tokens / running
        others = [self._of_whole(other) for other in replica.neighbours if other is not replica.whole[0]]
        others_s = sum(other.turn_s for other in others)
        round_s = max(replica.decode_s(), replica.stream_s) + others_s
        longest_s = (MOST_LOAD - demand.prefill_share) * replica.deployment.service.slo_tpot_s
        best, stream_s = (0.0, 0, 0.0), replica.stream_s
        fetches_s = self._mover.fetch_times_s(replica, weights.layers - 1 - weights.offloaded)
        for offloaded, fetch_s in enumerate(fetches_s, start=weights.offloaded + 1):
            stream_s += fetch_s
            if stream_s + others_s > longest_s:
                break
            freed_bytes = weights.held_bytes - weights.local_bytes(offloaded)
            admitted = min(int(running * freed_bytes / max(replica.kv.held_bytes, 1)), len(replica.waiting))
            batch = min(running + admitted, replica.deployment.max_sequences)
            if batch > running:
                slower = (max(costs.decode_s(batch, batch * context_tokens), stream_s) + others_s) / round_s
                saved = (demand.queue + demand.running) * (1 - slower * running / batch)
                harm = sum(other.running for other in others) * (slower - 1)
                best = max(
                    best, (round(HORIZON_S * (saved - harm), 6), offloaded, stream_s - replica.stream_s)
                )
        benefit_s, target, transfer_s = best
        yield Proposal(
            "demote",
            benefit_s,
            transfer_s + running * round_s,
            lambda: self._mover.demote(replica, target, "demote", migration=True),
        )

    def _of_whole(self, replica: Replica) -> MemoryDemand:
        return (
            together([self._demand[group] for group in replica.team])
            if replica.team
            else self._demand[replica]
        )

    def _is_crowded(self, replica: Replica) -> bool:
        if len(replica.neighbours) < 2 or (replica.weights.asleep and not replica.whole_load):
            return False
        here = [self._of_whole(other) for other in replica.neighbours]
        if sum([demand.queue for demand in here]) > QUEUE_THAT_MATTERS:
            return True
        return sum([demand.compute_load for demand in here if demand.active_share > 0.01]) > MOST_LOAD

    def _calm_homes(self, tp: int) -> list[Home]:
        if tp not in self._homes:
            self._homes[tp] = []
            for group in groups(len(self._pools), tp):
                pools = self._pools[group.start : group.stop]
                firsts = dict.fromkeys(one.whole[0] for pool in pools for one in pool.replicas)
                there = [self._of_whole(one) for one in firsts]
                is_busy = any(one.replica.weights.moving or one.queue > QUEUE_THAT_MATTERS for one in there)
                if not is_busy and all(pool.is_on for pool in pools):
                    room_bytes = min(map(self._room_bytes, pools))
                    cold_bytes = min(map(self._pressure.cold_bytes, pools))
                    load = sum(one.compute_load for one in there)
                    self._homes[tp].append(Home(pools, there, load, room_bytes, cold_bytes))
        return self._homes[tp]

    def _can_host(self, home: Home, replica: Replica) -> bool:
        """A replica that can't wake where it is may push out cold weights. Any other needs free room."""
        demand, paths, gpu = self._of_whole(replica), self._context.links.paths, home.pools[0].gpu
        if gpu == replica.gpus[0] or paths.tier(replica.gpus[0], gpu) not in paths.prices:
            return False
        if home.residents and home.compute_load + demand.compute_load > MOST_LOAD:
            return False
        need_bytes = replica.deployment.weight_bytes + demand.peak_kv_bytes / PROMOTE_OCCUPANCY
        if replica.weights.asleep:
            return home.room_bytes + home.cold_bytes >= need_bytes + replica.kv.block_bytes
        return home.room_bytes + replica_migration.leased_bytes(replica, home.pools) >= need_bytes

    def _best_home(self, replica: Replica) -> Iterator[Proposal]:
        """The GPUs that already hold most of its weights are the cheapest to move to."""
        if homes := [home for home in self._calm_homes(len(replica.span)) if self._can_host(home, replica)]:
            demand = self._of_whole(replica)
            here = [self._of_whole(other) for other in replica.neighbours if other is not replica]
            unmet_bytes = sum(max(map(Replica.unmet_bytes, other.whole)) for other in replica.neighbours)
            relieved = min((replica.weights.held_bytes + demand.peak_kv_bytes) / max(unmet_bytes, 1), 1.0)
            saved = demand.queue + relieved * sum(other.queue for other in here) + _delay(demand, here)
            moves = (
                self._move(replica, home.pools, saved - _delay(demand, home.residents)) for home in homes
            )
            yield max(moves, key=lambda move: round(move.benefit_s - move.cost_s, 6))

    def _move(self, replica: Replica, pools: list[Pool], saved: float) -> Proposal:
        context, paths = self._context, self._context.links.paths
        copy_s = max(
            paths.price(source, to).time_s(size)
            for source, to, size in replica_migration.weight_legs(replica, pools)
        )
        kv_s = paths.price(replica.gpus[0], pools[0].gpu).time_s(replica_migration.kv_bytes(replica))
        return Proposal(
            "rehome",
            HORIZON_S * saved * replica_migration.can_migrate(context, replica, pools),
            copy_s + (kv_s + replica.decode_s()) * sum(len(group.running) for group in replica.whole),
            lambda: replica_migration.migrate_replica(context, self._pressure, replica, pools),
        )

    def _room_bytes(self, pool: Pool) -> float:
        """What more weights may take while the recent peak of KV stays under the promotion threshold."""
        kv_bytes = sum(replica.kv.held_bytes for replica in pool.replicas)
        peak_bytes = sum(self._demand[replica].peak_kv_bytes for replica in pool.replicas)
        return pool.free_bytes + kv_bytes - peak_bytes / PROMOTE_OCCUPANCY


def _groups_near(replica: Replica) -> set[Replica]:
    return {group for other in replica.neighbours for group in other.whole}


def _occupancy(pool: Pool) -> float:
    kv_bytes = sum(replica.kv.held_bytes for replica in pool.replicas)
    return kv_bytes / max(kv_bytes + pool.free_bytes, 1)


def _delay(demand: MemoryDemand, others: list[MemoryDemand]) -> float:
    """Request-seconds a second that a replica and these others spend waiting for each other's turns."""
    tokens_per_s = demand.running * demand.iterations_per_s
    return sum(
        tokens_per_s * one.turn_s + one.running * one.iterations_per_s * demand.turn_s for one in others
    )
