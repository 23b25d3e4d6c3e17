"""Requests on their way in, between the pools and out, as in `routing.py` and `engine/disaggregation.py`."""

from rackcast.models.serving.compiled import links
from rackcast.models.serving.compiled.scheduler import begin, end_prompt, release
from rackcast.models.serving.compiled.state import (
    JOINING,
    NONE,
    POSTED,
    PREFILL,
    SEND,
    WAITING,
    Record,
    State,
    Wires,
    append,
    pop_left,
    post,
    wake,
)
from rackcast.models.serving.engine.events import ARRIVAL
from rackcast.models.simulation.compiled import called, inlined


@inlined
def send(state: State, wires: Wires, clients: int) -> None:
    """Route the next request of so many clients or, in an open loop, all that are due."""
    run = state.run[0]
    while run.next_request < run.requests and (clients or not run.clients):
        request = state.requests[run.next_request]
        if not run.clients and request.due_s > run.now_s:
            post(state, request.due_s, ARRIVAL, SEND, 0)
            return
        request.arrival_s = run.now_s
        if request.is_served:
            deliver(state, wires, run.next_request, run.has_pools and not run.is_pushed)
            clients -= 1
        else:
            run.open_requests -= 1
        run.next_request += 1


@called
def deliver(state: State, wires: Wires, index: int, to_prefill: bool) -> None:
    replicas, chosen = state.replicas, NONE
    for at in range(len(replicas)):
        if (replicas[at].role == PREFILL) == to_prefill and (
            chosen == NONE or replicas[at].load < replicas[chosen].load
        ):
            chosen = at
    index += to_prefill * state.run[0].requests
    state.requests[index].replica = chosen
    append(state.requests, replicas[chosen], WAITING, index)
    wake(state, replicas[chosen])
    _add_load(state, wires, replicas[chosen], 1)


@called
def _add_load(state: State, wires: Wires, replica: Record, requests: int) -> None:
    """Its collectives start or stop with its first and last request."""
    replica.load += requests
    if replica.load in (0, requests) and replica.gpus > 1 and state.run[0].legs:
        links.refresh(state, wires, True)


@called
def finished(state: State, wires: Wires, replica: Record, requests: int) -> None:
    run = state.run[0]
    _add_load(state, wires, replica, -requests)
    run.open_requests -= requests
    if run.clients and run.next_request < run.requests:
        post(state, run.now_s, ARRIVAL, SEND, requests)


@inlined
def post_copy(state: State, wires: Wires, index: int) -> None:
    prompt = index + state.run[0].requests
    source = state.replicas[state.requests[prompt].replica]
    append(state.requests, source, POSTED, prompt)
    if source.first[POSTED] == prompt:
        links.copy(state, wires, source)


@inlined
def arrived(state: State, wires: Wires, source: Record) -> Record:
    """Returns the replica that now has the KV."""
    run, prompt = state.run[0], pop_left(state.requests, source, POSTED)
    if source.first[POSTED] != NONE:
        links.copy(state, wires, source)
    release(source, state.requests[prompt], state.requests[prompt].computed)
    _add_load(state, wires, source, -1)
    if source.blocked:
        wake(state, source)
    request = state.requests[prompt - run.requests]
    request.transfer_s, destination = run.now_s - request.handed_s, state.replicas[request.replica]
    append(state.requests, destination, JOINING, prompt - run.requests)
    return destination


@called
def join(state: State, wires: Wires, replica: Record) -> None:
    """Those whose KV has come, if the replica is between iterations."""
    wake(state, replica)
    while not replica.iterating and replica.first[JOINING] != NONE:
        index = pop_left(state.requests, replica, JOINING)
        request = state.requests[index]
        replica.returning -= 1
        begin(state, replica, request)
        request.computed = request.prompt_tokens
        if end_prompt(state, replica, index, state.run[0].now_s):
            finished(state, wires, replica, 1)
