"""A binary heap of events that can be moved. Ties go to the lower number, so runs repeat exactly."""

from typing import NamedTuple

import numpy as np

from rackcast.models.simulation.compiled import compiled
from rackcast.models.simulation.graph import NONE, Floats, Ints


class EventQueue(NamedTuple):
    time_s: Floats
    event: Ints
    place: Ints
    # One element, because a tuple's own fields can't change.
    size: Ints


def empty_queue(events: int) -> EventQueue:
    place = np.full(events, NONE, np.int32)
    return EventQueue(np.empty(events), np.empty(events, np.int32), place, np.zeros(1, np.int32))


@compiled
def schedule(queue: EventQueue, event: int, time_s: float) -> None:
    """Add an event, or move it if it is queued."""
    place = queue.place[event]
    if place == NONE:
        place = queue.size[0]
        queue.size[0] += 1
    _settle(queue, place, event, time_s)


@compiled
def pop(queue: EventQueue) -> int:
    first: int = queue.event[0]
    queue.size[0] -= 1
    last = queue.size[0]
    if last > 0:
        _settle(queue, 0, queue.event[last], queue.time_s[last])
    queue.place[first] = NONE
    return first


@compiled
def _settle(queue: EventQueue, start: int, event: int, time_s: float) -> None:
    """Move the gap at `start` up or down until the event belongs in it."""
    times_s, events, size = queue.time_s, queue.event, queue.size[0]
    gap = start
    while True:
        other = (gap - 1) // 2
        if gap == 0 or (times_s[other], events[other]) < (time_s, event):
            other = 2 * gap + 1
            if other + 1 < size and (times_s[other + 1], events[other + 1]) < (times_s[other], events[other]):
                other += 1
            if other >= size or (time_s, event) < (times_s[other], events[other]):
                break
        times_s[gap], events[gap] = times_s[other], events[other]
        queue.place[events[gap]] = gap
        gap = other
    times_s[gap], events[gap] = time_s, event
    queue.place[event] = gap
