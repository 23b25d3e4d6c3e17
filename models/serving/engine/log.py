"""What a run records, from which every metric is worked out afterwards."""

from array import array
from collections import Counter
from math import nan
from struct import Struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Stretches(NamedTuple):
    """A row for each run of like iterations of one replica. Counts of tokens are per iteration.

    In a pipeline an iteration is a microbatch, and the counts are means over those in flight together.
    """

    replica: NDArray[np.float64]
    start_s: NDArray[np.float64]
    end_s: NDArray[np.float64]
    iterations: NDArray[np.float64]
    tokens: NDArray[np.float64]
    emitted: NDArray[np.float64]
    decodes: NDArray[np.float64]
    first_context_tokens: NDArray[np.float64]
    prefill_attention_s: NDArray[np.float64]
    busy_s: NDArray[np.float64]
    stall_s: NDArray[np.float64]
    slowdown_s: NDArray[np.float64]
    streamed_bytes: NDArray[np.float64]
    all_tokens: NDArray[np.float64]  # of all the attention groups
    gain: NDArray[np.float64]  # what a decode adds to its context in an iteration
    microbatches: NDArray[np.float64]


# Every row is logged with these. Only a row in which the others are not the plain ones has them too.
COUNTS = ("replica", "iterations", "tokens", "emitted", "decodes", "first_context_tokens")
TIMES = ("start_s", "end_s", "prefill_attention_s", "busy_s")
EXTRAS = Stretches._fields[Stretches._fields.index("stall_s") :]
packed_row = Struct(f"{len(COUNTS)}q{len(TIMES)}d").pack  # quicker than having the array convert each value


class Move(NamedTuple):
    """A change in where weights are."""

    time_s: float
    replica: int
    kind: str  # evict, wake, offload, demote, promote, rehome or reclaim
    size_bytes: int  # all ranks
    migration: bool  # chosen by the controller, not forced by a shortage


class Scaling(NamedTuple):
    """A replica's change of state under autoscaling."""

    time_s: float
    replica: int
    state: str  # off, starting, serving or draining
    added_gpus: int  # to those that are billed


class Log:
    def __init__(self, requests: int) -> None:
        self.arrival_s = [nan] * requests
        self.first_token_s = [nan] * requests
        self.finish_s = [nan] * requests
        self.replica = [-1] * requests  # that decoded it
        self.prefill_replica = [-1] * requests  # where there is a pool of them
        self.cached_tokens = [0] * requests  # of its prompt
        self.transfer_s = [nan] * requests  # of its KV between the pools, with the handoff
        self.stretch_values = array("d")
        self._extras = array("d")
        self.pauses: list[tuple[int, float]] = []  # replica, and a gap between tokens that preemption made
        self.moves: list[Move] = []
        self.scalings: list[Scaling] = []
        self.reclaim_delays_s: list[float] = []
        self.counts: Counter[str] = Counter()

    def add_extras(self, *values: float) -> None:
        """To the latest row."""
        self._extras.fromlist([len(self.stretch_values) // (len(COUNTS) + len(TIMES)) - 1, *values])

    def stretches(self) -> Stretches:
        logged = np.frombuffer(self.stretch_values).reshape(-1, len(COUNTS) + len(TIMES)).T
        counts, times_s = logged[: len(COUNTS)].view(np.int64), logged[len(COUNTS) :]
        columns = dict(zip(COUNTS + TIMES, [*counts.astype(float, "C"), *times_s.copy()], strict=True))
        extras, given = (
            np.zeros((len(EXTRAS), logged.shape[1])),
            np.array(self._extras).reshape(-1, 1 + len(EXTRAS)),
        )
        rows = Stretches(**columns, **dict(zip(EXTRAS, extras, strict=True)))
        rows.all_tokens[:], rows.gain[:], rows.microbatches[:] = rows.tokens, 1, 1
        extras[:, given[:, 0].astype(int)] = given[:, 1:].T
        if not (rows.microbatches > 1).any():
            return rows
        means = ("tokens", "emitted", "decodes", "first_context_tokens", "prefill_attention_s", "all_tokens")
        return rows._replace(
            iterations=rows.iterations * rows.microbatches,
            streamed_bytes=rows.streamed_bytes * rows.microbatches,
            **{name: getattr(rows, name) / rows.microbatches for name in (*means, "gain")},
        )
