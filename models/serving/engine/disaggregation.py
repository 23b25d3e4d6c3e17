"""Prefill and decode pools: who takes memory when, and the KV's way from one to the other.

Where pools share memory, each could wait for ever for what the other holds. So a computed prompt gives way
to whoever is short, by going to the host, and a prefill replica can't run far ahead of the decode pool.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Literal

from rackcast.models.parallel.paths import HOST
from rackcast.models.serving.engine.caching import CachingScheduler
from rackcast.models.serving.engine.decoding import Request
from rackcast.models.serving.engine.events import TRANSFER_END, Action
from rackcast.models.serving.engine.replica import Replica, expect
from rackcast.models.serving.operators import request_kv_bytes
from rackcast.models.serving.requests import Requests
from rackcast.models.serving.routing import Router
from rackcast.models.serving.tiers.context import Context
from rackcast.models.serving.tiers.links import Leg
from rackcast.models.serving.tiers.pressure import Pressure, is_held_back, shares_memory

Held = tuple[Replica, Request]


@dataclass(slots=True)
class Handoff:
    """The KV moves once the prompt is computed and a decode replica has blocks for it, in either order."""

    source: Held | None = None
    destination: Held | None = None
    place: Literal["gpu", "leaving", "host"] = "gpu"  # of the source's KV


def kv_legs(source: range, destination: range, rank_bytes: int) -> list[Leg]:
    """Each decode rank gets `rank_bytes`, from the prefill ranks that have its heads or layers."""
    legs = max(len(source), len(destination))
    each, more = divmod(rank_bytes * len(destination), legs)
    return [
        (source[leg * len(source) // legs], destination[leg * len(destination) // legs], each + (leg < more))
        for leg in range(legs)
    ]


class PoolScheduler(CachingScheduler):
    def __init__(self, context: Context, pressure: Pressure, requests: Requests, router: Router) -> None:
        super().__init__(context, pressure, requests)
        pressure.stage_prompt = self._stage_prompt
        self._router = router
        self._handoffs: dict[int, Handoff] = {}
        self._untaken: dict[Replica, dict[Request, None]] = defaultdict(dict)  # on its GPUs, oldest first
        self._posted: dict[Replica, deque[Action]] = defaultdict(deque)  # each sender's copies, in order
        self._state_bytes = cache(lambda deployment: request_kv_bytes(deployment.service.shard, 0))

    def _admit(self, replica: Replica) -> Request | None:
        if not replica.untaken_tokens:
            return super()._admit(replica)
        request = None if is_held_back(replica) else super()._admit(replica)
        # An engine that counts promises refuses without asking for memory, so nothing else would give way.
        is_stuck = replica.blocked and not (replica.running or replica.pools[0].incoming_bytes)
        if is_stuck and shares_memory(replica):
            self._stage_prompt(replica)
        return request

    def _begin(self, replica: Replica, request: Request) -> bool:
        if replica.role != "decode" or request.preempted_s is not None:
            return super()._begin(replica, request)
        replica.returning += 1
        if not replica.deployment.prefill:  # measured alone, so its KV is always ready
            self._soon(lambda: self._join(replica, request))
            return False
        handoff = self._handoffs.setdefault(request.index, Handoff())
        handoff.destination = (replica, request)
        self._go_on(request.index, handoff, self._router.send_to_prefill)
        return False

    def _finish(self, replica: Replica, request: Request, end_s: float) -> None:
        if not replica.hands_on:
            super()._finish(replica, request, end_s)
            return
        handoff = self._handoffs.setdefault(request.index, Handoff())
        handoff.source = (replica, request)
        self._untaken[replica][request] = None
        replica.untaken_tokens += request.prompt_tokens
        self._go_on(request.index, handoff, self._router.send_to_decode)

    def _soon(self, action: Action, delay_s: float = 0.0) -> None:
        """As an event, since batches are being formed or ended now."""
        self._events.at(self._events.now_s + delay_s, TRANSFER_END, action)

    def _go_on(self, index: int, handoff: Handoff, send: Callable[[int], None]) -> None:
        if not (handoff.source and handoff.destination):
            self._soon(lambda: send(index))
        elif handoff.place != "leaving":
            self._transfer(*handoff.source, *handoff.destination)

    def _stage_prompt(self, source: Replica) -> bool:
        """The youngest, which would be taken last."""
        if not (source.untaken_tokens and self._untaken[source]):
            return False
        prompt, _ = self._untaken[source].popitem()
        handoff, pools = self._handoffs[prompt.index], source.pools
        size_bytes = source.admission_blocks(prompt) * source.kv.block_bytes
        handoff.place = "leaving"
        expect(pools, size_bytes)
        self._log.counts["staged_prompts"] += 1

        def staged() -> None:
            handoff.place = "host"
            expect(pools, -size_bytes)
            self._release(source, prompt)
            if handoff.destination:
                self._transfer(source, prompt, *handoff.destination)

        self._context.links.copy([(gpu, HOST, size_bytes) for gpu in source.gpus], staged)
        return True

    def _release(self, source: Replica, prompt: Request) -> None:
        source.promised_blocks -= prompt.final_blocks
        self._give_blocks(source, prompt, prompt.computed)
        self._router.left(source, [prompt])
        if source.blocked or (len(source.neighbours) > 1 and shares_memory(source)):
            self._wake(source.span)

    def _transfer(self, source: Replica, prompt: Request, destination: Replica, request: Request) -> None:
        links, log, begun_s = self._context.links, self._log, self._events.now_s
        is_on_host = self._handoffs.pop(request.index).place == "host"
        self._untaken[source].pop(prompt, None)
        if is_held_back(source):
            self._soon(lambda: self._wake(source.gpus))
        source.untaken_tokens -= prompt.prompt_tokens
        token_bytes = destination.kv.block_bytes // destination.batch.block_tokens
        rank_bytes = request.prompt_tokens * token_bytes + self._state_bytes(destination.deployment)
        rank_bytes -= destination.deployment.unfilled_window_bytes(request.prompt_tokens)
        legs, costs = kv_legs(source.gpus, destination.gpus, rank_bytes), destination.deployment.costs
        posted, delay_s = self._posted[source], costs.fit.handoff_s

        def received() -> None:
            log.transfer_s[request.index] = self._events.now_s - begun_s
            log.counts["kv_received_bytes"] += rank_bytes * len(destination.gpus)
            self._join(destination, request)

        def arrived() -> None:
            posted.popleft()
            if posted:
                posted[0]()
            self._release(source, prompt)
            received()

        def from_host() -> None:
            fetches = [(HOST, gpu, size_bytes) for _, gpu, size_bytes in legs]
            links.copy(fetches, received if is_on_host else arrived)

        if is_on_host:
            self._soon(from_host, delay_s)
            return
        if local_bytes := [size_bytes for gpu, to, size_bytes in legs if gpu == to]:
            delay_s += 2 * max(local_bytes) / costs.hbm_bytes_per_s  # read and written in HBM
            legs = [leg for leg in legs if leg[0] != leg[1]]

        def copy() -> None:
            if not legs or links.paths.tier(legs[0][0], legs[0][1]) in links.paths.prices:
                links.copy(legs, arrived, slows_gpus=False)
            else:  # GPUs that may not reach each other go through the host
                links.copy([(gpu, HOST, size_bytes) for gpu, _, size_bytes in legs], from_host)

        def post() -> None:
            """A NIC works through its queue in order, so a batch's first prompt doesn't wait for its last."""
            posted.append(copy)
            if len(posted) == 1:
                copy()

        self._soon(post, delay_s)

    def _join(self, replica: Replica, request: Request) -> None:
        """The decode replica streams the first token, when it next looks at its queues."""

        def join() -> None:
            replica.returning -= 1
            replica.running[request] = None
            prefilling, now_s = replica.prefilling, self._events.now_s
            if self._end_chunk(replica, request, request.prompt_tokens, now_s):
                del replica.running[request]
                self._finish(replica, request, now_s)
                self._router.finished(replica, [request])
            replica.prefilling = prefilling

        self._context.rounds.at_boundary(replica, join)
