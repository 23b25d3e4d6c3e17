"""A queue of events that can be moved. Ties go to the lower number, so runs repeat exactly.

Ranks in lockstep schedule their events in order. Those join a ring buffer, the lane, which needs no sorting.
The rest go into a binary heap, and the next event is the earlier of the two fronts.
"""

from typing import NamedTuple

import numpy as np

from rackcast.models.simulation.compiled import compiled
from rackcast.models.simulation.graph import NONE, Floats, Ints

LANE_SLOTS = 2**13
HEAP_SIZE, LANE_FRONT, LANE_SIZE = range(3)


class EventQueue(NamedTuple):
    # The first LANE_SLOTS places are the lane, and the rest the heap.
    time_s: Floats
    event: Ints
    place: Ints  # of each event; a place in the lane that its event doesn't point to has been left
    counts: Ints  # an array, because a tuple's own fields can't change


def empty_queue(events: int) -> EventQueue:
    places = LANE_SLOTS + events
    place = np.full(events, NONE, np.int32)
    return EventQueue(np.empty(places), np.empty(places, np.int32), place, np.zeros(3, np.int32))


@compiled
def schedule(queue: EventQueue, event: int, time_s: float) -> None:
    """Add an event, or move it if it is queued."""
    counts, place = queue.counts, queue.place[event]
    if place >= LANE_SLOTS:
        _settle(queue, place - LANE_SLOTS, event, time_s)
        return
    if place != NONE:
        _leave_lane(queue, event)
    last = (counts[LANE_FRONT] + counts[LANE_SIZE] - 1) % LANE_SLOTS
    if counts[LANE_SIZE] == 0 or (counts[LANE_SIZE] < LANE_SLOTS and _precedes(queue, last, event, time_s)):
        _put(queue, (last + 1) % LANE_SLOTS, event, time_s)
        counts[LANE_SIZE] += 1
    else:
        counts[HEAP_SIZE] += 1
        _settle(queue, counts[HEAP_SIZE] - 1, event, time_s)


@compiled
def front(queue: EventQueue) -> int:
    """The place of the next event, or NONE."""
    in_lane: int = queue.counts[LANE_FRONT]
    if queue.counts[HEAP_SIZE] == 0:
        return in_lane if queue.counts[LANE_SIZE] else NONE
    if queue.counts[LANE_SIZE] and _precedes(
        queue, in_lane, queue.event[LANE_SLOTS], queue.time_s[LANE_SLOTS]
    ):
        return in_lane
    return LANE_SLOTS


@compiled
def pop(queue: EventQueue, place: int) -> int:
    """Take out the event at the `front`."""
    first: int = queue.event[place]
    if place < LANE_SLOTS:
        _leave_lane(queue, first)
        return first
    queue.counts[HEAP_SIZE] -= 1
    last = LANE_SLOTS + queue.counts[HEAP_SIZE]
    if last > LANE_SLOTS:
        _settle(queue, 0, queue.event[last], queue.time_s[last])
    queue.place[first] = NONE
    return first


@compiled
def _precedes(queue: EventQueue, place: int, event: int, time_s: float) -> bool:
    return bool((queue.time_s[place], queue.event[place]) < (time_s, event))


@compiled
def _put(queue: EventQueue, place: int, event: int, time_s: float) -> None:
    queue.time_s[place], queue.event[place], queue.place[event] = time_s, event, place


@compiled
def _leave_lane(queue: EventQueue, event: int) -> None:
    """Places that were left are dropped when they reach the front."""
    counts = queue.counts
    queue.place[event] = NONE
    while counts[LANE_SIZE] and queue.place[queue.event[counts[LANE_FRONT]]] != counts[LANE_FRONT]:
        counts[LANE_FRONT] = (counts[LANE_FRONT] + 1) % LANE_SLOTS
        counts[LANE_SIZE] -= 1


@compiled
def _settle(queue: EventQueue, start: int, event: int, time_s: float) -> None:
    """Move the heap's gap at `start` up or down until the event belongs in it."""
    times_s, events, size = queue.time_s[LANE_SLOTS:], queue.event[LANE_SLOTS:], queue.counts[HEAP_SIZE]
    gap = start
    while True:
        other = (gap - 1) // 2
        if gap == 0 or (times_s[other], events[other]) < (time_s, event):
            other = 2 * gap + 1
            if other + 1 < size and (times_s[other + 1], events[other + 1]) < (times_s[other], events[other]):
                other += 1
            if other >= size or (time_s, event) < (times_s[other], events[other]):
                break
        _put(queue, LANE_SLOTS + gap, events[other], times_s[other])
        gap = other
    _put(queue, LANE_SLOTS + gap, event, time_s)
