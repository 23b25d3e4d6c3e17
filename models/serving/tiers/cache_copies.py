"""The prefix cache's copies: down to the host and on to disk in the background, and back up on a hit."""

from collections import defaultdict, deque

from rackcast.models.parallel.paths import DISK, HOST
from rackcast.models.serving.engine.events import Action
from rackcast.models.serving.engine.prefix_cache import LowerTier, Run
from rackcast.models.serving.engine.replica import Replica
from rackcast.models.serving.tiers.links import Links


class CacheCopies:
    def __init__(self, links: Links) -> None:
        self._links = links
        self._unwritten: dict[Replica, deque[list[Run]]] = defaultdict(deque)  # the first is being written

    def load(
        self, replica: Replica, tiers: list[LowerTier], runs: list[Run], blocks: tuple[int, int], done: Action
    ) -> None:
        """`blocks` are all that go to the GPUs, and those of them that the host must first read from disk."""
        all_bytes, disk_bytes = (count * replica.kv.block_bytes for count in blocks)

        def from_host() -> None:
            if disk_bytes:
                tiers[0].write(_held_in(tiers, runs))
            self._links.copy([(HOST, gpu, all_bytes) for gpu in replica.gpus], done)

        if disk_bytes:
            self._links.copy([(DISK, gpu, disk_bytes) for gpu in replica.gpus], from_host, slows_gpus=False)
        else:
            from_host()

    def write_through(self, replica: Replica, tiers: list[LowerTier], runs: list[Run]) -> None:
        def on_host() -> None:
            if not replica.is_on:
                return
            tiers[0].write(runs)
            if tiers[1:]:
                self._unwritten[replica].append(runs)
                if len(self._unwritten[replica]) == 1:
                    self._write_to_disk(replica, *tiers)

        size_bytes = tiers[0].lacking_blocks(runs) * replica.kv.block_bytes
        self._links.copy([(gpu, HOST, size_bytes) for gpu in replica.gpus], on_host, urgent=False)

    def _write_to_disk(self, replica: Replica, host: LowerTier, disk: LowerTier) -> None:
        """One prompt at a time. A disk that falls behind never gets what the host has evicted meanwhile."""
        queue = self._unwritten[replica]
        runs = _held_in([host, disk], queue[0])

        def written() -> None:
            if replica.is_on:
                disk.write(runs)
            queue.popleft()
            if queue:
                self._write_to_disk(replica, host, disk)

        size_bytes = disk.lacking_blocks(runs) * replica.kv.block_bytes
        legs = [(gpu, DISK, size_bytes) for gpu in replica.gpus]
        self._links.copy(legs, written, urgent=False, slows_gpus=False)


def _held_in(tiers: list[LowerTier], runs: list[Run]) -> list[Run]:
    return [(key, min(blocks, max(tier.held.get(key, 0) for tier in tiers))) for key, blocks in runs]
