"""A replica's blocks and its decoding requests, as in `engine/own_memory.py` and `engine/decoding.py`."""

from rackcast.models.serving.compiled.state import Record, State
from rackcast.models.simulation.compiled import called


@called
def blocks_for(replica: Record, request: Record, tokens: int) -> int:
    return int(replica.state_blocks - -tokens // replica.block_tokens - request.unused_blocks)


@called
def resize(replica: Record, extra_blocks: int) -> bool:
    if replica.blocks + extra_blocks > replica.room_blocks:
        return False
    replica.blocks += extra_blocks
    return True


@called
def last_step(request: Record) -> int:
    return int(request.joined_step + request.remaining)


@called
def add(state: State, replica: Record, index: int) -> None:
    request, endings, at = state.requests[index], state.endings[replica.index], replica.batch
    request.joined_step = replica.step
    request.phase = (replica.step - request.computed) % replica.block_tokens
    state.by_phase[replica.index, request.phase] += 1
    replica.context_tokens += request.computed
    while at and last_step(state.requests[endings[at - 1]]) < last_step(request):
        endings[at] = endings[at - 1]
        at -= 1
    endings[at] = index
    replica.batch += 1


@called
def remove(state: State, replica: Record, place: int) -> None:
    endings = state.endings[replica.index]
    request = state.requests[endings[place]]
    replica.batch -= 1
    for at in range(place, replica.batch):
        endings[at] = endings[at + 1]
    state.by_phase[replica.index, request.phase] -= 1
    request.computed += replica.step - request.joined_step
    request.remaining -= replica.step - request.joined_step
    replica.context_tokens -= request.computed


@called
def soonest(state: State, replica: Record) -> Record:
    return state.requests[state.endings[replica.index, replica.batch - 1]]


@called
def next_blocks(state: State, replica: Record) -> int:
    return int(state.by_phase[replica.index, replica.step % replica.block_tokens])


@called
def later_blocks(state: State, replica: Record, steps: int) -> int:
    blocks: int = steps // replica.block_tokens * replica.batch
    for step in range(replica.step + 1, replica.step + 1 + steps % replica.block_tokens):
        blocks += state.by_phase[replica.index, step % replica.block_tokens]
    return blocks
