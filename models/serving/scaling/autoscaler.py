"""Pools that follow their load: the rate of arrivals, as under Dynamo's planner, or the requests held."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rackcast.models.serving.balancing import LeastLoaded
from rackcast.models.serving.engine.events import TICK
from rackcast.models.serving.engine.log import Scaling
from rackcast.models.serving.engine.replica import Replica
from rackcast.models.serving.requests import Requests
from rackcast.models.serving.routing import Router
from rackcast.models.serving.scaling.capacity import Capacity
from rackcast.models.serving.scaling.lodging import Lodging
from rackcast.models.serving.tiers.context import Context
from rackcast.models.specs.serving import ServingWorkload

State = Literal["off", "starting", "serving", "draining"]


@dataclass(eq=False)
class ScaledReplica:
    first: Replica  # of its attention groups
    state: State = "off"
    starts: int = 0


@dataclass
class ScaledPool:
    balancer: LeastLoaded
    copies: list[ScaledReplica]
    capacity: Capacity | None = None  # for its latest requests
    need: float = 0.0  # in replicas that have their GPUs to themselves
    live: int = 0  # replicas that serve or are starting
    lacks_room: bool = False
    held: list[int] = field(default_factory=list)  # requests, at each tick since the last decision

    def having(self, *states: State) -> Iterator[ScaledReplica]:
        """In the order of the states, and then those that are best stopped first."""
        for state in states:
            found = [copy for copy in self.copies if copy.state == state]
            yield from sorted(found, key=lambda copy: _worth_keeping(copy.first))

    def load_among(self, replicas: int) -> float:
        """Of each, on its GPUs. However light that is, one that decodes takes a turn in every round."""
        first = self.copies[0].first
        turn_s = first.deployment.costs.decode_s(1, 0) if self.need and first.role != "prefill" else 0.0
        return max(self.need / max(replicas, 1), turn_s / first.deployment.service.slo_tpot_s)


class Autoscaler:
    def __init__(
        self,
        context: Context,
        lodging: Lodging,
        router: Router,
        requests: Requests,
        workload: ServingWorkload,
    ) -> None:
        self._context, self._requests, self._attainment = context, requests, workload.slo_attainment
        self.lodging, self._router, self._settings = lodging, router, context.policy.autoscale
        # Clients that wait for their answers arrive as fast as they are served, so their rate says nothing.
        self._follows_queue = bool(workload.concurrency or workload.offline)
        self._due, self._unsent = 0, np.zeros(0, np.int64)  # rows whose time has come, and those still to go
        self._pools: list[ScaledPool] = []
        self._owners: dict[Replica, tuple[ScaledPool, ScaledReplica]] = {}
        for balancer in (*router.pools, *router.prefill_pools.values()):
            if copies := [ScaledReplica(one) for one in balancer.replicas if one is one.whole[0]]:
                self._add(ScaledPool(balancer, copies))
        lodging.account()
        router.on_idle = self._on_idle
        context.events.at(self._settings.interval_s, TICK, self._plan)

    def _add(self, pool: ScaledPool) -> None:
        self._pools.append(pool)
        self._owners |= {group: (pool, copy) for copy in pool.copies for group in copy.first.whole}
        first = max(pool.copies[0].first.deployment.service.replicas, self._settings.min_replicas)
        for at, copy in enumerate(copy for copy in pool.copies if copy.first.is_on):
            if at < first:
                self._set(pool, copy, "serving")
            else:
                self.lodging.stop(copy.first)

    def _set(self, pool: ScaledPool, copy: ScaledReplica, state: State) -> None:
        change = ((state != "off") - (copy.state != "off")) * len(copy.first.span)
        self._context.log.scalings.append(
            Scaling(self._context.events.now_s, copy.first.index, state, change)
        )
        copy.state = state
        pool.live = sum(one.state in ("starting", "serving") for one in pool.copies)
        serving = [one.first.whole for one in pool.copies if one.state == "serving"]
        pool.balancer.replicas = [group for groups in zip(*serving, strict=True) for group in groups]

    def tick(self) -> None:
        """Go on with what had to wait for memory."""
        for pool in self._pools:
            if self._follows_queue:
                pool.held.append(_held(pool))
            for copy in pool.having("draining"):
                self._stop_if_drained(pool, copy)
            if pool.lacks_room:
                self._grow(pool)
        self.lodging.account()

    def _plan(self) -> None:
        """The forecast is the last interval's traffic."""
        events, settings, recent = self._context.events, self._settings, self._recent()
        for pool in self._pools:
            pool.need = self._need(pool, recent)
        for resize in (self._shrink, self._grow):
            for pool in self._pools:
                resize(pool)
        self._context.log.counts["refused_starts"] += sum(pool.lacks_room for pool in self._pools)
        # After an interval with no request, nothing changes until the next one comes.
        quiet_s = (
            0.0 if len(recent) else self._router.next_arrival_s // settings.interval_s * settings.interval_s
        )
        events.at(max(events.now_s + settings.interval_s, quiet_s), TICK, self._plan)

    def _recent(self) -> NDArray[np.int64]:
        """The rows that were sent since the last decision. A chat's turns come later than their rows say."""
        due = int(np.searchsorted(self._requests.arrival_s, self._context.events.now_s, "right"))
        rows, arrival_s = np.append(self._unsent, np.arange(self._due, due)), self._context.log.arrival_s
        is_unsent = np.isnan([arrival_s[at] for at in rows])
        self._unsent, self._due = rows[is_unsent], due
        return rows[~is_unsent]

    def _need(self, pool: ScaledPool, recent: NDArray[np.int64]) -> float:
        requests, cached_tokens = self._requests, self._context.log.cached_tokens
        first = next(pool.having("serving")).first
        if len(own := recent[requests.tenant[recent] == first.deployment.tenant]):
            inputs, outputs = requests.input_tokens[own], requests.output_tokens[own]
            computed = inputs - np.array([cached_tokens[at] for at in own], float)
            pool.capacity = Capacity(first, computed, float(inputs.mean()), float(outputs.mean()))
        if not pool.capacity:
            return 0.0
        if not self._follows_queue:
            rate_per_s = len(own) / self._settings.interval_s
            return rate_per_s and rate_per_s / pool.capacity.rate_per_s(self._attainment)
        held, pool.held = [*pool.held, _held(pool)], []
        return sum(held) / len(held) / pool.capacity.concurrency()

    def _load_on(self, gpu: int, besides: Replica | None = None) -> float:
        owners = (self._owners[one] for one in self._context.rounds.residents[gpu] if one is not besides)
        return sum(pool.load_among(pool.live) for pool, copy in owners if copy.state != "draining")

    def _share(self, copy: ScaledReplica) -> float:
        """Of its GPUs' time: what its neighbours leave, or at least its turn."""
        residents = self._context.rounds.residents
        return min(
            max(1 - self._load_on(gpu, copy.first), 1 / len(residents[gpu])) for gpu in copy.first.span
        )

    def _supply(self, pool: ScaledPool) -> float:
        return sum(self._share(copy) for copy in pool.copies if copy.state in ("starting", "serving"))

    def _shrink(self, pool: ScaledPool) -> None:
        """One replica always stays that can hold the longest request accepted, which may be on its way."""
        longest = max(group.longest_tokens for copy in pool.copies for group in copy.first.whole)
        roomiest = max(
            reversed(pool.balancer.replicas),
            key=lambda one: (min(one.most_tokens, longest), _worth_keeping(one)),
        )
        roomiest.longest_tokens = min(roomiest.most_tokens, longest)
        supply = self._supply(pool)
        for copy in list(pool.having("starting", "serving")):
            is_spare = pool.live > self._settings.min_replicas and supply - self._share(copy) >= pool.need
            if is_spare and roomiest not in copy.first.whole:
                supply -= self._share(copy)
                self._set(pool, copy, "draining")
                self._stop_if_drained(pool, copy)

    def _grow(self, pool: ScaledPool) -> None:
        events, supply, pool.lacks_room = self._context.events, self._supply(pool), False
        for copy in list(pool.having("draining", "off")):
            if supply >= pool.need and pool.live >= self._settings.min_replicas:
                return
            if copy.state == "draining":
                self._serve(pool, copy)
            elif home := self.lodging.home_for(
                copy.first, lambda gpu: self._load_on(gpu) + pool.load_among(pool.live + 1)
            ):
                self.lodging.start(copy.first, home)
                self._set(pool, copy, "starting")
                copy.starts += 1
                started = partial(self._started, pool, copy, copy.starts)
                events.at(events.now_s + self._settings.start_s, TICK, started)
            else:
                pool.lacks_room = True
                return
            supply += self._share(copy)

    def _started(self, pool: ScaledPool, copy: ScaledReplica, starts: int) -> None:
        if copy.state == "starting" and copy.starts == starts:
            self._serve(pool, copy)

    def _serve(self, pool: ScaledPool, copy: ScaledReplica) -> None:
        self._set(pool, copy, "serving")
        if self._follows_queue:
            self._router.deal_again(pool.balancer)

    def _on_idle(self, replica: Replica) -> None:
        """As an event, since its iteration is being ended now."""
        pool, copy = self._owners[replica]
        if copy.state == "draining":
            self._context.events.at(
                self._context.events.now_s, TICK, partial(self._stop_if_drained, pool, copy)
            )

    def _stop_if_drained(self, pool: ScaledPool, copy: ScaledReplica) -> None:
        if copy.state == "draining" and not (copy.first.whole_load or copy.first.weights.moving):
            self.lodging.stop(copy.first)
            self._set(pool, copy, "off")


def _worth_keeping(replica: Replica) -> tuple[bool, int]:
    """Stopping a replica that has neighbours frees no GPU."""
    return replica.is_on and len(replica.neighbours) > 1, replica.whole_load


def _held(pool: ScaledPool) -> int:
    return sum(copy.first.whole_load for copy in pool.copies)
