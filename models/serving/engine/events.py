"""Simulated time."""

from collections.abc import Callable
from heapq import heappush
from itertools import count

Action = Callable[[], None]

# At equal times, events happen in this order.
TRANSFER_END, ITERATION_END, ARRIVAL, TICK = range(4)


class Events:
    __slots__ = ("_sequence", "now_s", "queue")

    def __init__(self) -> None:
        self.now_s = 0.0
        self.queue: list[tuple[float, int, int, Action]] = []
        self._sequence = count()

    def at(self, time_s: float, kind: int, action: Action) -> None:
        heappush(self.queue, (time_s, kind, next(self._sequence), action))
