"""An iteration's cost, tabulated once for a replica so that the engine only looks it up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from rackcast.models.kernels import Device
from rackcast.models.parallel.shard import ModelShard
from rackcast.models.security.terms import Terms
from rackcast.models.serving import operators
from rackcast.models.serving.engine.log import Stretches
from rackcast.models.serving.pricing import LONGEST_PROMPT, OVERLAPPED_PROMPT_TOKENS, SHORT_CONTEXT, Pricer
from rackcast.models.serving.work import HBM_BYTES, LINK_BYTES, Curve, Table, seconds
from rackcast.models.specs.scenario import Scenario

KEPT_TABLES = 64  # of under 1 MiB each, at the usual limits


class IterationCosts:
    """Seconds as plain arrays, which are quick to index. Each is one pass through all stages."""

    def __init__(self, pricer: Pricer) -> None:
        self.shard, self.fit, self.work = shard, fit, work = pricer.shard, pricer.fit, pricer.tables()
        self.overheats = pricer.overheats  # heat, and not the power limit, slows its largest iterations
        self.hbm_bytes_per_s = float(pricer.device.hbm_bytes_per_s)
        self.by_tokens_s = self._listed_s(work.by_tokens)
        self.by_emitted_s = self._listed_s(work.by_emitted)
        self.by_decodes_s = self._listed_s(work.by_decodes)
        self.context_token_s = self._listed_s(work.context_token)
        self.prefill_floor_s = float(self.seconds(work.prefill_floor)[0])
        self.pair_s = self._listed_s(work.pair)
        self.shared_s = self._listed_s(work.shared) if work.shared else []
        self._unsplit_s = [self._listed_s(curve) for curve in work.unsplit]
        # The least that an iteration with a prompt lasts: the host launches it while the GPU runs it.
        each_s = np.array([fit.launch_s + Terms.of(pricer.scenario).launch_added_s, fit.routing_s])
        self.launch_s = work.launched.filled(each_s @ work.launched.table)
        self.adapter_s = _adapter_read_s(pricer.device, shard)

    def _listed_s(self, curve: Curve) -> Sequence[float]:
        return curve.filled(self.seconds(curve.table))

    def seconds(self, table: Table) -> Table:
        return seconds(self.fit, table)

    def work_in(self, run: Stretches) -> Table:
        """A column for each stretch of a run."""
        work = self.work
        mean_context = run.first_context_tokens + run.decodes * run.gain * (run.iterations - 1) / 2
        each: Table = (
            work.by_tokens.at(run.tokens)
            + work.by_emitted.at(run.emitted)
            + work.by_decodes.at(run.decodes)
            + work.context_token.at(run.decodes) * mean_context
            # Only its time is logged, so a prefill's attention is given the mix of a long prompt's.
            + work.pair.table[:, -1:] * run.prefill_attention_s / (self.pair_s[-1] or 1.0)
        )
        if work.shared:
            each += work.shared.at(run.all_tokens)
        if work.unsplit:
            is_whole = (run.prefill_attention_s > 0) & (run.tokens < OVERLAPPED_PROMPT_TOKENS)
            each += (work.unsplit[0].at(run.tokens) + work.unsplit[1].at(run.all_tokens)) * is_whole
        return each * run.iterations

    @cached_property
    def by_tokens_bytes(self) -> Sequence[float]:
        return self.work.by_tokens.filled(self._in_step()[HBM_BYTES])

    @cached_property
    def collective_bytes_per_s(self) -> float:
        """The most that the replica's collectives send, as a mean over an iteration."""
        table = self._in_step()
        return float(np.max(table[LINK_BYTES] / self.seconds(table)))

    def _in_step(self) -> Table:
        """`by_tokens`, with the shared work of groups that all have so many."""
        own, shared = self.work.by_tokens, self.work.shared
        return own.table + shared.at(own.counts * self.shard.attention_dp) if shared else own.table

    def chunk_attention_s(self, computed: int, tokens: int) -> float:
        return tokens * (computed + tokens / 2) * self.pair_s[min(computed + tokens, LONGEST_PROMPT)]

    def unsplit_s(self, tokens: int, all_tokens: int) -> float:
        """For a step with a prompt. The tables split a batch as early as one that only decodes is split."""
        if not self._unsplit_s or tokens >= OVERLAPPED_PROMPT_TOKENS:
            return 0.0
        return self._unsplit_s[0][tokens] + self._unsplit_s[1][all_tokens]

    def decode_s(self, sequences: int, context_tokens: float) -> float:
        """A step in which each attention group has so many requests, and so many tokens in its cache."""
        tokens = sequences * self.shard.verified_tokens
        fixed_s = self.by_tokens_s[tokens] + self.by_emitted_s[sequences] + self.by_decodes_s[sequences]
        if self.shared_s:
            fixed_s += self.shared_s[tokens * self.shard.attention_dp]
        return fixed_s + self.context_token_s[sequences] * context_tokens

    def prefill_s(self, tokens: int) -> float:
        """A prompt alone, up to its first token. Its chunks follow each other through the stages."""
        budget, total_s = len(self.by_tokens_s) - 1, 0.0
        for start in range(0, tokens, budget):
            size = min(budget, tokens - start)
            is_last = start + size == tokens
            step_s = self.by_tokens_s[size] + self.chunk_attention_s(start, size) + self.prefill_floor_s
            step_s += self.by_emitted_s[is_last] + (self.shared_s[size] if self.shared_s else 0.0)
            step_s = max(step_s + self.unsplit_s(size, size), self.launch_s[size])
            total_s += step_s if start == 0 else self.slowest_stage_s(step_s, is_last)
        return total_s

    def slowest_stage_s(self, step_s: float, emitted: int) -> float:
        """The last stage has the head and the sampling too, and the fewest layers."""
        shard, head_s = self.shard, self.by_emitted_s[emitted]
        last_share = shard.model.layers // shard.pp / shard.model.layers
        return max((step_s - head_s) * shard.stage_share, (step_s - head_s) * last_share + head_s)


def _adapter_read_s(device: Device, shard: ModelShard) -> float:
    """For each adapter that a batch uses."""
    if not shard.adapter_slots:
        return 0.0
    size_bytes = operators.adapter_bytes(shard) / shard.stage_share
    return float(size_bytes / (device.hbm_bytes_per_s * device.rates.hbm_efficiency))


@dataclass(frozen=True)
class _Pricing:
    """A key for the tables. A scenario has no hash, so it is only compared."""

    scenario: Scenario = field(hash=False)
    gpus: int
    shard: ModelShard
    limits: tuple[int, int, float]


@lru_cache(KEPT_TABLES)
def _tabulated(key: _Pricing) -> IterationCosts:
    return IterationCosts(Pricer(key.scenario, key.shard, *key.limits))


def tabulate(
    scenario: Scenario,
    shard: ModelShard,
    token_budget: int,
    max_sequences: int,
    context_tokens: float = SHORT_CONTEXT,
) -> IterationCosts:
    """The limits are those of one attention group, and `context_tokens` is what a typical request holds."""
    # Without the traffic and the plan, so that runs which differ only in those share their tables.
    bare = scenario.model_copy(update={"workload": None, "plan": None})
    return _tabulated(
        _Pricing(bare, bare.topology.gpus, shard, (token_budget, max_sequences, context_tokens))
    )
