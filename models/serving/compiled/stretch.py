"""A run of like iterations of one replica, as in `engine/stretch.py` and `engine/timing.py`."""

from math import sqrt

from rackcast.models.serving.compiled import batch
from rackcast.models.serving.compiled.scheduler import complete, form_batch
from rackcast.models.serving.compiled.state import (
    BY_DECODES,
    BY_EMITTED,
    BY_TOKENS,
    CONTEXT_TOKEN,
    END_STRETCH,
    LAUNCH,
    PAIR,
    Record,
    State,
    post,
)
from rackcast.models.serving.engine.events import ITERATION_END
from rackcast.models.serving.pricing import LONGEST_PROMPT
from rackcast.models.simulation.compiled import called, inlined


@inlined
def start(state: State, replica: Record) -> None:
    if not form_batch(state, replica):
        return
    _time_iteration(state, replica)
    rounds = 1
    if not replica.chunks:
        rounds = batch.last_step(batch.soonest(state, replica)) - replica.step
        while (
            rounds > 1
            and batch.later_blocks(state, replica, rounds - 1) > replica.room_blocks - replica.blocks
        ):
            rounds //= 2
    replica.iterating, replica.rounds, replica.start_s = True, rounds, state.run[0].now_s
    replica.end_order = post(state, _time_after(replica, rounds), ITERATION_END, END_STRETCH, replica.index)


@called
def _time_iteration(state: State, replica: Record) -> None:
    costs, decodes = state.costs[replica.pool], replica.decodes
    replica.emitted = decodes
    attention_s = replica.prefill_floor_s if replica.chunks else 0.0
    for at in range(replica.chunks):
        request = state.requests[state.chunks[replica.index, at]]
        tokens, end = request.chunk_tokens, request.computed + request.chunk_tokens
        attention_s += tokens * (request.computed + tokens / 2) * costs[PAIR, min(end, LONGEST_PROMPT)]
        replica.emitted += end == request.prompt_tokens
    replica.prefill_attention_s, replica.growth_s = attention_s, decodes * costs[CONTEXT_TOKEN, decodes]
    first_s = (
        costs[BY_TOKENS, replica.tokens]
        + costs[BY_EMITTED, replica.emitted]
        + costs[BY_DECODES, decodes]
        + costs[CONTEXT_TOKEN, decodes] * replica.context_tokens
        + attention_s
    )
    replica.first_s = max(first_s, costs[LAUNCH, replica.tokens] if replica.chunks else 0.0)


@called
def _busy_s(replica: Record, rounds: int) -> float:
    return float(rounds * (replica.first_s + 0.5 * replica.growth_s * (rounds - 1)))


@called
def _time_after(replica: Record, rounds: int) -> float:
    return float(replica.start_s + _busy_s(replica, rounds))


@called
def _rounds_begun(replica: Record, now_s: float) -> int:
    twice_s, linear_s = 2.0 * (now_s - replica.start_s), replica.first_s - 0.5 * replica.growth_s
    begun = 1 + int(twice_s / (linear_s + sqrt(linear_s * linear_s + replica.growth_s * twice_s)))
    return int(min(begun, replica.rounds))


@called
def cut(state: State, replica: Record) -> None:
    now_s = state.run[0].now_s
    rounds = _rounds_begun(replica, now_s)
    if rounds < replica.rounds:
        replica.rounds, end_s = rounds, max(_time_after(replica, rounds), now_s)
        replica.end_order = post(state, end_s, ITERATION_END, END_STRETCH, replica.index)


@inlined
def catch_up(state: State, replica: Record) -> None:
    now_s = state.run[0].now_s
    ended = _rounds_begun(replica, now_s) - 1
    if ended:
        record(state, replica, ended, ended)
        replica.start_s = min(_time_after(replica, ended), now_s)
        replica.first_s += ended * replica.growth_s
        replica.rounds -= ended


@called
def record(state: State, replica: Record, rounds: int, begun: int) -> None:
    """Log `rounds` as ended, and take the blocks of the `begun` that followed the first."""
    run = state.run[0]
    row, run.has_worked = state.rows[run.rows], True
    run.rows += 1
    row.replica, row.iterations, row.first_context_tokens = replica.index, rounds, replica.context_tokens
    row.tokens, row.emitted, row.decodes = replica.tokens, replica.emitted, replica.decodes
    row.start_s, row.end_s = replica.start_s, _time_after(replica, rounds)
    row.prefill_attention_s, row.busy_s = replica.prefill_attention_s, _busy_s(replica, rounds)
    batch.resize(replica, batch.later_blocks(state, replica, begun))
    if replica.decodes:
        replica.step += rounds
        replica.context_tokens += rounds * replica.decodes


@inlined
def end(state: State, replica: Record) -> int:
    """Returns how many requests have had their last token."""
    record(state, replica, replica.rounds, replica.rounds - 1)
    replica.iterating = False
    return complete(state, replica, _time_after(replica, replica.rounds))
