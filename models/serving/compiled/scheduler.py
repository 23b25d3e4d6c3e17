"""What goes into a replica's next iteration, as in `engine/scheduler.py` and `engine/disaggregation.py`."""

from math import isnan

from rackcast.models.serving.compiled import batch
from rackcast.models.serving.compiled.batch import blocks_for, resize
from rackcast.models.serving.compiled.state import (
    DECODE,
    HAND_ON,
    NONE,
    POST,
    PREFILL,
    WAITING,
    Record,
    State,
    append_left,
    pop_left,
    post,
    wake,
)
from rackcast.models.serving.engine.events import TRANSFER_END
from rackcast.models.serving.engine.scheduler import MOST_RESERVED_TOKENS
from rackcast.models.simulation.compiled import called, inlined


@inlined
def form_batch(state: State, replica: Record) -> bool:
    replica.blocked, replica.tokens, replica.decodes = False, 0, 0
    has_prompts = replica.first[WAITING] != NONE or replica.prefilling != NONE
    if replica.mixes_batches:
        if _add_decodes(state, replica) and has_prompts:
            _add_prefills(state, replica)
    else:
        blocks = batch.next_blocks(state, replica)
        if has_prompts and resize(replica, blocks):
            _add_prefills(state, replica)
            resize(replica, -blocks)
        if not replica.chunks:
            _add_decodes(state, replica)
    return bool(replica.tokens > 0)


@called
def _add_decodes(state: State, replica: Record) -> bool:
    undisturbed = True
    while not resize(replica, batch.next_blocks(state, replica)):
        _preempt_youngest(state, replica)
        replica.blocked, undisturbed = True, False
    replica.tokens = replica.decodes = replica.batch
    return undisturbed


@called
def _add_prefills(state: State, replica: Record) -> None:
    left, index = replica.token_budget - replica.tokens, replica.prefilling
    while left and (index != NONE or replica.first[WAITING] != NONE):
        if index == NONE:
            head = state.requests[replica.first[WAITING]]
            is_whole = not replica.splits_prompts and replica.role != DECODE
            if is_whole and left < head.prompt_tokens <= replica.token_budget:
                break
            index = _admit(state, replica)
            if index == NONE:
                break
        request = state.requests[index]
        request.chunk_tokens = min(request.prompt_tokens - request.computed, left)
        state.chunks[replica.index, replica.chunks] = index
        replica.chunks += 1
        replica.tokens += request.chunk_tokens
        left, index = left - request.chunk_tokens, NONE


@called
def _admit(state: State, replica: Record) -> int:
    while replica.first[WAITING] != NONE and replica.running + replica.returning < replica.max_sequences:
        request = state.requests[replica.first[WAITING]]
        promised = replica.promised_blocks + request.final_blocks
        blocks = blocks_for(replica, request, request.prompt_tokens)
        spare_blocks = _spare_blocks(replica, request.final_blocks - blocks)
        overpromised = replica.reserves_output and promised > replica.most_blocks
        if overpromised or not resize(replica, blocks + spare_blocks):
            replica.blocked = True
            break
        resize(replica, -spare_blocks)
        replica.promised_blocks = promised
        index = pop_left(state.requests, replica, WAITING)
        if replica.role != DECODE or not isnan(request.preempted_s):
            begin(state, replica, request)
            return index
        replica.returning += 1
        go_on(state, index, not state.run[0].is_pushed)
    return NONE


@called
def _spare_blocks(replica: Record, answer_blocks: int) -> int:
    others = replica.running + replica.returning
    if not others or replica.role == PREFILL:
        return 0
    if replica.role == DECODE:
        return int((others + 1) * replica.decode_reserve_tokens // replica.block_tokens)
    if not replica.output_reserve_share:
        return 0
    most_blocks = MOST_RESERVED_TOKENS // replica.block_tokens
    growth_blocks = min(max(replica.promised_blocks - replica.blocks, 0), others * most_blocks)
    return int(min(answer_blocks, most_blocks)) + int(replica.output_reserve_share * growth_blocks)


@called
def begin(state: State, replica: Record, request: Record) -> None:
    replica.running += 1
    state.run[0].admissions = request.admission = state.run[0].admissions + 1


@called
def go_on(state: State, index: int, has_both: bool) -> None:
    """The KV moves once both pools have the request. Until then, the request goes to the other pool."""
    run = state.run[0]
    if has_both:
        state.requests[index].handed_s = run.now_s
    post(state, run.now_s + has_both * run.handoff_s, TRANSFER_END, POST if has_both else HAND_ON, index)


@called
def _preempt_youngest(state: State, replica: Record) -> None:
    requests, index, place = state.requests, replica.prefilling, NONE
    for at in range(replica.batch):
        other = state.endings[replica.index, at]
        if index == NONE or requests[other].admission > requests[index].admission:
            index, place = other, at
    request = requests[index]
    replica.running -= 1
    append_left(requests, replica, WAITING, index)
    wake(state, replica)
    state.run[0].preemptions += 1
    if place == NONE:
        release(replica, request, request.prompt_tokens)
        replica.prefilling = NONE
    else:
        batch.remove(state, replica, place)
        release(replica, request, request.computed)
        request.preempted_s, request.prompt_tokens = state.run[0].now_s, request.computed + 1
    request.computed = 0


@called
def release(replica: Record, request: Record, tokens: int) -> None:
    replica.promised_blocks -= request.final_blocks
    replica.blocks -= blocks_for(replica, request, tokens)


@called
def complete(state: State, replica: Record, end_s: float) -> int:
    finished = 0
    while replica.batch and batch.last_step(batch.soonest(state, replica)) <= replica.step:
        request = batch.soonest(state, replica)
        batch.remove(state, replica, replica.batch - 1)
        finish(replica, request, end_s)
        finished += 1
    for at in range(replica.chunks):
        index = state.chunks[replica.index, at]
        request = state.requests[index]
        request.computed += request.chunk_tokens
        replica.prefilling = index if request.computed < request.prompt_tokens else NONE
        if replica.prefilling != NONE:
            continue
        if replica.role == PREFILL:
            replica.running -= 1
            index -= state.run[0].requests
            state.requests[index].first_token_s = end_s  # until the decode replica streams it
            go_on(state, index, state.run[0].is_pushed)
        else:
            finished += end_prompt(state, replica, index, end_s)
    replica.chunks = 0
    return finished


@called
def end_prompt(state: State, replica: Record, index: int, end_s: float) -> bool:
    """Emit a token, and return whether that was the last."""
    request, run = state.requests[index], state.run[0]
    if isnan(request.preempted_s):
        request.first_token_s = end_s
    else:
        pause = state.pauses[run.pauses]
        pause.replica, pause.gap_s = replica.index, end_s - request.preempted_s
        run.pauses += 1
    request.remaining -= 1
    if request.remaining:
        batch.add(state, replica, index)
        return False
    finish(replica, request, end_s)
    return True


@called
def finish(replica: Record, request: Record, end_s: float) -> None:
    replica.running -= 1
    release(replica, request, request.computed)
    request.finish_s = end_s
