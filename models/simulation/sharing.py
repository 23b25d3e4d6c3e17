"""Max-min fair sharing of links among the transfers in flight.

A transfer's speed is a share of its uncontended speed, so at most 1, and it takes `weight` times that of
each link it uses. All speeds rise together; those that meet a full link stop, and the rest rise on. When
a flow starts or ends, only the transfers joined to it through overbooked links are solved again.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rackcast.models.simulation.compiled import compiled
from rackcast.models.simulation.event_queue import EventQueue, schedule
from rackcast.models.simulation.graph import NONE, Ints, Routes, Transfers, offsets

# Links whose fill levels differ by less than this fill in the same round; it only absorbs rounding.
SAME_LEVEL = 1 + 1e-12
UNSOLVED = -1.0

TRANSFER_STATE = np.dtype(
    [
        ("left_s", "f8"),  # of the current flow at full speed, as of updated_s
        ("updated_s", "f8"),
        ("speed", "f8"),
        ("fair_speed", "f8"),
        ("flow", "i4"),
        ("slot_offset", "i4"),  # a use's slot is its index plus this
        ("moving", "?"),
        ("affected", "?"),
    ],
    align=True,
)
LINK_STATE = np.dtype(
    [
        ("busy_s", "f8"),
        ("carried_bytes", "f8"),
        ("peak_share", "f8"),  # exact while overbooked; otherwise what its flows would take at full speed
        ("booked", "f8"),  # its flows' weights
        ("flows", "i4"),
        ("spare", "f8"),
        ("rising_weight", "f8"),
        ("first_slot", "i4"),
        ("affected", "?"),
    ],
    align=True,
)
SLOT = np.dtype([("transfer", "i4"), ("flow", "i4"), ("next", "i4")])


class Traffic(NamedTuple):
    transfers: NDArray[Any]
    links: NDArray[Any]
    # Each link's flows form a linked list, in which every use by every transfer has a slot of its own.
    slots: NDArray[Any]
    affected_transfers: Ints
    affected_links: Ints
    affected_link_count: Ints


def no_traffic(transfers: Transfers, routes: Routes) -> Traffic:
    first_use = routes.first_use[routes.first_flow]
    first_slot = offsets(np.diff(first_use)[transfers.route])
    states = np.zeros(len(transfers.route), TRANSFER_STATE)
    states["flow"] = routes.first_flow[transfers.route]
    states["slot_offset"] = first_slot[:-1] - first_use[transfers.route]
    links = np.zeros(len(routes.link_speed), LINK_STATE)
    links["first_slot"] = NONE
    scratch = np.empty(len(states), np.int32), np.empty(len(links), np.int32), np.zeros(1, np.int32)
    return Traffic(states, links, np.empty(first_slot[-1], SLOT), *scratch)


@compiled
def start_flow(traffic: Traffic, routes: Routes, transfer: int, moving_s: float, now_s: float) -> None:
    """Put the transfer's current flow on its links at full speed, until `reshare` says otherwise."""
    state = traffic.transfers[transfer]
    state["moving"], state["left_s"], state["updated_s"], state["speed"] = True, moving_s, now_s, 1.0
    flow = state["flow"]
    for use in range(routes.first_use[flow], routes.first_use[flow + 1]):
        link, slot = traffic.links[routes.link[use]], traffic.slots[state["slot_offset"] + use]
        slot["transfer"], slot["flow"], slot["next"] = transfer, flow, link["first_slot"]
        link["first_slot"] = state["slot_offset"] + use
        link["booked"] += routes.weight[use]
        link["flows"] += 1
        if not _affect_if_overbooked(traffic, routes, routes.link[use]):
            link["peak_share"] = max(link["peak_share"], link["booked"] / routes.link_speed[routes.link[use]])


@compiled
def end_flow(traffic: Traffic, routes: Routes, transfer: int, now_s: float) -> None:
    state = traffic.transfers[transfer]
    _advance(traffic, routes, transfer, now_s)
    for use in range(routes.first_use[state["flow"]], routes.first_use[state["flow"] + 1]):
        _affect_if_overbooked(traffic, routes, routes.link[use])
        link = traffic.links[routes.link[use]]
        link["flows"] -= 1
        # An idle link starts from zero again, so that rounding doesn't build up.
        link["booked"] = link["booked"] - routes.weight[use] if link["flows"] else 0.0
    state["moving"] = False
    state["flow"] += 1


@compiled
def reshare(traffic: Traffic, routes: Routes, queue: EventQueue, now_s: float) -> None:
    """Solve the speeds that the latest starts and ends can have changed, and move those flows' ends."""
    count = _gather(traffic, routes)
    _fill(traffic, routes, count)
    for index in range(count):
        transfer = traffic.affected_transfers[index]
        state = traffic.transfers[transfer]
        state["affected"] = False
        if state["fair_speed"] != state["speed"]:
            _advance(traffic, routes, transfer, now_s)
            state["speed"] = state["fair_speed"]
            schedule(queue, transfer, now_s + max(state["left_s"], 0.0) / state["speed"])
    for index in range(traffic.affected_link_count[0]):
        number = traffic.affected_links[index]
        link = traffic.links[number]
        link["affected"] = False
        link["peak_share"] = max(link["peak_share"], 1 - link["spare"] / routes.link_speed[number])
    traffic.affected_link_count[0] = 0


@compiled
def _affect_if_overbooked(traffic: Traffic, routes: Routes, number: int) -> bool:
    """A link with room for all its flows at full speed limits none of them, and needs no solving."""
    link = traffic.links[number]
    if not link["affected"] and link["booked"] > routes.link_speed[number] * SAME_LEVEL:
        link["affected"] = True
        traffic.affected_links[traffic.affected_link_count[0]] = number
        traffic.affected_link_count[0] += 1
    return bool(link["affected"])


@compiled
def _advance(traffic: Traffic, routes: Routes, transfer: int, now_s: float) -> None:
    """Book what the transfer has moved since its speed last changed."""
    state = traffic.transfers[transfer]
    done_s = (now_s - state["updated_s"]) * state["speed"]
    state["left_s"] -= done_s
    state["updated_s"] = now_s
    flow = state["flow"]
    for use in range(routes.first_use[flow], routes.first_use[flow + 1]):
        link = traffic.links[routes.link[use]]
        link["busy_s"] += done_s * routes.weight[use] / routes.link_speed[routes.link[use]]
        link["carried_bytes"] += done_s / routes.moving_s[flow] * routes.size_bytes[use]


@compiled
def _gather(traffic: Traffic, routes: Routes) -> int:
    """Spread from the affected links to all transfers joined to them, dropping ended flows on the way."""
    count = visited = 0
    while visited < traffic.affected_link_count[0]:
        number = traffic.affected_links[visited]
        visited += 1
        link = traffic.links[number]
        link["spare"] = routes.link_speed[number]
        place, link["first_slot"] = link["first_slot"], NONE
        while place != NONE:
            slot = traffic.slots[place]
            state, following = traffic.transfers[slot["transfer"]], slot["next"]
            if state["flow"] == slot["flow"]:
                slot["next"], link["first_slot"] = link["first_slot"], place
                if not state["affected"]:
                    state["affected"], state["fair_speed"] = True, UNSOLVED
                    traffic.affected_transfers[count] = slot["transfer"]
                    count += 1
                    for use in range(routes.first_use[slot["flow"]], routes.first_use[slot["flow"] + 1]):
                        _affect_if_overbooked(traffic, routes, routes.link[use])
            place = following
    return count


@compiled
def _fill(traffic: Traffic, routes: Routes, count: int) -> None:
    """Progressive filling: each round fixes the speed of the transfers on the links that fill next."""
    unsolved, level = count, 0.0
    while unsolved > 0:
        level = max(level, _next_level(traffic, routes, count))
        for index in range(count):
            state = traffic.transfers[traffic.affected_transfers[index]]
            if state["fair_speed"] != UNSOLVED:
                continue
            first, last = routes.first_use[state["flow"]], routes.first_use[state["flow"] + 1]
            stopped = level == 1.0
            for use in range(first, last):
                link = traffic.links[routes.link[use]]
                full = link["spare"] <= level * SAME_LEVEL * link["rising_weight"]
                stopped |= link["affected"] and full and routes.weight[use] > 0
            if stopped:
                state["fair_speed"] = level
                unsolved -= 1
                for use in range(first, last):
                    link = traffic.links[routes.link[use]]
                    link["spare"] -= level * routes.weight[use]
                    link["rising_weight"] -= routes.weight[use]


@compiled
def _next_level(traffic: Traffic, routes: Routes, count: int) -> float:
    """The speed at which the unsolved transfers fill a link, or 1 if they fill none."""
    for index in range(traffic.affected_link_count[0]):
        traffic.links[traffic.affected_links[index]]["rising_weight"] = 0.0
    for index in range(count):
        state = traffic.transfers[traffic.affected_transfers[index]]
        if state["fair_speed"] == UNSOLVED:
            for use in range(routes.first_use[state["flow"]], routes.first_use[state["flow"] + 1]):
                traffic.links[routes.link[use]]["rising_weight"] += routes.weight[use]
    level = 1.0
    for index in range(traffic.affected_link_count[0]):
        link = traffic.links[traffic.affected_links[index]]
        if link["rising_weight"] > 0 and link["spare"] * SAME_LEVEL < level * link["rising_weight"]:
            level = link["spare"] / link["rising_weight"]
    return level
