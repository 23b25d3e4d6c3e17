"""Which replica of a pool takes a request."""

from collections import defaultdict, deque
from math import isnan
from operator import attrgetter

import numpy as np

from rackcast.models.serving.engine.caching import evict_overwritten
from rackcast.models.serving.engine.prefix_cache import ON_HOST, Run, block_runs
from rackcast.models.serving.engine.replica import Replica
from rackcast.models.serving.requests import Requests, Segments
from rackcast.models.serving.tiers.context import Context

LOWER_HIT_CREDITS = (0.75, 0.25)  # on the host and on disk, of a hit on the GPU, as in Dynamo
LOAD = attrgetter("load")


class LeastLoaded:
    def __init__(self, replicas: list[Replica]) -> None:
        # Every replica's first attention group comes before any second one, so that ties spread the load.
        self.replicas = sorted(replicas, key=lambda one: one.gpus[0] - one.span[0])

    def able(self, tokens: int) -> list[Replica]:
        return [replica for replica in self.replicas if tokens <= replica.most_tokens]

    def choose(self, index: int, tokens: int) -> Replica | None:
        """Among those that could ever hold so many tokens."""
        replicas = self.replicas
        if replicas:
            chosen = replicas[0] if len(replicas) == 1 else min(replicas, key=LOAD)
            if tokens <= chosen.most_tokens:
                return chosen
        return min(self.able(tokens), key=LOAD, default=None)

    def first_able(self, tokens: int) -> Replica | None:
        for replica in self.replicas:
            if tokens <= replica.most_tokens:
                return replica
        return None

    def forget_queues(self) -> None:
        """The requests that waited have been taken back."""

    def warm(self, earlier: tuple[Segments, ...]) -> None:
        """Leave the caches as these requests would have, one at a time."""
        for turn, segments in enumerate(earlier if self.replicas else ()):
            runs = block_runs(segments, self.replicas[0].batch.block_tokens)
            replica = self._warmed(runs, turn % len(self.replicas))
            if cache := replica.cache:
                prompt = block_runs(segments[:-1], cache.block_tokens)
                states = cache.states(runs, cache.matched_blocks(runs), sum(blocks for _, blocks in prompt))
                runs = (prompt if replica.role == "prefill" else runs) + states
                cache.idle.keep(reversed(runs))
                for tier in cache.lower:
                    tier.write(runs)
                evict_overwritten(replica.pools)

    def _warmed(self, runs: list[Run], turn: int) -> Replica:
        return self.replicas[turn]


class RoundRobin(LeastLoaded):
    _turn = -1

    def choose(self, index: int, tokens: int) -> Replica | None:
        if not (able := self.able(tokens)):
            return None
        self._turn += 1
        return able[self._turn % len(able)]


class Random(LeastLoaded):
    def __init__(self, replicas: list[Replica], random: np.random.Generator) -> None:
        super().__init__(replicas)
        self._random = random

    def choose(self, index: int, tokens: int) -> Replica | None:
        return able[int(self._random.integers(len(able)))] if (able := self.able(tokens)) else None


class CacheAware(LeastLoaded):
    """Dynamo's rule: the fewest queued prefill blocks + uncached blocks of this request + active blocks."""

    def __init__(self, replicas: list[Replica], context: Context, requests: Requests) -> None:
        super().__init__(replicas)
        self._context, self._requests = context, requests
        self.forget_queues()

    def forget_queues(self) -> None:
        self._queues: dict[Replica, deque[tuple[int, float]]] = defaultdict(deque)
        self._queued_blocks: dict[Replica, float] = defaultdict(float)

    def choose(self, index: int, tokens: int) -> Replica | None:
        if not (able := self.able(tokens)):
            return None
        requests, block_tokens = self._requests, able[0].batch.block_tokens
        runs = [] if requests.segments is None else block_runs(requests.segments[index][:-1], block_tokens)
        blocks = -(-int(requests.input_tokens[index]) // block_tokens)
        load = {replica: self._load_blocks(replica) for replica in able}
        uncached = {replica: blocks - _credit(replica, runs) for replica in able}
        weight = self._context.policy.cache_weight
        chosen = min(able, key=lambda one: (load[one] + weight * uncached[one], one.last_request))
        self._queues[chosen].append((index, uncached[chosen]))
        self._queued_blocks[chosen] += uncached[chosen]
        return chosen

    def _load_blocks(self, replica: Replica) -> float:
        self._context.rounds.catch_up(replica.gpus[0])
        evict_overwritten(replica.pools)
        queue, first_token_s = self._queues[replica], self._context.log.first_token_s
        while queue and not isnan(first_token_s[queue[0][0]]):
            self._queued_blocks[replica] -= queue.popleft()[1]
        return self._queued_blocks[replica] + replica.kv.blocks

    def _warmed(self, runs: list[Run], turn: int) -> Replica:
        return max(self.replicas[turn:] + self.replicas[:turn], key=lambda one: _credit(one, runs))


def _credit(replica: Replica, runs: list[Run]) -> float:
    if not (cache := replica.cache):
        return 0.0
    credit: float
    credit = above = cache.matched_blocks(runs)
    for depth, share in enumerate(LOWER_HIT_CREDITS[: len(cache.lower)], ON_HOST):
        matched = cache.matched_blocks(runs, depth)
        credit, above = credit + share * (matched - above), matched
    return credit


def balancer(replicas: list[Replica], context: Context, requests: Requests, seed: int) -> LeastLoaded:
    router = context.policy.router
    if router == "round_robin":
        return RoundRobin(replicas)
    if router == "random" and replicas:
        return Random(replicas, np.random.default_rng([seed, replicas[0].index, 4]))
    # A decode pool has no prefix cache and no prompts, so there the rule is only one of load.
    if router == "cache_aware" and replicas and replicas[0].role != "decode":
        return CacheAware(replicas, context, requests)
    return LeastLoaded(replicas)
