"""The state of one copy of a model, and of the requests that it holds."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rackcast.models.serving.engine.decoding import DecodeBatch
from rackcast.models.serving.engine.events import Action
from rackcast.models.serving.engine.memory import KvCache, Lease, Pool, Weights

if TYPE_CHECKING:
    from rackcast.models.serving.deployment import Deployment


@dataclass(slots=True, eq=False)
class Request:
    index: int
    prompt_tokens: int  # after a recompute preemption, the tokens generated so far as well
    remaining: int  # tokens still to emit; only the clock's jumps read it, never a policy
    final_blocks: int  # at its last token
    computed: int = 0  # tokens whose KV exists
    joined_step: int = 0
    preempted_s: float | None = None  # set once it has been interrupted in mid-answer


@dataclass(slots=True, eq=False)
class Replica:
    index: int
    deployment: Deployment
    gpus: range
    pools: list[Pool]
    weights: Weights
    kv: KvCache
    batch: DecodeBatch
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
    returning: int = 0  # requests whose parked KV is being copied back
    blocked: bool = False  # the head of the queue lacks only memory
    awaits_memory: bool = False  # and that memory is on its way
    paused: bool = False

    # The iteration under way. Its time is first_s, plus growth_s for each time that it has repeated.
    iterating: bool = False
    decodes: int = 0
    chunks: list[tuple[Request, int]] = field(default_factory=list)
    tokens: int = 0
    emitted: int = 0
    prefill_attention_s: float = 0.0
    first_s: float = 0.0
    growth_s: float = 0.0
    stall_first_s: float = 0.0
    stall_growth_s: float = 0.0
    slowdown_s: float = 0.0
    ends_at: tuple[float, float] = (0.0, 0.0)  # from the round's start, as (first, growth)
    at_boundary: list[Action] = field(default_factory=list)

    # Set by the links.
    stream_s: float = 0.0  # to fetch what it streams in one iteration
    stream_bytes: int = 0
    hbm_delay_s_per_byte: float = 0.0  # while others' transfers use its GPUs' HBM

    # Running totals, for the controller.
    iterations: int = 0
    stall_s: float = 0.0
    prefill_s: float = 0.0

    def blocks_for(self, tokens: int) -> int:
        return -(-tokens // self.batch.block_tokens)

    def admission_blocks(self, request: Request) -> int:
        """A prompt's blocks are taken at once, so that a prefill never stalls half-way."""
        return -(-request.prompt_tokens // self.batch.block_tokens)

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
