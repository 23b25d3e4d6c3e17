"""Simulated time."""

from collections.abc import Callable
from heapq import heappush

Action = Callable[[], None]

# At equal times, events happen in this order.
TRANSFER_END, ITERATION_END, ARRIVAL, TICK = range(4)

TICK_S = 1.0
# After this many ticks with no request anywhere the controller is at rest, and sleeps until the next one.
IDLE_TICKS = 60
STUCK_TICKS = 1000


def no_progress(after_s: float) -> RuntimeError:
    return RuntimeError(f"The serving simulation made no progress after {after_s:.0f} s.")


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
