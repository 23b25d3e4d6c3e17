"""A request, and the batch of those that are decoding, which advances in constant time."""

from bisect import bisect_left, insort
from dataclasses import dataclass
from math import ceil

# Keeps a product such as 10 x 2.3 from falling just short of its whole number.
ROUNDING = 1e-9


@dataclass(slots=True, eq=False)
class Request:
    index: int
    prompt_tokens: int  # after a recompute preemption, the tokens generated so far as well
    remaining: int  # tokens still to emit; only the clock's jumps read it, never a policy
    final_blocks: int  # at its last token
    unused_blocks: int = 0  # of its windows, which it is too short to fill
    computed: int = 0  # tokens whose KV exists
    joined_step: int = 0
    phase: int = 0  # the step, modulo the block size, at which it opens a block
    preempted_s: float | None = None  # set once it has been interrupted in mid-answer


class DecodeBatch:
    """Every member gains one token a step, so a member is described by where it started.

    A request's `computed` and `remaining` are brought up to date only when it leaves.
    """

    __slots__ = ("_by_phase", "block_tokens", "context_tokens", "drafts", "endings", "gain", "step")

    def __init__(self, block_tokens: int) -> None:
        self.block_tokens = block_tokens
        self.drafts = 0  # guesses that a member verifies in an iteration; each needs a KV slot
        self.gain = 1.0  # steps in an iteration
        self.step = 0
        self.context_tokens = 0
        self.endings: list[tuple[int, int, Request]] = []  # by last step
        # Members that need a new block at each step modulo the block size. Held twice, so slices wrap.
        self._by_phase = [0] * (2 * block_tokens)

    def add(self, request: Request) -> None:
        request.joined_step = step = self.step
        request.phase = phase = (step - request.computed - self.drafts) % self.block_tokens
        self._by_phase[phase] = self._by_phase[phase + self.block_tokens] = self._by_phase[phase] + 1
        self.context_tokens += request.computed
        insort(self.endings, (step + request.remaining, request.index, request))

    def remove(self, request: Request) -> None:
        endings, phase, steps = self.endings, request.phase, self.step - request.joined_step
        if endings[0][2] is request:
            del endings[0]
        else:
            del endings[bisect_left(endings, (request.joined_step + request.remaining, request.index))]
        self._by_phase[phase] = self._by_phase[phase + self.block_tokens] = self._by_phase[phase] - 1
        request.computed += steps
        request.remaining -= steps
        self.context_tokens -= request.computed

    def next_blocks(self) -> int:
        """Blocks that the members open in the coming step."""
        return self._by_phase[self.step % self.block_tokens]

    def later_blocks(self, steps: int) -> int:
        """Blocks that they open in so many steps after that one."""
        size = self.block_tokens
        phase = (self.step + 1) % size
        return steps // size * len(self.endings) + sum(self._by_phase[phase : phase + steps % size])


class DraftedBatch(DecodeBatch):
    """With speculation an iteration is `gain` steps. The batch carries the fraction over to the next."""

    __slots__ = ("_iterations",)

    def __init__(self, block_tokens: int, drafts: int, gain: float) -> None:
        super().__init__(block_tokens)
        self.drafts, self.gain, self._iterations = drafts, gain, 0

    @property
    def carried(self) -> float:
        return self._iterations * self.gain - self.step

    def run(self, iterations: int) -> int:
        """Count the iterations as ended, and return the steps that they make."""
        steps = self._step_after(iterations) - self.step
        self._iterations += iterations
        return steps

    def iterations_to(self, steps: int) -> int:
        """The fewest that make so many steps."""
        return ceil((self.step + steps - ROUNDING) / self.gain) - self._iterations

    def next_blocks(self) -> int:
        return self._opened(self.step, self._step_after(1))

    def later_blocks(self, steps: int) -> int:
        return self._opened(self._step_after(1), self._step_after(1 + steps))

    def _step_after(self, iterations: int) -> int:
        return int((self._iterations + iterations) * self.gain + ROUNDING)

    def _opened(self, first: int, end: int) -> int:
        (whole, rest), phase = divmod(end - first, self.block_tokens), first % self.block_tokens
        return whole * len(self.endings) + sum(self._by_phase[phase : phase + rest])
