"""The compiled loop's state, as arrays of records, and its queues."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rackcast.models.serving.engine.log import COUNTS, TIMES
from rackcast.models.simulation.compiled import called

Record = Any
Records = NDArray[Any]

NONE = -1
BOTH, PREFILL, DECODE = range(3)  # roles
WAITING, JOINING, POSTED = range(3)  # a replica's queues
TABLES = ("by_tokens_s", "by_emitted_s", "by_decodes_s", "context_token_s", "launch_s", "pair_s")
BY_TOKENS, BY_EMITTED, BY_DECODES, CONTEXT_TOKEN, LAUNCH, PAIR = range(len(TABLES))
SEND, HAND_ON, POST, BEGIN_COPY, END_LEG, END_STRETCH, SAMPLE = range(7)  # what an event does
SERIALS = 2**56  # an event's `order` is its kind times this, plus its serial number
USES = 4  # links on a leg's path: two at its source, then two at its destination


def _record(whole: str = "", real: str = "", flags: str = "", **others: Any) -> np.dtype[np.void]:
    kinds = ((whole, "i8"), (real, "f8"), (flags, "?"))
    fields = [(name, kind) for names, kind in kinds for name in names.split()]
    return np.dtype(fields + list(others.items()), align=True)


RUN = _record(
    "requests clients next_request open_requests events serial woken rows pauses samples most_samples "
    "preemptions admissions quiet_ticks legs_each legs leg_order scaleup_domain",
    "now_s span_s advanced_s handoff_s",
    "has_pools is_pushed has_worked",
    latency_s=("f8", 2),  # of a peer's link, and of a remote one
)
REPLICA = _record(
    "index role pool first_gpu gpus token_budget max_sequences block_tokens block_bytes state_blocks "
    "most_blocks room_blocks decode_reserve_tokens load running returning prefilling promised_blocks blocks "
    "step context_tokens batch chunks decodes tokens emitted rounds end_order legs_left",
    "output_reserve_share prefill_floor_s prefill_attention_s start_s first_s growth_s",
    "mixes_batches splits_prompts reserves_output blocked iterating is_woken communicates",
    first=("i8", 3),  # of each queue
    last=("i8", 3),
)
# With pools, a request has a second row for its prompt, `requests` rows further on.
REQUEST = _record(
    "prompt_tokens remaining final_blocks unused_blocks rank_bytes computed joined_step phase chunk_tokens "
    "admission replica next",
    "due_s arrival_s first_token_s finish_s preempted_s handed_s transfer_s",
    "is_served",
)
EVENT = _record("order action subject", "time_s")
LEG = _record(real="left_bytes bytes_per_s")
LINK = _record("replica touched", "bytes_per_s collective_bytes_per_s carried_bytes")
ROW = _record(" ".join(COUNTS), " ".join(TIMES))
PAUSE = _record("replica", "gap_s")
MEMORY = _record("blocks live_bytes unmet_bytes", "time_s")


class Wires(NamedTuple):
    """The legs of the copies under way, and what `fill` needs to share the links among them."""

    legs: Records  # `legs_each` for every replica
    links: Records  # by GPU, tier and use
    refreshes: NDArray[np.int64]  # one count; a link that is `touched` has the number of the next
    moving: NDArray[np.int64]  # oldest first
    near: NDArray[np.int64]
    first_use: NDArray[np.int64]
    link: NDArray[np.int64]
    weight: NDArray[np.float64]
    spare: NDArray[np.float64]
    rising: NDArray[np.float64]
    speed: NDArray[np.float64]


class State(NamedTuple):
    run: Records  # one record
    replicas: Records
    requests: Records
    events: Records  # a binary heap
    costs: NDArray[np.float64]  # by pool, table and count
    endings: NDArray[np.int64]  # by replica: its batch, with the soonest to end last
    chunks: NDArray[np.int64]
    by_phase: NDArray[np.int64]
    woken: NDArray[np.int64]
    by_gpu: NDArray[np.int64]  # its replica
    rows: Records
    pauses: Records
    samples: Records  # by tick and replica


@called
def post(state: State, time_s: float, kind: int, action: int, subject: int) -> int:
    """Returns the event's order, which no other has."""
    run, events = state.run[0], state.events
    run.serial += 1
    order: int = kind * SERIALS + run.serial
    gap = run.events
    run.events += 1
    while gap and not _precedes(events[(gap - 1) // 2], time_s, order):
        events[gap] = events[(gap - 1) // 2]
        gap = (gap - 1) // 2
    event = events[gap]
    event.time_s, event.order, event.action, event.subject = time_s, order, action, subject
    return order


@called
def drop_first_event(state: State) -> None:
    run, events, gap = state.run[0], state.events, 0
    run.events -= 1
    last = events[run.events]
    while 2 * gap + 1 < run.events:
        child = 2 * gap + 1
        if child + 1 < run.events and _precedes(events[child + 1], events[child].time_s, events[child].order):
            child += 1
        if not _precedes(events[child], last.time_s, last.order):
            break
        events[gap], gap = events[child], child
    events[gap] = last


@called
def _precedes(event: Record, time_s: float, order: int) -> bool:
    return bool(event.time_s < time_s or (event.time_s == time_s and event.order < order))


@called
def append(requests: Records, replica: Record, queue: int, index: int) -> None:
    requests[index].next = NONE
    if replica.first[queue] == NONE:
        replica.first[queue] = index
    else:
        requests[replica.last[queue]].next = index
    replica.last[queue] = index


@called
def append_left(requests: Records, replica: Record, queue: int, index: int) -> None:
    if replica.first[queue] == NONE:
        replica.last[queue] = index
    requests[index].next, replica.first[queue] = replica.first[queue], index


@called
def pop_left(requests: Records, replica: Record, queue: int) -> int:
    index: int = replica.first[queue]
    replica.first[queue] = requests[index].next
    return index


@called
def wake(state: State, replica: Record) -> None:
    if not replica.is_woken:
        replica.is_woken, state.woken[state.run[0].woken] = True, replica.index
        state.run[0].woken += 1
