"""A pipelined replica's round: up to one microbatch for each stage, all in flight together."""

from dataclasses import dataclass

from rackcast.models.serving.engine.decoding import DraftedBatch
from rackcast.models.serving.engine.replica import Replica
from rackcast.models.serving.engine.timing import FOREVER, Line, adapters_s, later_line, with_streams


@dataclass(slots=True)
class Microbatch:
    decodes: int
    tokens: int
    emitted: int
    prefill_attention_s: float = 0.0


def _split(replica: Replica) -> list[Microbatch]:
    """Decodes are dealt evenly. Prompts arrive at different times, so each chunk goes to the emptiest."""
    deployment, (each, more) = replica.deployment, divmod(replica.decodes, replica.deployment.stages)
    counts = [each + (stage < more) for stage in range(deployment.stages)]
    parts = [Microbatch(count, count * (1 + replica.batch.drafts), count) for count in counts]
    costs = deployment.costs
    for request, tokens in replica.chunks:
        computed, end = request.computed, request.computed + tokens
        while computed < end:
            part = min(parts, key=lambda one: one.tokens)
            size = min(end - computed, deployment.token_budget - part.tokens)
            part.prefill_attention_s = part.prefill_attention_s or costs.prefill_floor_s
            part.prefill_attention_s += costs.chunk_attention_s(computed, size)
            part.tokens, computed = part.tokens + size, computed + size
            part.emitted += computed == request.prompt_tokens
    return parts


def _pass(replica: Replica, part: Microbatch) -> Line:
    """One attention group's own work through all the stages, with the hops between them."""
    costs, batch = replica.deployment.costs, replica.batch
    carried = batch.carried if isinstance(batch, DraftedBatch) else 0.0
    each_s = costs.context_token_s[part.decodes] * part.decodes
    first_s = (
        costs.by_tokens_s[part.tokens]
        + costs.by_emitted_s[part.emitted]
        + costs.by_decodes_s[part.decodes]
        + each_s * (batch.context_tokens / max(replica.decodes, 1) + carried)
        + part.prefill_attention_s
        + adapters_s(replica)
    )
    return first_s, each_s * batch.gain


def _longest(lines: list[Line]) -> tuple[Line, int]:
    longest = max(lines)
    return longest, min([later_line(longest, line)[1] for line in lines])


def _pass_together(groups: list[Replica], parts: tuple[Microbatch, ...]) -> tuple[Line, int]:
    """Groups meet at every layer's experts, so their microbatches go through the stages side by side."""
    costs = groups[0].deployment.costs
    (first_s, growth_s), holds_for = _longest(
        [_pass(group, part) for group, part in zip(groups, parts, strict=True) if part.tokens]
    )
    tokens = [part.tokens for part in parts]
    if costs.shared_s:
        first_s += costs.shared_s[sum(tokens)]
    if any(part.prefill_attention_s for part in parts):
        first_s = max(first_s + costs.unsplit_s(max(tokens), sum(tokens)), costs.launch_s[max(tokens)])
    return (first_s, growth_s), holds_for


def time_pipeline(replica: Replica) -> int:
    """The slowest stage takes every microbatch in turn, and a decode waits for its own last pass."""
    groups, deployment = replica.whole, replica.deployment
    if replica is not groups[-1]:  # the last group times them all
        return FOREVER
    splits, slowest_stage_s = [_split(group) for group in groups], deployment.costs.slowest_stage_s
    together = [parts for parts in zip(*splits, strict=True) if any(part.tokens for part in parts)]
    passes, each_holds_for = zip(*[_pass_together(groups, parts) for parts in together], strict=True)
    emitted = [max([part.emitted for part in parts]) for parts in together]
    stages_s = [slowest_stage_s(first_s, count) for (first_s, _), count in zip(passes, emitted, strict=True)]
    next_s = sum(slowest_stage_s(sum(line), count) for line, count in zip(passes, emitted, strict=True))
    line, holds_for = (sum(stages_s), next_s - sum(stages_s)), FOREVER
    if any(group.decodes for group in groups):
        line, holds_for = _longest([line, *passes])
    elif not any(map(_stays_full, groups)):
        # Nothing follows, so the pipeline drains. A short last chunk can't overtake the one before.
        rests_s = [pass_s - stage_s for (pass_s, _), stage_s in zip(passes, stages_s, strict=True)]
        line = (sum(stages_s) + max(rests_s), 0.0)
    stall, streams_for = (0.0, 0.0), FOREVER
    if streaming := [group for group in groups if group.stream_bytes]:
        slowest = max(streaming, key=lambda group: (group.stream_s, group.stream_bytes))
        # A pass waits for each stage's fetches in turn, and a stage for each pass's.
        line, stall, streams_for = with_streams(slowest, line, deployment.stages)
    all_tokens = sum([group.tokens for group in groups])
    for group, parts in zip(groups, splits, strict=True):
        (group.first_s, group.growth_s), (group.stall_first_s, group.stall_growth_s) = line, stall
        group.all_tokens, group.microbatches = all_tokens, len(together)
        group.emitted = sum([part.emitted for part in parts])
        group.prefill_attention_s = sum([part.prefill_attention_s for part in parts])
    return min(holds_for, streams_for, *each_holds_for)


def _stays_full(group: Replica) -> bool:
    if group.tokens < group.token_budget:
        return False
    request, tokens = group.chunks[-1]
    return bool(group.waiting) or request.computed + tokens < request.prompt_tokens
