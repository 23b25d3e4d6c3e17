"""What a run records, from which every metric is worked out afterwards."""

from array import array
from collections import Counter
from math import nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Stretches(NamedTuple):
    """A row for each run of like iterations of one replica. Counts of tokens are per iteration."""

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


class Move(NamedTuple):
    """A change in where weights are."""

    time_s: float
    replica: int
    kind: str  # evict, wake, offload, demote, promote, rehome or reclaim
    size_bytes: int  # all ranks
    migration: bool  # chosen by the controller, not forced by a shortage


class Log:
    def __init__(self, requests: int) -> None:
        self.arrival_s = [nan] * requests
        self.first_token_s = [nan] * requests
        self.finish_s = [nan] * requests
        self.stretch_values = array("d")
        self.pauses: list[tuple[int, float]] = []  # replica, and a gap between tokens that preemption made
        self.moves: list[Move] = []
        self.reclaim_delays_s: list[float] = []
        self.counts: Counter[str] = Counter()

    def stretches(self) -> Stretches:
        return Stretches(*np.array(self.stretch_values).reshape(-1, len(Stretches._fields)).T)
