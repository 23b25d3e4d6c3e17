"""Match collectives across ranks, align the ranks' clocks, and tell transfer time from waiting."""

from dataclasses import dataclass, replace

import numpy as np

from rackcast.models.simulation.replay.recording import (
    NS,
    UNKNOWN,
    Exchange,
    Integers,
    ProcessGroup,
    RecordedJob,
    Records,
)
from rackcast.models.simulation.replay.sequences import END_TOLERANCE_NS, Communicator, communicators

MEETING = np.dtype(
    [
        ("exchange", np.int8),
        ("size_bytes", np.int64),
        ("group", np.int32),  # an index into `Meetings.groups`
        ("members", np.int32),  # recorded ranks that take part
        ("transfer_s", np.float64),
        ("absent_wait_s", np.float64),  # spent waiting for ranks that the trace doesn't hold
    ]
)


@dataclass(frozen=True)
class Meetings:
    """One row for each collective, however many ranks recorded it."""

    rows: Records
    groups: tuple[ProcessGroup, ...]
    of_operation: dict[int, Integers]  # by rank: each operation's row, or UNKNOWN
    clock_offset_ns: dict[int, int]  # how far each rank's clock is ahead of the first rank's


def clock_offsets_ns(ranks: list[int], found: list[Communicator]) -> dict[int, int]:
    """Collectives end together on all ranks. The pairs that share the most of them settle offsets first."""
    links = [
        (pairing, communicator.members[0].rank, calls.rank)
        for communicator in found
        for calls, pairing in zip(communicator.members[1:], communicator.pairings, strict=True)
        if pairing.agrees
    ]
    offsets = dict.fromkeys(ranks, 0)
    islands = {rank: [rank] for rank in ranks}
    for pairing, reference, other in sorted(links, key=lambda link: -link[0].pairs):
        if islands[reference] is islands[other]:
            continue
        shift_ns = offsets[reference] + pairing.offset_ns - offsets[other]
        # The island with the lowest rank keeps its clock.
        staying, moving = sorted((islands[reference], islands[other]), key=lambda island: island[0])
        shift_ns *= 1 if moving is islands[other] else -1
        for rank in moving:
            offsets[rank] += shift_ns
            islands[rank] = staying
        staying += moving
    return offsets


def _group_of(communicator: Communicator, job: RecordedJob) -> ProcessGroup:
    """Where the trace doesn't say: the ranks seen together if all were recorded, else the whole job."""
    group = communicator.group or ProcessGroup("", size=0)
    if group.size:
        return group
    seen = tuple(sorted(calls.rank for calls in communicator.members))
    if len(job.ranks) == job.world_size and len(seen) > 1:
        return replace(group, size=len(seen), ranks=seen)
    return replace(group, size=max(job.world_size, 2))


def _meet(communicator: Communicator, offsets: dict[int, int], timed: bool) -> tuple[Records, Integers]:
    """The group's meetings, and the meeting of each member's calls in turn."""
    members = communicator.members
    operations = np.concatenate([calls.operations for calls in members])
    clock_ns = np.concatenate([np.full(len(calls.indices), offsets[calls.rank]) for calls in members])
    place = np.concatenate([calls.first_place + np.arange(len(calls.indices)) for calls in members])
    place -= place.min()
    if timed:
        last_arrival_ns = np.full(place.max() + 1, np.iinfo(np.int64).min)
        np.maximum.at(last_arrival_ns, place, operations["start_ns"] - clock_ns)
        # A rank that left before another arrived, as a broadcast's root can, did not wait for it.
        alone = operations["end_ns"] - clock_ns + END_TOLERANCE_NS < last_arrival_ns[place]
        place[alone] = place.max() + 1 + np.arange(alone.sum())
    _, meeting, counts = np.unique(place, return_inverse=True, return_counts=True)
    rows = np.zeros(len(counts), MEETING)
    rows["members"], rows["size_bytes"], rows["transfer_s"] = counts, UNKNOWN, np.inf
    np.minimum.at(rows["transfer_s"], meeting, (operations["end_ns"] - operations["start_ns"]) * NS)
    np.maximum.at(rows["size_bytes"], meeting, operations["size_bytes"])
    # A member that knows more names the collective: "send_recv" is also how an all-to-all's kernel is named.
    for vague in (True, False):
        chosen = np.isin(operations["exchange"], (Exchange.OTHER, Exchange.SEND_RECV)) == vague
        rows["exchange"][meeting[chosen]] = operations["exchange"][chosen]
    return rows, meeting


def _split_off_absent_waits(rows: Records, group_size: int) -> None:
    """With peers missing, the quickest collective of the same kind and size shows the transfer time."""
    partial = (rows["members"] < group_size) & (rows["size_bytes"] != UNKNOWN)
    _, alike = np.unique(rows["size_bytes"] * len(Exchange) + rows["exchange"], return_inverse=True)
    quickest_s = np.full(len(rows), np.inf)
    np.minimum.at(quickest_s, alike, rows["transfer_s"])
    rows["absent_wait_s"] = partial * (rows["transfer_s"] - quickest_s[alike])
    rows["transfer_s"] -= rows["absent_wait_s"]


def match_collectives(job: RecordedJob) -> Meetings:
    found = communicators(job)
    offsets = clock_offsets_ns(list(job.ranks), found)
    of_operation = {
        rank: np.full(len(recording.operations), UNKNOWN) for rank, recording in job.ranks.items()
    }
    groups: dict[ProcessGroup, int] = {}
    tables, first_row = [np.zeros(0, MEETING)], 0
    for communicator in found:
        rows, meeting = _meet(communicator, offsets, job.first.timed)
        group = _group_of(communicator, job)
        rows["group"] = groups.setdefault(group, len(groups))
        # The ranks that the simulator folds away are copies of those that it writes.
        if job.first.simulated_on is None:
            _split_off_absent_waits(rows, group.size)
        ends = np.cumsum([len(calls.indices) for calls in communicator.members])
        for calls, own in zip(communicator.members, np.split(meeting, ends[:-1]), strict=True):
            of_operation[calls.rank][calls.indices] = first_row + own
        tables.append(rows)
        first_row += len(rows)
    return Meetings(np.concatenate(tables), tuple(groups), of_operation, offsets)
