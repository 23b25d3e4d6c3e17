import numpy as np
import pytest

from rackcast.models.simulation.event_queue import LANE_SLOTS, empty_queue, front, pop, schedule
from rackcast.models.simulation.graph import NONE


def take_next(queue):
    place = front(queue)
    return queue.time_s[place].item(), pop(queue, place)


@pytest.mark.parametrize("seed", range(3))
def test_events_leave_by_time_and_then_number_however_they_were_moved(seed):
    rng, queue, waiting, now_s = np.random.default_rng(seed), empty_queue(40), {}, 0.0
    for event, delay_s, pops in rng.integers([40, 3, 2], size=(5000, 3)).tolist():
        waiting[event] = now_s + delay_s
        schedule(queue, event, waiting[event])
        if pops:
            now_s, first = min((time_s, number) for number, time_s in waiting.items())
            assert take_next(queue) == (waiting.pop(first), first)


def test_events_in_order_overflow_the_lane_and_wrap_around_it():
    count = LANE_SLOTS + 100
    queue = empty_queue(count)
    for time_s in (1.0, 2.0):
        for event in range(count):
            schedule(queue, event, time_s)
        assert [take_next(queue) for _ in range(count)] == [(time_s, event) for event in range(count)]
        assert front(queue) == NONE
        schedule(queue, 0, time_s)
        take_next(queue)
