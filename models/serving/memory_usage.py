"""Where every usable byte of the cluster is, at each tick."""

from array import array
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rackcast.models.serving.engine.replica import SLAB_BYTES, STAGING_BUFFERS, Pool, Replica
from rackcast.models.serving.tiers.context import Context

Counts = NDArray[np.int64]
# These sum to the usable memory of all GPUs.
PARTS = ("weights", "kv", "slack", "staging", "lent", "idle")


class MemoryHistory(NamedTuple):
    """Bytes over all GPUs, with a row for each sample."""

    time_s: NDArray[np.float64]
    weights: NDArray[np.float64]
    kv: NDArray[np.float64]
    slack: NDArray[np.float64]  # the unused ends of blocks and slabs, and blocks awaiting their tokens
    staging: NDArray[np.float64]  # buffers for streamed layers, and room reserved for moves
    lent: NDArray[np.float64]
    idle: NDArray[np.float64]
    stranded: NDArray[np.float64]  # idle, not wanted by its owner, and closed to everyone else
    unmet: NDArray[np.float64]


class MemoryUsage:
    def __init__(self, context: Context, replicas: list[Replica], pools: list[Pool]) -> None:
        self._context = context
        self._replicas = replicas
        self._pools = pools
        self._rows = array("d")
        self._idle_bytes = array("d")

    def take(self) -> None:
        weights = kv = slack = lent = stranded = unmet = 0
        staging = sum(len(pools) * size_bytes for pools, size_bytes in self._context.in_flight.values())
        unmet_of = {}
        for replica in self._replicas:
            ranks, layers = len(replica.gpus), replica.weights
            weights += ranks * (layers.layers - layers.offloaded) * layers.layer_bytes
            buffers = STAGING_BUFFERS if layers.streamed_layers else 0
            staging += ranks * (buffers * layers.layer_bytes + layers.reserved_bytes)
            if replica.kv.held_bytes:
                used_bytes = _live_kv_bytes(replica)
                kv += ranks * used_bytes
                slack += ranks * (replica.kv.held_bytes - used_bytes)
            if replica.blocked:
                unmet_of[replica] = replica.unmet_bytes()
                unmet += ranks * unmet_of[replica]
        for pool in self._pools:
            lent += sum([lease.size_bytes for lease in pool.lent])
            if not pool.is_on:
                continue
            wanted_bytes = sum([unmet_of.get(replica, 0) for replica in pool.replicas]) if unmet_of else 0
            stranded += max(pool.free_bytes - wanted_bytes - pool.offer_bytes, 0)
        idle = [pool.free_bytes * pool.is_on for pool in self._pools]
        self._idle_bytes.extend(idle)
        self._rows.extend(
            [self._context.events.now_s, weights, kv, slack, staging, lent, sum(idle), stranded, unmet]
        )

    def add_own(
        self, time_s: NDArray[np.float64], blocks: Counts, live_bytes: Counts, unmet_bytes: Counts
    ) -> None:
        """Samples by time and replica, where each has its GPUs to itself. Its own state is the empty one."""
        replicas, pools = self._replicas, self._pools
        ranks, block_bytes = np.array([(len(one.gpus), one.kv.block_bytes) for one in replicas]).T
        held_bytes = -(-blocks * block_bytes // SLAB_BYTES) * SLAB_BYTES
        live_bytes = np.maximum(live_bytes, 0) * (held_bytes > 0)
        owner, is_owned = np.array([(p.replicas[0].index, 1) if p.replicas else (0, 0) for p in pools]).T
        idle = np.array([pool.free_bytes for pool in pools]) - held_bytes[:, owner] * is_owned
        none = 0 * time_s
        rows = MemoryHistory(
            time_s=time_s,
            weights=none + ranks @ [one.weights.held_bytes for one in replicas],
            kv=live_bytes @ ranks,
            slack=(held_bytes - live_bytes) @ ranks,
            staging=none,
            lent=none,
            idle=idle.sum(axis=1),
            stranded=np.maximum(idle - unmet_bytes[:, owner] * is_owned, 0).sum(axis=1),
            unmet=unmet_bytes @ ranks,
        )
        self._rows.frombytes(np.column_stack(rows).tobytes())
        self._idle_bytes.frombytes(idle.astype(float).tobytes())

    def history(self) -> MemoryHistory:
        return MemoryHistory(*np.array(self._rows).reshape(-1, len(MemoryHistory._fields)).T)

    def idle_by_pool(self) -> NDArray[np.float64]:
        return np.array(self._idle_bytes).reshape(-1, len(self._pools))


def _live_kv_bytes(replica: Replica) -> int:
    """Tokens of running requests, counting a prompt in full from its admission."""
    prompts = {request for request, _ in replica.chunks} | (
        {replica.prefilling} if replica.prefilling else set()
    )
    tokens = replica.batch.context_tokens + sum([request.prompt_tokens for request in prompts])
    kv, state_blocks = (
        replica.kv,
        (len(replica.batch.endings) + len(prompts)) * replica.deployment.state_blocks,
    )
    token_bytes = tokens * (kv.block_bytes // replica.batch.block_tokens)
    absent_blocks = kv.remote_blocks + (replica.cache.saved_blocks if replica.cache else 0)
    if replica.deployment.window_token_bytes:
        absent_blocks += sum([request.unused_blocks for request in replica.running])
    return max(token_bytes + (state_blocks - absent_blocks) * kv.block_bytes, 0)
