"""Scheduling with a prefix cache: a prompt computes, and holds, only what the replica lacks."""

from functools import partial

from rackcast.models.serving.engine.decoding import Request
from rackcast.models.serving.engine.prefix_cache import ON_DISK, ON_HOST, PrefixCache, Run, block_runs
from rackcast.models.serving.engine.replica import Pool, Replica
from rackcast.models.serving.engine.scheduler import Relief, Scheduler
from rackcast.models.serving.requests import Requests
from rackcast.models.serving.tiers.cache_copies import CacheCopies
from rackcast.models.serving.tiers.context import Context


def evict_overwritten(pools: list[Pool]) -> None:
    """Drop the idle blocks whose memory has been taken since. Tenants of a pool lose equal shares."""
    for pool in pools:
        stores = [(one.cache.idle, one.kv.block_bytes) for one in pool.replicas if one.cache]
        idle_bytes = sum([store.blocks * block_bytes for store, block_bytes in stores])
        if idle_bytes > pool.free_bytes:
            for store, _ in stores:
                store.trim(store.blocks * pool.free_bytes // idle_bytes)


class CachingScheduler(Scheduler):
    def __init__(self, context: Context, relief: Relief, requests: Requests) -> None:
        super().__init__(context.events, context.log, relief, context.rounds.wake)
        self._context = context
        self._requests = requests
        self._pinned: dict[Request, list[Run]] = {}
        self._copies = CacheCopies(context.links)
        self._loaded: dict[Request, tuple[int, int]] = {}  # tokens that came from the host, and from disk
        self._resumed: set[Request] = set()  # after a preemption

    def _runs(self, cache: PrefixCache, request: Request, with_answer: bool = False) -> list[Run]:
        assert self._requests.segments is not None, "only requests with known prompts get a cache"
        segments = self._requests.segments[request.index]
        return block_runs(segments if with_answer else segments[:-1], cache.block_tokens)

    def _take_blocks(self, replica: Replica, request: Request, blocks: int) -> bool:
        if not (cache := replica.cache):
            return super()._take_blocks(replica, request, blocks)
        evict_overwritten(replica.pools)
        runs = self._runs(cache, request)
        if not super()._take_blocks(replica, request, blocks - cache.shared_blocks(runs)):
            return False
        cache.pin(runs)
        self._pinned[request] = runs
        return True

    def _begin(self, replica: Replica, request: Request) -> bool:
        if cache := replica.cache:
            runs, prompt_tokens = self._pinned[request], request.prompt_tokens
            hit_tokens = cache.hit_tokens(runs, prompt_tokens)
            if cache.lower and request not in self._loaded:
                deepest_tokens = cache.hit_tokens(runs, prompt_tokens, ON_DISK)
                if deepest_tokens > hit_tokens:
                    self._load(replica, cache, request, hit_tokens, deepest_tokens)
                    return False
            request.computed = hit_tokens
            # Prompts are computed in order, so any that is admitted later finds these blocks filled.
            states = cache.states(runs, cache.matched_blocks(runs), prompt_tokens // cache.block_tokens)
            cache.fill(runs, prompt_tokens)
            cache.idle.keep(states)
            if cache.lower:
                self._copies.write_through(replica, cache.lower, runs + states)
        elif (hit_rate := self._requests.hit_rate) and replica.deployment.prefix_cache:
            request.computed = min(round(hit_rate * request.prompt_tokens), request.prompt_tokens - 1)
        host_tokens, disk_tokens = self._loaded.pop(request, (0, 0))
        if request not in self._resumed and replica.role != "decode":
            self._log.cached_tokens[request.index] = request.computed
            self._log.counts["host_hit_tokens"] += (host_tokens := min(host_tokens, request.computed))
            self._log.counts["disk_hit_tokens"] += min(disk_tokens, request.computed - host_tokens)
        return super()._begin(replica, request)

    def _load(self, replica: Replica, cache: PrefixCache, request: Request, start: int, end: int) -> None:
        """Other requests run meanwhile. This one then heads the queue, and finds these tokens on the GPU."""
        runs, blocks = self._pinned[request], end // cache.block_tokens
        host_end = cache.hit_tokens(runs, request.prompt_tokens, ON_HOST)
        self._loaded[request] = host_end - start, end - host_end
        replica.returning += 1

        def arrived() -> None:
            cache.fill(runs, blocks)
            self._give_blocks(replica, request, request.prompt_tokens)
            cache.idle.keep(cache.states(runs, blocks + 1))
            replica.returning -= 1
            replica.promised_blocks -= request.final_blocks
            replica.waiting.appendleft(request)

        def blocks_from(token: int) -> int:
            return blocks - token // cache.block_tokens + cache.state_blocks if token < end else 0

        at_boundary = partial(self._context.rounds.at_boundary, replica, arrived)
        self._copies.load(
            replica, cache.lower, runs, (blocks_from(start), blocks_from(host_end)), at_boundary
        )

    def _give_blocks(self, replica: Replica, request: Request, tokens: int) -> None:
        if not (cache := replica.cache):
            super()._give_blocks(replica, request, tokens)
            return
        evict_overwritten(replica.pools)
        runs = self._pinned.pop(request)
        if request.remaining <= 0 and replica.role == "both":
            whole = self._runs(cache, request, with_answer=True)
            states = cache.states(whole, tokens // cache.block_tokens)
            cache.idle.keep(states + whole[len(runs) :])
            if cache.lower:
                self._copies.write_through(replica, cache.lower, whole + states)
        is_cut_short = request is replica.prefilling
        kept_blocks = cache.unpin(runs, request.computed // cache.block_tokens if is_cut_short else None)
        replica.kv.resize(kept_blocks + request.unused_blocks - replica.blocks_for(tokens))

    def preempt_youngest(self, replica: Replica, may_swap_out: bool = True) -> None:
        """A request's shared blocks can't leave with it. It resumes from what the cache still has."""
        self._resumed.add(next(reversed(replica.running)))
        super().preempt_youngest(replica, may_swap_out and not replica.cache)
