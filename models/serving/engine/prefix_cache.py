"""The blocks that a replica keeps for prompts that start alike. Blocks with one fate are one entry."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from rackcast.models.serving.requests import Segments

# A segment's key and its whole blocks. The state saved at a segment's end has the key `~key`.
Run = tuple[int, int]
# How deep a look-up goes. Each tier counts what those above it hold.
ON_GPU, ON_HOST, ON_DISK = range(3)


def block_runs(segments: Segments, block_tokens: int) -> list[Run]:
    """A block that two segments share depends on the later one, so it belongs to that."""
    runs, start = [], 0
    for key, end_token in segments:
        if (end := end_token // block_tokens) > start:
            runs.append((key, end - start))
            start = end
    return runs


class BlockStore:
    """Blocks that no request holds. The least recently used go first, and a run goes from its tail."""

    def __init__(self) -> None:
        self.held: OrderedDict[int, int] = OrderedDict()
        self.blocks = 0

    def keep(self, runs: Iterable[Run]) -> None:
        """As the most recently used. The last of `runs` will stay longest."""
        for key, blocks in runs:
            if blocks := max(blocks, self.take(key)):
                self.held[key] = blocks
                self.blocks += blocks

    def take(self, key: int) -> int:
        blocks = self.held.pop(key, 0)
        self.blocks -= blocks
        return blocks

    def lacking_blocks(self, runs: list[Run]) -> int:
        return sum([max(blocks - self.held.get(key, 0), 0) for key, blocks in runs])

    def trim(self, most_blocks: int) -> None:
        while (excess := self.blocks - most_blocks) > 0:
            key = next(iter(self.held))
            if self.held[key] > excess:
                self.held[key] -= excess
                self.blocks -= excess
            else:
                self.take(key)


class LowerTier(BlockStore):
    def __init__(self, most_blocks: int) -> None:
        super().__init__()
        self.most_blocks = most_blocks

    def write(self, runs: list[Run]) -> None:
        self.keep(reversed(runs))
        self.trim(self.most_blocks)


@dataclass(slots=True)
class Pinned:
    holders: int
    computed_blocks: int


class PrefixCache:
    """Running requests share runs by reference count. Idle runs lie in memory that counts as free."""

    def __init__(self, block_tokens: int, state_blocks: int, lower_blocks: Iterable[int] = ()) -> None:
        """`lower_blocks` is the room on the host, and then on disk. 0 is no such tier."""
        self.block_tokens, self.state_blocks, self.idle = block_tokens, state_blocks, BlockStore()
        self.lower = [LowerTier(blocks) for blocks in takewhile(bool, lower_blocks)]
        self.pinned: dict[int, Pinned] = {}
        self.saved_blocks = 0  # that running requests would hold besides, if they shared nothing

    def _held(self, key: int, depth: int) -> int:
        pinned = self.pinned.get(key)
        blocks = pinned.computed_blocks if pinned else self.idle.held.get(key, 0)
        return max([blocks, *(tier.held.get(key, 0) for tier in self.lower[:depth])]) if depth else blocks

    def matched_blocks(self, runs: list[Run], depth: int = ON_GPU) -> int:
        matched = 0
        for key, blocks in runs:
            matched += (held := self._held(key, depth))
            if held < blocks:
                break
        return matched

    def hit_tokens(self, runs: list[Run], prompt_tokens: int, depth: int = ON_GPU) -> int:
        """The last token is always computed. Window and state layers resume only where a state was saved."""
        blocks = self.matched_blocks(runs, depth)
        if self.state_blocks:
            saved = (end for key, end in _ends(runs, blocks) if self._held(~key, depth) == self.state_blocks)
            blocks = max(saved, default=0)
        return min(blocks, (prompt_tokens - 1) // self.block_tokens) * self.block_tokens

    def shared_blocks(self, runs: list[Run]) -> int:
        """Those that other requests hold already."""
        return sum([blocks for key, blocks in runs if key in self.pinned])

    def pin(self, runs: list[Run]) -> None:
        for key, blocks in runs:
            if pinned := self.pinned.get(key):
                pinned.holders += 1
                self.saved_blocks += blocks
            else:
                self.pinned[key] = Pinned(1, self.idle.take(key))

    def fill(self, runs: list[Run], blocks: int) -> None:
        """The first so many blocks of these pinned runs now hold their KV."""
        for key, size in runs:
            pinned = self.pinned[key]
            pinned.computed_blocks = max(pinned.computed_blocks, min(size, blocks))
            blocks -= size

    def unpin(self, runs: list[Run], computed_blocks: int | None = None) -> int:
        """Returns the blocks that others still hold. A prompt that was cut short gives what it computed."""
        kept, start = 0, sum([blocks for _, blocks in runs])
        for key, blocks in reversed(runs):
            pinned, start = self.pinned[key], start - blocks
            pinned.holders -= 1
            if pinned.holders:
                kept += blocks
                continue
            del self.pinned[key]
            most = blocks if computed_blocks is None else max(computed_blocks - start, 0)
            self.idle.keep([(key, min(pinned.computed_blocks, most))])
        self.saved_blocks -= kept
        return kept

    def states(self, runs: list[Run], *blocks: int) -> list[Run]:
        """The entries for a state saved at the last end of a run within each of these lengths."""
        if not self.state_blocks:
            return []
        keys = [key for most in blocks for key, _ in _ends(runs, most)[-1:]]
        return [(~key, self.state_blocks) for key in dict.fromkeys(keys)]


def _ends(runs: list[Run], most_blocks: int) -> list[tuple[int, int]]:
    """Each run's key and the block at which it ends, up to a length."""
    ends, end = [], 0
    for key, blocks in runs:
        if (end := end + blocks) > most_blocks:
            break
        ends.append((key, end))
    return ends
