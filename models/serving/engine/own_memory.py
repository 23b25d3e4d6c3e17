"""Memory in which only one KV cache ever changes. It counts blocks, and bytes are worked out when read."""

from rackcast.models.serving.engine.decoding import DecodeBatch
from rackcast.models.serving.engine.replica import SLAB_BYTES, KvCache, Pool, Replica, in_slabs


class OwnKvCache(KvCache):
    __slots__ = ("room_blocks",)

    def __init__(self, pools: list[Pool], block_bytes: int) -> None:
        self.pools, self.block_bytes, self.blocks, self.remote_blocks = pools, block_bytes, 0, 0
        self.room_blocks = min(pool.free_bytes for pool in pools) // SLAB_BYTES * SLAB_BYTES // block_bytes

    @property
    def held_bytes(self) -> int:  # type: ignore[override]
        return in_slabs(self.blocks * self.block_bytes)

    def resize(self, extra_blocks: int) -> bool:
        if (blocks := self.blocks + extra_blocks) > self.room_blocks:
            return False
        self.blocks = blocks
        return True

    def affordable(self, batch: DecodeBatch, repeats: int, members: list[Replica]) -> int:
        spare_blocks = self.room_blocks - self.blocks
        if spare_blocks // len(batch.endings) * batch.block_tokens < repeats * (1 + batch.drafts):
            while repeats > 1 and batch.later_blocks(repeats - 1) > spare_blocks:
                repeats //= 2
        return repeats


class OwnPool(Pool):
    __slots__ = ("_kv", "_room_bytes")

    def __init__(self, pool: Pool, kv: KvCache) -> None:
        self.gpu, self.capacity_bytes, self.replicas = pool.gpu, pool.capacity_bytes, pool.replicas
        self.lent, self.incoming_bytes, self.headroom_bytes, self.offer_bytes = [], 0, 0, 0
        self._kv, self._room_bytes, self.is_on = kv, pool.free_bytes, True

    @property
    def free_bytes(self) -> int:  # type: ignore[override]
        return self._room_bytes - self._kv.held_bytes


def with_own_memory(replicas: list[Replica], pools: list[Pool]) -> list[Pool]:
    """The pools, once each replica that has some to itself owns them. No weights may move afterwards."""
    owned: dict[Pool, Pool] = {}
    for replica in replicas:
        if all(len(pool.replicas) == 1 for pool in replica.pools):
            replica.kv = kv = OwnKvCache(replica.pools, replica.kv.block_bytes)
            owned |= {pool: OwnPool(pool, kv) for pool in replica.pools}
            replica.pools = kv.pools = [owned[pool] for pool in replica.pools]
    return [owned.get(pool, pool) for pool in pools]
