"""The KV's copies from one pool to the other, which share the links as in `tiers/links.py`."""

from math import inf

from rackcast.models.network.max_min import fill
from rackcast.models.serving.compiled.state import (
    BEGIN_COPY,
    END_LEG,
    NONE,
    POSTED,
    USES,
    Record,
    State,
    Wires,
    post,
)
from rackcast.models.serving.engine.events import TRANSFER_END
from rackcast.models.serving.tiers.links import SAME_TIME_S
from rackcast.models.simulation.compiled import called, inlined

_fill = called(fill)


@called
def copy(state: State, wires: Wires, source: Record) -> None:
    """The first prompt that the source has posted. The legs are those of `kv_legs`."""
    run, latency_s = state.run[0], 0.0
    request = state.requests[source.first[POSTED] - run.requests]
    destination = state.replicas[request.replica]
    source.legs_left = legs = run.legs_each
    size_bytes = request.rank_bytes * destination.gpus
    for at in range(legs):
        leg = source.index * legs + at
        sender = source.first_gpu + at * source.gpus // legs
        receiver = destination.first_gpu + at * destination.gpus // legs
        tier = int(sender // run.scaleup_domain != receiver // run.scaleup_domain)
        latency_s = max(latency_s, run.latency_s[tier])
        wires.legs[leg].left_bytes = size_bytes // legs + (at < size_bytes % legs)
        for use in range(USES):
            link = (2 * (sender if 2 * use < USES else receiver) + tier) * USES + use
            wires.link[leg * USES + use] = link
            wires.links[link].carried_bytes += wires.legs[leg].left_bytes
    post(state, run.now_s + latency_s, TRANSFER_END, BEGIN_COPY, source.index)


@inlined
def begin(state: State, wires: Wires, source: Record) -> None:
    run = state.run[0]
    _advance(run, wires)
    for leg in range(source.index * run.legs_each, (source.index + 1) * run.legs_each):
        wires.moving[run.legs] = leg
        run.legs += 1
        _touch(wires, leg)
    refresh(state, wires, False)


@inlined
def end(state: State, wires: Wires, first: int) -> bool:
    """Returns whether that leg's copy has arrived."""
    run, going = state.run[0], 0
    _advance(run, wires)
    wires.legs[first].left_bytes = 0.0
    for at in range(run.legs):
        leg = wires.moving[at]
        is_own = leg // run.legs_each == first // run.legs_each
        if is_own and wires.legs[leg].left_bytes <= wires.legs[leg].bytes_per_s * SAME_TIME_S:
            _touch(wires, leg)
        else:
            wires.moving[going] = leg
            going += 1
    source = state.replicas[first // run.legs_each]
    source.legs_left -= run.legs - going
    run.legs = going
    refresh(state, wires, False)
    return not source.legs_left


@called
def _advance(run: Record, wires: Wires) -> None:
    for at in range(run.legs):
        leg = wires.legs[wires.moving[at]]
        leg.left_bytes -= leg.bytes_per_s * (run.now_s - run.advanced_s)
    run.advanced_s = run.now_s


@called
def _touch(wires: Wires, leg: int) -> None:
    """Mark its links for the coming refresh."""
    for use in range(leg * USES, (leg + 1) * USES):
        wires.links[wires.link[use]].touched = wires.refreshes[0] + 1


@called
def _is_touched(wires: Wires, leg: int) -> bool:
    is_touched = False
    for use in range(leg * USES, (leg + 1) * USES):
        is_touched |= wires.links[wires.link[use]].touched > wires.refreshes[0]
    return is_touched


@called
def refresh(state: State, wires: Wires, is_whole: bool) -> None:
    """Share out all links again, or only those connected to the ones touched."""
    run, near, known = state.run[0], 0, NONE
    _advance(run, wires)
    for at in range(len(state.replicas)):
        replica = state.replicas[at]
        if replica.communicates != (replica.gpus > 1 and replica.load > 0):
            replica.communicates, is_whole = not replica.communicates, True
    while near > known:
        known, near = near, 0
        for at in range(run.legs):
            if is_whole or _is_touched(wires, wires.moving[at]):
                _touch(wires, wires.moving[at])
                wires.near[near] = wires.moving[at]
                near += 1
    wires.refreshes[0] += 1
    _share(state, wires, near)
    run.leg_order, first, soonest_s = NONE, NONE, inf
    for at in range(run.legs):
        leg = wires.legs[wires.moving[at]]
        if leg.bytes_per_s > 0 and leg.left_bytes / leg.bytes_per_s < soonest_s:
            first, soonest_s = wires.moving[at], leg.left_bytes / leg.bytes_per_s
    if first != NONE:
        run.leg_order = post(state, run.now_s + max(soonest_s, 0.0), TRANSFER_END, END_LEG, first)


@called
def _share(state: State, wires: Wires, near: int) -> None:
    for at in range(near):
        for use in range(wires.near[at] * USES, (wires.near[at] + 1) * USES):
            link = wires.links[wires.link[use]]
            taken = link.collective_bytes_per_s * state.replicas[link.replica].communicates
            wires.spare[wires.link[use]] = link.bytes_per_s - taken
    legs, rates = wires.near[:near], wires.speed
    _fill(legs, wires.first_use, wires.link, wires.weight, wires.spare, wires.rising, rates, inf)
    for at in range(near):
        wires.legs[legs[at]].bytes_per_s = rates[at]
