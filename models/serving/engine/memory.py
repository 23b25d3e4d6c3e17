"""Who holds which bytes of a GPU. Every size is an integer, for one rank of a replica."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from rackcast.models.units import MIB

if TYPE_CHECKING:
    from rackcast.models.serving.engine.replica import Replica, Request

SLAB_BYTES = 2 * MIB  # the granularity of Prism (arXiv 2505.04021)
STAGING_BUFFERS = 2  # one layer computes while the next arrives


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


@dataclass(slots=True, eq=False)
class Lease:
    """Bytes of the lender's pool that hold something for one rank of the borrower."""

    lender: Pool
    borrower: Replica
    gpu: int  # the borrowing rank's
    size_bytes: int
    contents: Literal["weights", "parked_kv", "live_kv"]
    state: Literal["filling", "active", "draining", "closed"] = "filling"
    request: Request | None = None  # whose KV is parked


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


@dataclass(slots=True, eq=False)
class Weights:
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
