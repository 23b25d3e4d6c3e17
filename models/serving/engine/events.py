"""Simulated time."""

from collections.abc import Callable
from heapq import heappush

Action = Callable[[], None]

# At equal times, events happen in this order.
TRANSFER_END, ITERATION_END, ARRIVAL, TICK = range(4)


class Events:
    __slots__ = ("_posted", "now_s", "queue", "serial")

    def __init__(self) -> None:
        self.now_s = 0.0
        self.queue: list[tuple[float, int, int, Action]] = []
        self._posted = self.serial = 0  # `serial` is that of the event under way

    def at(self, time_s: float, kind: int, action: Action) -> int:
        """Returns the event's serial number."""
        self._posted = serial = self._posted + 1
        heappush(self.queue, (time_s, kind, serial, action))
        return serial
