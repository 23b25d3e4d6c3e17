"""The state of one copy of a model, and who holds which bytes of a GPU. Sizes are integers, for one rank."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from rackcast.models.serving.deployment import Deployment
from rackcast.models.serving.engine.decoding import DecodeBatch, Request
from rackcast.models.serving.engine.events import Action
from rackcast.models.serving.engine.prefix_cache import PrefixCache
from rackcast.models.units import MIB

SLAB_BYTES = 2 * MIB  # the granularity of Prism (arXiv 2505.04021)
STAGING_BUFFERS = 2  # one layer computes while the next arrives
Role = Literal["both", "prefill", "decode"]


@dataclass(slots=True, eq=False)
class Pool:
    """Memory that its replicas draw on: all of a GPU, or one replica's fixed share of it."""

    gpu: int
    capacity_bytes: int
    free_bytes: int
    replicas: list[Replica] = field(default_factory=list)
    lent: list[Lease] = field(default_factory=list)
    incoming_bytes: int = 0  # held now, but freed when transfers under way end
    headroom_bytes: int = 0
    offer_bytes: int = 0
    is_on: bool = True  # under autoscaling, only while its GPU has a replica


@dataclass(slots=True, eq=False)
class Lease:
    """Bytes of the lender's pool that hold something for one rank of the borrower."""

    lender: Pool
    borrower: Replica
    gpu: int  # the borrowing rank's
    size_bytes: int
    contents: Literal["weights", "swapped_kv", "live_kv"]
    state: Literal["filling", "active", "draining", "closed"] = "filling"
    request: Request | None = None  # whose KV is swapped


def take(pools: list[Pool], size_bytes: int) -> bool:
    """Take the bytes from every pool or from none. A negative size gives bytes back."""
    for pool in pools:
        if pool.free_bytes < size_bytes:
            return False
    for pool in pools:
        pool.free_bytes -= size_bytes
    return True


def expect(pools: list[Pool], size_bytes: int) -> None:
    for pool in pools:
        pool.incoming_bytes += size_bytes


def in_slabs(size_bytes: int) -> int:
    return -(-size_bytes // SLAB_BYTES) * SLAB_BYTES


@dataclass(slots=True, eq=False)
class KvCache:
    """A replica's paged KV cache. Blocks may span slabs, so only the last slab has slack."""

    pools: list[Pool]
    block_bytes: int
    blocks: int = 0
    remote_blocks: int = 0  # kept on peers, and read in every iteration
    held_bytes: int = 0

    def extra_bytes(self, extra_blocks: int) -> int:
        local_blocks = self.blocks + extra_blocks - self.remote_blocks
        return (in_slabs(local_blocks * self.block_bytes) if local_blocks > 0 else 0) - self.held_bytes

    def resize(self, extra_blocks: int) -> bool:
        # `extra_bytes` and `take`, written out: the engine spends more time here than anywhere else.
        local_bytes = (self.blocks + extra_blocks - self.remote_blocks) * self.block_bytes
        extra_bytes = (local_bytes + -local_bytes % SLAB_BYTES if local_bytes > 0 else 0) - self.held_bytes
        pools = self.pools
        for pool in pools:
            if pool.free_bytes < extra_bytes:
                return False
        for pool in pools:
            pool.free_bytes -= extra_bytes
        self.blocks += extra_blocks
        self.held_bytes += extra_bytes
        return True

    def affordable(self, batch: DecodeBatch, repeats: int, members: list[Replica]) -> int:
        """How many of these decodes its share of the free memory is sure to last, among a round's members."""
        sharers, steps = len(members), 1 + batch.drafts
        block_each_bytes = sharers * len(batch.endings) * self.block_bytes
        for pool in self.pools:
            most_steps = (pool.free_bytes - sharers * SLAB_BYTES) // block_each_bytes * batch.block_tokens
            if most_steps < repeats * steps:
                repeats = max(most_steps // steps, 1)
        return repeats


@dataclass(slots=True, eq=False)
class ResidentWeights:
    """Where a replica's layers are. The host always has a copy of them all.

    With every layer offloaded the replica is asleep. With only some, it streams them in each iteration.
    """

    layers: int
    layer_bytes: int
    offloaded: int = 0
    least_offloaded: int = 0  # above zero for a model that is larger than its pool
    reserved_bytes: int = 0  # for layers on their way in
    moving: bool = False
    moved_s: float = -float("inf")

    def local_bytes(self, offloaded: int) -> int:
        staging = STAGING_BUFFERS if 0 < offloaded < self.layers else 0
        return (self.layers - offloaded + staging) * self.layer_bytes

    @property
    def held_bytes(self) -> int:
        return self.local_bytes(self.offloaded)

    @property
    def asleep(self) -> bool:
        return self.offloaded == self.layers

    @property
    def streamed_layers(self) -> int:
        return 0 if self.asleep else self.offloaded

    def offloaded_to_free(self, size_bytes: int) -> int:
        """How many layers must be offloaded in all to free this much more, short of falling asleep."""
        staged = self.offloaded or STAGING_BUFFERS
        return min(staged - (-size_bytes // self.layer_bytes), self.layers - 1)


@dataclass(slots=True, eq=False)
class Replica:
    """A queue, and the memory that serves it. Under attention DP, each group of a replica is one of these."""

    index: int
    deployment: Deployment
    gpus: range
    pools: list[Pool]
    weights: ResidentWeights
    kv: KvCache
    batch: DecodeBatch
    span: range  # the GPUs that step together: its own, or those of all the groups
    token_budget: int  # of all the batches in flight
    role: Role = "both"
    hands_on: bool = False  # its requests go on to a decode replica
    team: list[Replica] = field(default_factory=list)  # the groups, itself too; empty if it is the only one
    cache: PrefixCache | None = None
    adapters: list[int] | None = None  # of every request, by its index
    is_plain: bool = True  # it has no drafts, stages, groups or adapters
    most_blocks: int = 0  # that it can ever hold
    is_on: bool = True  # autoscaling has it running, starting or draining
    neighbours: list[Replica] = field(default_factory=list)  # on any of its GPUs, itself too; widest first
    leases: list[Lease] = field(default_factory=list)  # of weights and live KV
    most_tokens: int = 0  # the longest request that could ever fit
    longest_tokens: int = 0  # the longest that it has accepted
    last_request: int = -1

    load: int = 0  # requests that it holds, in any state
    waiting: deque[Request] = field(default_factory=deque)
    running: dict[Request, None] = field(default_factory=dict)  # oldest first
    prefilling: Request | None = None  # the one whose prompt is partly computed
    promised_blocks: int = 0  # what the requests admitted will hold at their ends
    returning: int = 0  # requests that hold blocks, and wait for the KV to fill them
    blocked: bool = False  # the head of the queue lacks only memory
    awaits_memory: bool = False  # and that memory is on its way
    paused: bool = False
    untaken_tokens: int = 0  # of the prompts that it has computed, and no decode replica has taken blocks for

    # The iteration under way. Its time is first_s, plus growth_s for each time that it has repeated.
    iterating: bool = False
    decodes: int = 0
    chunks: list[tuple[Request, int]] = field(default_factory=list)
    tokens: int = 0
    all_tokens: int = 0  # of its team
    microbatches: int = 1
    emitted: int = 0
    prefill_attention_s: float = 0.0
    first_s: float = 0.0
    growth_s: float = 0.0
    stall_first_s: float = 0.0
    stall_growth_s: float = 0.0
    slowdown_s: float = 0.0
    ends_at: tuple[float, float] = (
        0.0,
        0.0,
    )  # where it takes turns: from the round's start, as (first, growth)
    at_boundary: list[Action] = field(default_factory=list)

    # Set by the links.
    stream_s: float = 0.0  # to fetch what it streams in one iteration
    stream_bytes: int = 0
    hbm_delay_s_per_byte: float = 0.0  # while others' transfers use its GPUs' HBM

    # Running totals, for the controller.
    iterations: int = 0
    stall_s: float = 0.0
    prefill_s: float = 0.0

    @property
    def whole(self) -> list[Replica]:
        """All of the replica's attention groups. They have one `weights`, and so move and sleep as one."""
        return self.team or [self]

    @property
    def whole_load(self) -> int:
        return sum([group.load for group in self.team]) or self.load

    @property
    def span_pools(self) -> list[Pool]:
        return [pool for group in self.team for pool in group.pools] or self.pools

    def blocks_for(self, tokens: int) -> int:
        batch = self.batch
        return self.deployment.state_blocks - -(tokens + batch.drafts) // batch.block_tokens

    def admission_blocks(self, request: Request) -> int:
        """A prompt's blocks are taken at once, so that a prefill never stalls half-way."""
        return self.blocks_for(request.prompt_tokens) - request.unused_blocks

    def decode_s(self) -> float:
        """A decode iteration of the present batch, or of one request, with nothing streamed."""
        return self.deployment.costs.decode_s(max(len(self.batch.endings), 1), self.batch.context_tokens)

    def wanted_blocks(self) -> int:
        """For the waiting requests that have a free slot to run in."""
        slots = self.deployment.max_sequences - len(self.running) - self.returning
        return sum(
            self.admission_blocks(request) for request, _ in zip(self.waiting, range(slots), strict=False)
        )

    def unmet_bytes(self) -> int:
        """What one rank needs so that the requests blocked only by memory can run."""
        if not self.blocked:
            return 0
        weights = self.weights
        waking_bytes = weights.local_bytes(weights.least_offloaded) if weights.asleep else 0
        return waking_bytes + self.wanted_blocks() * self.kv.block_bytes
