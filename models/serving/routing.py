"""Requests on their way in: when each arrives, and its way to a replica of each pool."""

from collections import deque
from collections.abc import Callable
from functools import partial
from math import inf, isnan

import numpy as np

from rackcast.models.serving.balancing import LeastLoaded, balancer
from rackcast.models.serving.engine.decoding import Request
from rackcast.models.serving.engine.events import ARRIVAL
from rackcast.models.serving.engine.replica import Replica
from rackcast.models.serving.requests import Requests
from rackcast.models.serving.tiers.adapters import AdapterSlots
from rackcast.models.serving.tiers.context import Context


class Router:
    def __init__(
        self, context: Context, replicas: list[Replica], requests: Requests, clients: int | None, seed: int
    ) -> None:
        """With `clients`, each tenant runs a closed loop of that many and the table's times are not used."""
        self._context = context
        self._tenant: list[int] = requests.tenant.tolist()
        self._input_tokens: list[int] = requests.input_tokens.tolist()
        self._output_tokens: list[int] = requests.output_tokens.tolist()
        self._pause_s: list[float] = [] if requests.pause_s is None else [*requests.pause_s.tolist(), np.nan]
        self._slots = {one: AdapterSlots(context, one, one.adapters) for one in replicas if one.adapters}
        self._shares_memory = context.policy.shared_pool and context.policy.layout != "dedicated"
        self.on_idle: Callable[[Replica], None] | None = None
        self.open_requests = len(requests)  # neither finished nor rejected
        self._thinking = 0  # chats between two turns

        tenants = range(len(requests.tenants))
        self.pools: list[LeastLoaded] = []  # by tenant: the replicas that decode
        self.prefill_pools: dict[int, LeastLoaded] = {}
        self._max_context = [inf for _ in tenants]
        for tenant in tenants:
            own = [one for one in replicas if one.deployment.tenant == tenant]
            self.pools.append(balancer([one for one in own if not one.hands_on], context, requests, seed))
            if any(one.hands_on or one.deployment.prefill for one in own):
                prefill = [one for one in own if one.hands_on]
                self.prefill_pools[tenant] = balancer(prefill, context, requests, seed)
            if own:
                self._max_context[tenant] = own[0].deployment.max_context or inf

        starts = np.arange(len(requests))
        starts = starts if requests.pause_s is None else starts[np.isnan(requests.pause_s)]
        self._starts: list[int] = starts.tolist()
        self._start_s: list[float] = requests.arrival_s[starts].tolist()
        self._unsent = [deque[int]() for _ in tenants]
        self._next = 0
        if clients:
            self._next = len(starts)
            for index in self._starts:
                self._unsent[self._tenant[index]].append(index)
            first = [t for t in tenants for _ in range(min(clients, len(self._unsent[t])))]
            context.events.at(0.0, ARRIVAL, partial(self._send, first))
        else:
            context.events.at(self._start_s[0], ARRIVAL, self._arrive)

    @property
    def next_arrival_s(self) -> float:
        """0 if that is not known."""
        return self._start_s[self._next] if self._next < len(self._start_s) and not self._thinking else 0.0

    def finished(self, replica: Replica, requests: list[Request]) -> None:
        if replica.hands_on:  # it holds them until their KV has gone
            return
        self.left(replica, requests)
        self.open_requests -= (clients := len(requests))
        if self._pause_s:
            clients -= sum([self._think(request.index + 1) for request in requests])
        if self._unsent[tenant := replica.deployment.tenant]:
            # An event, so that the engine has begun its next iteration by then, as a real one would have.
            events = self._context.events
            events.at(events.now_s, ARRIVAL, lambda: self._send([tenant] * clients))

    def left(self, replica: Replica, requests: list[Request]) -> None:
        replica.load -= len(requests)
        if replica.adapters:
            for request in requests:
                self._slots[replica].leave(request)
        if not replica.load:
            self._load_changed(replica)
            if self.on_idle:
                self.on_idle(replica)

    def send_to_prefill(self, index: int) -> None:
        self._deliver(self.prefill_pools[self._tenant[index]], index, 1, self._context.log.prefill_replica)

    def send_to_decode(self, index: int) -> None:
        pool = self.pools[self._tenant[index]]
        self._deliver(pool, index, self._output_tokens[index], self._context.log.replica)

    def deal_again(self, pool: LeastLoaded) -> None:
        """Requests that have not begun, as from a queue that a gateway keeps in front of the replicas."""
        log, unbegun = self._context.log, []
        for replica in pool.replicas:
            if replica.adapters:
                unbegun += (slotless := self._slots[replica].withdraw())
                replica.load -= len(slotless)
            queued = {one: None for one in replica.waiting if one.preempted_s is None}
            replica.waiting = deque(one for one in replica.waiting if one not in queued)
            self.left(replica, list(queued))
            self._context.rounds.wake(replica.gpus)
            unbegun += queued
        pool.forget_queues()
        chosen = log.prefill_replica if pool.replicas[0].hands_on else log.replica
        for request in sorted(unbegun, key=lambda one: one.index):
            self._deliver(pool, request.index, request.remaining, chosen)

    def _arrive(self) -> None:
        events, start_s, at = self._context.events, self._start_s, self._next
        while at < len(start_s):
            if start_s[at] > events.now_s:
                events.at(start_s[at], ARRIVAL, self._arrive)
                break
            self._route(self._starts[at])
            at += 1
        self._next = at

    def _send(self, tenants: list[int]) -> None:
        for tenant in tenants:
            unsent = self._unsent[tenant]
            while unsent and not self._route(unsent.popleft()):
                pass

    def _think(self, index: int) -> bool:
        """Whether this row is a chat's later turn, which is then sent after its pause."""
        if isnan(self._pause_s[index]):
            return False

        def send() -> None:
            self._thinking -= 1
            if not self._route(index):
                self._send([self._tenant[index]])

        self._thinking += 1
        self._context.events.at(self._context.events.now_s + self._pause_s[index], ARRIVAL, send)
        return True

    def _route(self, index: int) -> bool:
        """A request that no replica could ever hold is rejected, never shortened. So is its chat's rest."""
        log, tenant, outputs = self._context.log, self._tenant[index], self._output_tokens[index]
        log.arrival_s[index] = now_s = self._context.events.now_s
        if self._input_tokens[index] + outputs <= self._max_context[tenant]:
            if tenant in self.prefill_pools:
                if self._enter_pools(index, tenant):
                    return True
            elif self._deliver(self.pools[tenant], index, outputs, log.replica):
                return True
        self.open_requests -= 1
        while self._pause_s and not isnan(self._pause_s[index := index + 1]):
            log.arrival_s[index] = now_s
            self.open_requests -= 1
        return False

    def _enter_pools(self, index: int, tenant: int) -> bool:
        """In SGLang the decode replica takes the prompt's blocks first. In the others it pulls afterwards.

        So it does where memory is shared, since empty blocks would keep the prefill replica from its own.
        """
        inputs = self._input_tokens[index]
        tokens = inputs + self._output_tokens[index] - 1
        decode, prefill = self.pools[tenant].first_able(tokens), self.prefill_pools[tenant].first_able(inputs)
        if not (decode and prefill):
            return False
        is_pushed = decode.deployment.decode_reserve_tokens and not self._shares_memory
        later, tokens = (prefill, inputs) if is_pushed else (decode, tokens)
        if tokens > later.longest_tokens:  # so that no move takes its room before it comes
            later.longest_tokens = tokens
        (self.send_to_decode if is_pushed else self.send_to_prefill)(index)
        return True

    def _deliver(self, pool: LeastLoaded, index: int, outputs: int, chosen: list[int]) -> bool:
        inputs = self._input_tokens[index]
        tokens = inputs + outputs - 1
        if not (replica := pool.choose(index, tokens)):
            return False
        request = Request(index, inputs, outputs, replica.blocks_for(tokens))
        if (deployment := replica.deployment).window_token_bytes:
            request.unused_blocks = deployment.unfilled_window_bytes(tokens) // deployment.block_bytes
            request.final_blocks -= request.unused_blocks
        if replica.adapters:
            self._slots[replica].enter(request)
        else:
            replica.waiting.append(request)
        chosen[index], replica.last_request = replica.index, index
        if tokens > replica.longest_tokens:
            replica.longest_tokens = tokens
        replica.load += 1
        self._context.rounds.wake(replica.gpus)
        if replica.load == 1:
            self._load_changed(replica)
        return True

    def _load_changed(self, replica: Replica) -> None:
        """Its streams and collectives start or stop with its first and last request."""
        links = self._context.links
        if replica.stream_bytes or (len(replica.gpus) > 1 and links.in_use):
            links.refresh()
