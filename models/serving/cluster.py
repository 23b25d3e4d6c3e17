"""The event loop of a serving cluster."""

from heapq import heappop
from math import inf
from typing import TYPE_CHECKING

from rackcast.models.parallel.paths import Paths
from rackcast.models.serving.compiled import choice
from rackcast.models.serving.engine.caching import CachingScheduler, evict_overwritten
from rackcast.models.serving.engine.disaggregation import PoolScheduler
from rackcast.models.serving.engine.events import IDLE_TICKS, STUCK_TICKS, TICK, TICK_S, Events, no_progress
from rackcast.models.serving.engine.log import Log
from rackcast.models.serving.engine.prefix_cache import PrefixCache
from rackcast.models.serving.engine.replica import Pool, Replica
from rackcast.models.serving.engine.rounds import Rounds
from rackcast.models.serving.engine.scheduler import Scheduler
from rackcast.models.serving.engine.time_slices import TimeSlices
from rackcast.models.serving.memory_usage import MemoryUsage
from rackcast.models.serving.requests import Requests
from rackcast.models.serving.routing import Router
from rackcast.models.serving.scaling.autoscaler import Autoscaler
from rackcast.models.serving.scaling.lodging import Lodging
from rackcast.models.serving.tiers.context import Context
from rackcast.models.serving.tiers.lending import Lending
from rackcast.models.serving.tiers.links import Links
from rackcast.models.serving.tiers.migration import Migration
from rackcast.models.serving.tiers.pressure import Pressure
from rackcast.models.specs.serving import ServingPolicy, ServingWorkload
from rackcast.models.units import GIB

if TYPE_CHECKING:
    from rackcast.models.serving.compiled.fleet import CompiledFleet

# Where replicas share nothing, a tick only samples their memory, and a long run needs no more samples.
MOST_SAMPLES = 500


class ServingCluster:
    def __init__(
        self,
        replicas: list[Replica],
        pools: list[Pool],
        paths: Paths,
        policy: ServingPolicy,
        requests: Requests,
        clients: int | None,
        jump: bool = True,
        workload: ServingWorkload | None = None,
        seed: int = 0,
    ) -> None:
        """Without `jump`, every iteration is an event of its own. The results are the same."""
        self.replicas, self.pools = replicas, pools
        self.gpus = pools[-1].gpu + 1
        workload = workload or ServingWorkload()
        _equip(replicas, policy, workload, requests)
        events, log = Events(), Log(len(requests))
        may_move = bool(policy.migration or policy.autoscale.max_replicas)
        rounds = Rounds(events, log, replicas, self.gpus, jump, may_move)
        links = Links(events, rounds, paths, replicas)
        lending = Lending(pools if policy.offload == "peer" else [], rounds, links)
        self.context = context = Context(policy, events, log, rounds, links, lending)
        self.pressure = Pressure(context)
        self.router = Router(context, replicas, requests, clients, seed)
        self.usage = MemoryUsage(context, replicas, pools)
        self._migration = Migration(context, self.pressure, replicas, pools) if policy.migration else None
        rounds.scheduler = self._scheduler(requests)
        rounds.on_finish = self.router.finished
        rounds.slices = TimeSlices() if policy.time_sliced else None
        for replica in replicas:
            if replica.is_on and replica is replica.whole[0]:
                rounds.seat(replica)
        self.autoscaler = None
        if policy.autoscale.max_replicas:
            lodging = Lodging(context, self.pressure, pools)
            self.autoscaler = Autoscaler(context, lodging, self.router, requests, workload)
        for tenant, earlier in enumerate(requests.earlier):
            self.router.prefill_pools.get(tenant, self.router.pools[tenant]).warm(earlier)
        self._has_caches = any(replica.cache for replica in replicas)
        self._only_samples = (
            policy.layout == "dedicated" and policy.offload == "none" and not policy.migration
        )
        self._span_s, self.most_samples = requests.span_s, MOST_SAMPLES
        self._ticked_s, self._has_begun = 0.0, False
        self._quiet_ticks = self._logged = 0
        self._requests, self._clients = requests, clients
        self.may_compile = jump and choice.is_covered(replicas, policy, requests, paths)
        self.compiled: CompiledFleet | None = None

    def _scheduler(self, requests: Requests) -> Scheduler:
        """The simplest that will do, since it runs in every iteration."""
        context = self.context
        if any(replica.hands_on or replica.role == "decode" for replica in self.replicas):
            return PoolScheduler(context, self.pressure, requests, self.router)
        if requests.segments is not None or requests.hit_rate:
            return CachingScheduler(context, self.pressure, requests)
        return Scheduler(context.events, context.log, self.pressure, context.rounds.wake)

    def run(self, until_s: float = inf) -> None:
        """To the last request's end, or to `until_s`, from where another call goes on."""
        events, rounds, router = self.context.events, self.context.rounds, self.router
        if not self._has_begun:
            self._has_begun = True
            self.pressure.tick(self.replicas, first=True)
            self.usage.take()
            events.at(self._tick_s, TICK, self.tick)
            if self.may_compile and choice.pays(self.replicas, self._requests):
                self.compiled = self._compile()
        if self.compiled:
            router.open_requests = self.compiled.run(until_s)
        queue, woken = events.queue, rounds.woken
        while router.open_requests:
            if events.now_s >= until_s:
                return
            events.now_s, _, events.serial, action = heappop(queue)
            action()
            if woken:
                rounds.start_woken()
        self.context.links.refresh()
        self.usage.take()

    def _compile(self) -> "CompiledFleet":
        from rackcast.models.serving.compiled.fleet import CompiledFleet  # Numba is slow to import

        fleet = self.context, self.usage, self.replicas, self._requests
        return CompiledFleet(*fleet, self._clients or 0, self._tick_s, self.most_samples)

    def tick(self) -> None:
        context, now_s = self.context, self.context.events.now_s
        update = context.rounds.catch_up if context.policy.offload == "none" else context.rounds.settle
        for gpu in range(self.gpus):
            update(gpu)
        if self._has_caches:  # weights and loans may have taken their memory
            evict_overwritten(self.pools)
        if context.policy.offload != "none":
            self.pressure.tick(self.replicas)
            if context.links.in_use:
                context.links.refresh()
        if self.autoscaler:
            self.autoscaler.tick()
        if self._migration:
            self._migration.tick(now_s - self._ticked_s)
        for replica in self.replicas:
            if replica.load and not replica.iterating:
                context.rounds.wake(replica.gpus)
        self.usage.take()
        self._ticked_s = now_s
        context.events.at(self._next_tick_s(), TICK, self.tick)

    @property
    def _tick_s(self) -> float:
        return max(TICK_S, self._only_samples * max(self._span_s, self._ticked_s) // self.most_samples)

    def _next_tick_s(self) -> float:
        logged = len(self.context.log.stretch_values)
        working = logged > self._logged or any(one.iterating or one.weights.moving for one in self.replicas)
        self._logged, self._quiet_ticks = logged, 0 if working else self._quiet_ticks + 1
        if self._quiet_ticks >= IDLE_TICKS and not any(replica.load for replica in self.replicas):
            self._quiet_ticks = IDLE_TICKS
            return max(
                self._ticked_s + self._tick_s, self.router.next_arrival_s // self._tick_s * self._tick_s
            )
        if self._quiet_ticks > STUCK_TICKS:
            raise no_progress(self._ticked_s)
        return self._ticked_s + self._tick_s


def _equip(
    replicas: list[Replica], policy: ServingPolicy, workload: ServingWorkload, requests: Requests
) -> None:
    """Give each replica its role, and the cache and the adapters that these requests call for."""
    adapters = None if requests.adapter is None else requests.adapter.tolist()
    for replica in replicas:
        deployment = replica.deployment
        replica.hands_on, replica.adapters = deployment.hands_on, adapters
        replica.role = "prefill" if replica.hands_on else "decode" if deployment.prefill else workload.phase
        if requests.segments is not None and deployment.prefix_cache and replica.role != "decode":
            block_bytes = deployment.gpus * deployment.block_bytes
            host, disk = (
                int(gib * GIB) // block_bytes for gib in (policy.host_cache_gib, policy.disk_cache_gib)
            )
            host = host or int(policy.host_cache_ratio * replica.most_blocks)
            replica.cache = PrefixCache(deployment.block_tokens, deployment.state_blocks, (host, disk))
