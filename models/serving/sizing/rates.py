"""What one replica of a layout can serve, by Little's law. Only a run shows what tails need."""

from dataclasses import dataclass
from functools import cached_property
from math import log, sqrt
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rackcast.models.serving.run import ServingRun
from rackcast.models.serving.sizing.demand import Demand

Values = NDArray[np.float64]
Role = Literal["both", "prefill", "decode"]
BATCH_SIZES, PROMPT_LENGTHS = 64, 48  # points on each grid
MOST_PROMPTS_IN_STEP = 64  # of one attention group; past that, the busiest has about the mean


@dataclass(frozen=True)
class Curve:
    """A replica that always holds so many requests, from one up to all that fit."""

    running: Values
    tpot_s: Values
    rate_per_s: Values


@dataclass(frozen=True)
class Need:
    """Replicas, not rounded."""

    mean: float  # for the mean load, with nothing to spare
    guess: float  # with room for bursts
    limit: str  # what keeps a replica from serving more


def _poisson_cdf(means: Values) -> Values:
    """A row for each count from zero. SciPy's takes longer to import than most searches take."""
    ratios = means / np.arange(1, MOST_PROMPTS_IN_STEP)[:, None]
    return np.cumsum(np.cumprod(np.vstack([np.exp(-means), ratios]), axis=0), axis=0)


class Rates:
    def __init__(self, idle: ServingRun, demand: Demand) -> None:
        """`idle` is one replica that has room for its weights, not yet run."""
        replica = idle.cluster.replicas[0]
        self.demand, self._deployment, self._most_tokens = demand, replica.deployment, replica.most_tokens
        self._costs, self._service = self._deployment.costs, self._deployment.service
        self._emitted_tokens = idle.scenario.serving_policy.draft.emitted_tokens
        self._by_tokens_s = np.array(self._costs.by_tokens_s)
        self.shard = self._service.shard

    @cached_property
    def _lone_ttft_s(self) -> Values:
        """For each request, with the replica to itself."""
        costs, inputs, cached = self._costs, self.demand.input_tokens, self.demand.cached_tokens
        lengths = np.unique(np.geomspace(1, inputs.max(), PROMPT_LENGTHS).round().astype(int))
        lengths = np.union1d(lengths, [inputs.min()])
        prefill_s = np.interp(inputs - cached, lengths, [costs.prefill_s(n) for n in lengths.tolist()])
        return prefill_s + costs.fit.request_s + costs.fit.prompt_token_s * inputs

    @cached_property
    def _attention_s(self) -> float:
        """The mean, for a prompt."""
        demand, every = self.demand, max(len(self.demand.input_tokens) // 256, 1)
        prompts = zip(
            demand.cached_tokens[::every].tolist(), demand.input_tokens[::every].tolist(), strict=True
        )
        return float(np.mean([self._costs.chunk_attention_s(old, all_ - old) for old, all_ in prompts]))

    def obstacle(self, role: Role, any_tpot: bool = False) -> str | None:
        """What too many requests would miss even with the replica to themselves."""
        demand, service, deployment = self.demand, self._service, self._deployment
        inputs, outputs = demand.input_tokens, demand.output_tokens
        fixed_s = self._costs.decode_s(1, 0)
        lone_step_s = fixed_s + (self._costs.decode_s(1, 1) - fixed_s) * (inputs + outputs / 2)
        checks = {
            "context": inputs + outputs <= (deployment.max_context or np.inf),
            "kv_memory": inputs + (outputs - 1) * (role != "prefill") <= self._most_tokens,
            "tpot": (lone_step_s / self._emitted_tokens <= service.slo_tpot_s)
            | (outputs == 1)
            | (any_tpot or role == "prefill"),
            "ttft": (self._lone_ttft_s <= service.slo_ttft_s) | (role == "decode"),
        }
        shares = np.logical_and.accumulate(list(checks.values())).mean(axis=1)
        short = (
            name for name, share in zip(checks, shares, strict=True) if share < demand.attainment or not share
        )
        return next(short, None)

    @cached_property
    def _most_batch(self) -> tuple[int, str]:
        """The most requests in one group's step, and what sets that."""
        deployment, demand = self._deployment, self.demand
        state_tokens = deployment.state_blocks * deployment.block_tokens
        held_tokens = demand.final_tokens if deployment.reserves_output else demand.context_tokens
        own_tokens = max(held_tokens - demand.shared_tokens, 1) + state_tokens
        fitting = int((self._most_tokens + state_tokens) / own_tokens)
        slots = min(deployment.max_sequences, deployment.token_budget // self.shard.verified_tokens)
        return max(
            min(fitting, slots) // self.shard.pp, 1
        ), "kv_memory" if fitting < slots else "max_sequences"

    def _tokens_s(self, table_s: Values, tokens: Values) -> Values:
        """More tokens than a step takes go through further steps."""
        most = len(table_s) - 1
        return np.where(
            tokens > most, tokens * table_s[-1] / most, np.interp(tokens, np.arange(most + 1), table_s)
        )

    def _prompts_add_s(self, batch: Values, decode_s: Values, prompts: Values) -> Values:
        """What a step gains on average when each group takes in so many prompts, at random."""
        costs, groups, new_tokens = self._costs, self.shard.attention_dp, self.demand.new_tokens
        share = -np.expm1(-groups * prompts)  # of the steps
        busiest = np.maximum((1 - _poisson_cdf(prompts) ** groups).sum(axis=0), prompts) / share
        mixed_s, mixed_tokens = (
            (decode_s, batch * self.shard.verified_tokens)
            if self._deployment.mixes_batches
            else (0.0, 0 * batch)
        )

        def more_s(table_s: Values, old: Values, new: Values) -> Values:
            return self._tokens_s(table_s, old + new) - self._tokens_s(table_s, old)

        step_s = mixed_s + more_s(self._by_tokens_s, mixed_tokens, busiest * new_tokens)
        step_s += busiest * self._attention_s + costs.prefill_floor_s
        if groups > 1:
            all_tokens = groups * prompts / share * new_tokens
            step_s += more_s(np.array(costs.shared_s), groups * mixed_tokens, all_tokens)
        launch_s = np.interp(
            mixed_tokens + busiest * new_tokens, np.arange(len(costs.launch_s)), costs.launch_s
        )
        added_s: Values = share * (np.maximum(step_s, launch_s) - mixed_s)
        return added_s

    def curve(self, role: Role) -> Curve:
        """Of a replica that decodes. A pipeline is taken to be full, with a batch in each stage."""
        costs, shard, demand = self._costs, self.shard, self.demand
        sizes = np.unique(np.geomspace(1, self._most_batch[0], BATCH_SIZES).round().astype(int)).tolist()
        adapters = (min(size, shard.adapter_slots) for size in sizes)
        steps_s = [
            costs.decode_s(size, size * demand.context_tokens) + costs.adapter_s * used
            for size, used in zip(sizes, adapters, strict=True)
        ]
        if shard.pp > 1:
            steps_s = [
                max(s, shard.pp * costs.slowest_stage_s(s, n)) for s, n in zip(steps_s, sizes, strict=True)
            ]
        batch, decode_s = np.array(sizes, float), np.array(steps_s)
        steps = max((float(demand.output_tokens.mean()) - 1) / self._emitted_tokens, 1)
        added_s = self._prompts_add_s(batch, decode_s, batch / steps) if role == "both" else 0.0
        together = batch * shard.attention_dp
        # A request waits for the others' prompts, and not for its own.
        tpot_s = (decode_s + added_s * (1 - 1 / together)) / self._emitted_tokens
        running = together * shard.pp
        return Curve(running, tpot_s, running / (steps * (decode_s + added_s)))

    @cached_property
    def prompts_per_s(self) -> float:
        """Of a replica that does nothing else, with every step full."""
        groups, budget = self.shard.attention_dp, self._deployment.token_budget
        step_s = self._by_tokens_s[budget] + (self._costs.shared_s[groups * budget] if groups > 1 else 0)
        return float(groups * self.shard.pp / (self.demand.new_tokens * step_s / budget + self._attention_s))

    def prefill_ceiling(self, replicas: int, draw: Demand) -> float:
        """The attainment of a perfect prefill pool, with one queue and full steps (Lindley)."""
        if draw.arrival_s is None:
            return 1.0
        is_served = draw.input_tokens + draw.output_tokens <= min(
            self._deployment.max_context or np.inf, self._most_tokens
        )
        new_tokens = (draw.input_tokens - draw.cached_tokens) * is_served
        queues = replicas * self.shard.attention_dp
        each_s = new_tokens / self.demand.new_tokens / (replicas * self.prompts_per_s)
        before_s = np.cumsum(each_s) - each_s
        backlog_s = before_s + np.maximum.accumulate(draw.arrival_s - before_s) - draw.arrival_s
        # The prompts that are at work beside it are part of that backlog, and don't hold it up.
        beside_s = queues * np.sum(each_s**2) / np.sum(each_s)
        is_late = backlog_s - beside_s + queues * each_s > self._service.slo_ttft_s
        return float(1 - np.mean(is_late & draw.is_judged))

    def need(self, role: Role) -> Need:
        return self._prefill_need() if role == "prefill" else self._decode_need(role)

    def _decode_need(self, role: Role) -> Need:
        curve, demand = self.curve(role), self.demand
        target_s = self._service.slo_tpot_s if demand.output_tokens.mean() >= 2 else np.inf
        rising_s = np.maximum.accumulate(curve.tpot_s)
        mean = demand.rate_per_s / float(
            np.interp(target_s, rising_s, np.maximum.accumulate(curve.rate_per_s))
        )
        running = mean * float(np.interp(target_s, rising_s, curve.running))
        # The fleet's running requests vary as a Poisson count does, and one deviation is a fair first try.
        guess = mean * (1 + demand.arrival_cv / sqrt(max(running, 1)))
        return Need(mean, guess, self._most_batch[1] if rising_s[-1] < target_s else "tpot")

    def _prefill_need(self) -> Need:
        """In heavy traffic a queue's wait is exponential (Kingman). In light traffic few wait at all."""
        demand, target_s = self.demand, self._service.slo_ttft_s
        mean = demand.rate_per_s / self.prompts_per_s
        own_s = float(self._lone_ttft_s.mean()) + self._costs.fit.handoff_s
        spread = demand.arrival_cv**2 + float(np.var(demand.input_tokens) / np.mean(demand.input_tokens) ** 2)
        odds = -log(max(1 - demand.attainment, 1e-3))
        spare_per_s = spread * odds / (2 * max(target_s - 2 * own_s, target_s / 20))
        return Need(mean, mean + min(spare_per_s / self.prompts_per_s, sqrt(2 * odds * mean)), "ttft")
