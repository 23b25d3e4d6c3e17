"""How long a replica's iteration takes, and how that changes as it repeats."""

from rackcast.models.serving.engine.decoding import DraftedBatch
from rackcast.models.serving.engine.replica import Replica

# Seconds the first time, and seconds added by each repeat.
Line = tuple[float, float]
FOREVER = 2**62


def later_line(one: Line, other: Line) -> tuple[Line, int]:
    """The line that starts higher, and for how many iterations it stays so."""
    high, low = (one, other) if one >= other else (other, one)
    if low[1] <= high[1]:
        return high, FOREVER
    return high, 1 + int(min((high[0] - low[0]) / (low[1] - high[1]), FOREVER))


def time_iteration(replica: Replica) -> int:
    """Set the times of the batch just formed. Returns the number of repeats for which they hold."""
    costs = replica.deployment.costs
    emitted = decodes = replica.decodes
    attention_s = launch_s = 0.0
    if replica.chunks:
        attention_s, launch_s = costs.prefill_floor_s, costs.launch_s[replica.tokens]
        for request, tokens in replica.chunks:
            attention_s += costs.chunk_attention_s(request.computed, tokens)
            if request.computed + tokens == request.prompt_tokens:
                emitted += 1
    context_s = costs.context_token_s[decodes]
    replica.emitted = emitted
    replica.prefill_attention_s = attention_s
    replica.growth_s = decodes * context_s
    replica.first_s = (
        costs.by_tokens_s[replica.tokens]
        + costs.by_emitted_s[emitted]
        + costs.by_decodes_s[decodes]
        + context_s * replica.batch.context_tokens
        + attention_s
    )
    replica.stall_first_s = replica.stall_growth_s = replica.slowdown_s = 0.0
    if replica.hbm_delay_s_per_byte:
        _slow_for_lending(replica)
    if not replica.is_plain:
        _add_drafts_and_adapters(replica, context_s)
        if replica.team:  # the rest applies to their step as a whole
            return FOREVER
    if replica.first_s < launch_s:
        replica.first_s = launch_s
    return wait_for_streams(replica) if replica.stream_bytes else FOREVER


def adapters_s(replica: Replica) -> float:
    """Each adapter in the batch is read once."""
    if not (adapters := replica.adapters):
        return 0.0
    batch = replica.running if replica.decodes else [request for request, _ in replica.chunks]
    return replica.deployment.costs.adapter_s * len({adapters[request.index] for request in batch})


def _add_drafts_and_adapters(replica: Replica, context_s: float) -> None:
    replica.all_tokens = replica.tokens
    replica.first_s += adapters_s(replica)
    if isinstance(batch := replica.batch, DraftedBatch):
        replica.first_s += context_s * replica.decodes * batch.carried
        replica.growth_s *= batch.gain


def time_together(team: list[Replica]) -> int:
    """Attention groups meet at every layer's experts, so each of them takes as long as the busiest."""
    costs, lines = team[0].deployment.costs, [(group.first_s, group.growth_s) for group in team]
    first_s, growth_s = max(lines)
    holds_for = min([later_line((first_s, growth_s), line)[1] for line in lines])
    all_tokens = sum([group.tokens for group in team])
    first_s += costs.shared_s[all_tokens]
    if any(group.chunks for group in team):
        tokens = max([group.tokens for group in team])
        first_s = max(first_s + costs.unsplit_s(tokens, all_tokens), costs.launch_s[tokens])
    step, stall = (first_s, growth_s), (0.0, 0.0)
    if streaming := [group for group in team if group.stream_bytes]:
        slowest = max(streaming, key=lambda group: (group.stream_s, group.stream_bytes))
        step, stall, streams_for = with_streams(slowest, step)
        holds_for = min(holds_for, streams_for)
    for group in team:
        (group.first_s, group.growth_s), (group.stall_first_s, group.stall_growth_s) = step, stall
        group.all_tokens = all_tokens
    return holds_for


def _slow_for_lending(replica: Replica) -> None:
    """Transfers to and from this GPU take HBM bandwidth from the bytes that the iteration reads."""
    token_s = replica.hbm_delay_s_per_byte * replica.kv.block_bytes / replica.batch.block_tokens
    weights_s = replica.hbm_delay_s_per_byte * replica.deployment.costs.by_tokens_bytes[replica.tokens]
    replica.slowdown_s = weights_s + (token_s * replica.batch.context_tokens if replica.decodes else 0.0)
    replica.first_s += replica.slowdown_s
    replica.growth_s += token_s * replica.decodes


def with_streams(replica: Replica, step: Line, fetches: int = 1) -> tuple[Line, Line, int]:
    """The step, the stall in it, and the repeats for which they hold.

    Offloaded layers are evenly spaced and prefetched, so fetching and computing overlap in full.
    """
    staging_s = fetches * replica.stream_bytes / replica.deployment.costs.hbm_bytes_per_s
    compute = (step[0] + staging_s, step[1])
    step, holds_for = later_line(compute, (fetches * replica.stream_s, 0.0))
    return step, (step[0] - compute[0], step[1] - compute[1]), holds_for


def wait_for_streams(replica: Replica, fetches: int = 1) -> int:
    step, stall, holds_for = with_streams(replica, (replica.first_s, replica.growth_s), fetches)
    (replica.first_s, replica.growth_s), (replica.stall_first_s, replica.stall_growth_s) = step, stall
    return holds_for
