"""The event loop and its tick, as in `cluster.py`."""

from rackcast.models.serving.compiled import links, routing, stretch
from rackcast.models.serving.compiled.batch import blocks_for
from rackcast.models.serving.compiled.state import (
    BEGIN_COPY,
    END_LEG,
    END_STRETCH,
    HAND_ON,
    NONE,
    POST,
    SAMPLE,
    SEND,
    WAITING,
    Record,
    State,
    Wires,
    drop_first_event,
    post,
    wake,
)
from rackcast.models.serving.engine.events import IDLE_TICKS, STUCK_TICKS, TICK, TICK_S
from rackcast.models.simulation.compiled import called, entry_point, inlined


@entry_point
def advance(state: State, wires: Wires, until_s: float) -> None:
    """To the last request's end or `until_s`, or until one of the arrays that it fills is half full."""
    run = state.run[0]
    while run.open_requests and run.now_s < until_s and run.quiet_ticks <= STUCK_TICKS:
        if 2 * run.rows > len(state.rows) or 2 * run.pauses > len(state.pauses):
            return
        if 2 * run.events > len(state.events) or run.samples == len(state.samples):
            return
        event = state.events[0]
        run.now_s, order, action, subject = event.time_s, event.order, event.action, event.subject
        drop_first_event(state)
        _act(state, wires, order, action, subject)
        while run.woken:
            run.woken -= 1
            replica = state.replicas[state.woken[run.woken]]
            replica.is_woken = False
            if replica.iterating:
                stretch.cut(state, replica)
            elif replica.load:
                stretch.start(state, replica)


@inlined
def _act(state: State, wires: Wires, order: int, action: int, subject: int) -> None:
    run = state.run[0]
    if action == END_STRETCH:
        replica = state.replicas[subject]
        if order == replica.end_order:  # and was not cut
            requests = stretch.end(state, replica)
            if requests:
                routing.finished(state, wires, replica, requests)
            routing.join(state, wires, replica)
    elif action == SEND:
        routing.send(state, wires, subject)
    elif action == HAND_ON:
        routing.deliver(state, wires, subject, run.is_pushed)
    elif action == POST:
        routing.post_copy(state, wires, subject)
    elif action == BEGIN_COPY:
        links.begin(state, wires, state.replicas[subject])
    elif action == END_LEG:
        if order == run.leg_order and links.end(state, wires, subject):
            source = state.replicas[subject // run.legs_each]
            routing.join(state, wires, routing.arrived(state, wires, source))
    else:
        _tick(state)


@inlined
def _tick(state: State) -> None:
    run, has_load = state.run[0], False
    for index in state.by_gpu:
        if state.replicas[index].iterating:
            stretch.catch_up(state, state.replicas[index])
    for index in range(len(state.replicas)):
        replica = state.replicas[index]
        if replica.load and not replica.iterating:
            wake(state, replica)
        has_load |= replica.load > 0
        run.has_worked |= replica.iterating
        _sample(state, replica, state.samples[run.samples, index])
    run.samples += 1
    run.quiet_ticks, run.has_worked = 0 if run.has_worked else run.quiet_ticks + 1, False
    tick_s = max(TICK_S, max(run.span_s, run.now_s) // run.most_samples)
    next_s = run.now_s + tick_s
    if run.quiet_ticks >= IDLE_TICKS and not has_load:
        run.quiet_ticks = IDLE_TICKS
        next_s = max(next_s, state.requests[run.next_request].due_s // tick_s * tick_s)
    post(state, next_s, TICK, SAMPLE, 0)


@called
def _sample(state: State, replica: Record, sample: Record) -> None:
    """What `MemoryUsage` reads of a replica."""
    tokens, blocks, has_prefilling = replica.context_tokens, 0, replica.prefilling == NONE
    for at in range(replica.batch):
        blocks += blocks_for(replica, state.requests[state.endings[replica.index, at]], 0)
    for at in range(replica.chunks + 1):
        index = state.chunks[replica.index, at] if at < replica.chunks else replica.prefilling
        if at < replica.chunks or not has_prefilling:
            has_prefilling |= index == replica.prefilling
            tokens += state.requests[index].prompt_tokens
            blocks += blocks_for(replica, state.requests[index], 0)
    sample.time_s, sample.blocks, sample.unmet_bytes = state.run[0].now_s, replica.blocks, 0
    sample.live_bytes = tokens * (replica.block_bytes // replica.block_tokens) + blocks * replica.block_bytes
    index, slots = replica.first[WAITING], replica.max_sequences - replica.running - replica.returning
    while replica.blocked and index != NONE and slots > 0:
        request = state.requests[index]
        sample.unmet_bytes += blocks_for(replica, request, request.prompt_tokens) * replica.block_bytes
        index, slots = request.next, slots - 1
