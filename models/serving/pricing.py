"""A replica's kernels and transfers, at every size of iteration."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rackcast.models import kernels
from rackcast.models.blocks.base import Block
from rackcast.models.blocks.ends import HEAD
from rackcast.models.columns import Array, Values
from rackcast.models.kernels import HALF_BYTES, Device, KernelCost
from rackcast.models.parallel.shard import ModelShard, Part
from rackcast.models.power.steady import Machines, SteadyState
from rackcast.models.serving import exchanges, host, operators
from rackcast.models.serving import work as w
from rackcast.models.serving.drafts import draft_shard, joining_inputs
from rackcast.models.serving.engine_defaults import plans_ahead
from rackcast.models.serving.work import Curve, IterationTables, Table, grid
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.serving import EngineFit
from rackcast.models.transfers import Interconnect

# Decode attention is taken as the straight line through its prices at these two contexts.
SHORT_CONTEXT, LONG_CONTEXT = 512, 8192
# Beyond this length, prefill attention costs the same for each query-key pair.
LONGEST_PROMPT = 16_384
# vLLM splits a group's step in two from so many tokens.
OVERLAPPED_TOKENS, OVERLAPPED_PROMPT_TOKENS = 32, 512
# For each layer of a graph in pieces: the piece, and the attention kernel and cache write between two.
PIECEWISE_LAUNCHES = 3


@dataclass(frozen=True)
class Pricer:
    """Every array of counts here starts at one, where a kernel or a transfer shows its fixed cost."""

    scenario: Scenario
    shard: ModelShard
    token_budget: int
    max_sequences: int
    context_tokens: float

    @cached_property
    def device(self) -> Device:
        return Device.of(self.scenario)

    @cached_property
    def fit(self) -> EngineFit:
        software = self.scenario.software
        return self.scenario.calibration.serving.engine(software.name, software.family)

    @cached_property
    def _machines(self) -> Machines:
        return Machines.of([self.scenario], self.shard.arithmetic_bytes(self.device))

    @cached_property
    def _plain_links(self) -> Interconnect:
        return Interconnect.of(self.scenario)

    def _links(self, tokens: Array) -> Interconnect:
        pause_s = self.fit.iteration_s + host.step_added_s(self.scenario)
        return exchanges.with_idle_sms(self._plain_links, self.shard, tokens, pause_s)

    @cached_property
    def _dense(self) -> KernelCost:
        group, tokens = self.shard.group, grid(self.token_budget)
        return operators.over_layers(group, lambda block: block.served_kernels(self.device, group, tokens))

    @property
    def _cast_s(self) -> float:
        """For each token, the time to narrow the inputs of the dense GEMMs."""
        group, device = self.shard.group, self.device
        bare = replace(device, rates=device.rates.with_values(cast_bytes=np.zeros(())))
        uncast = operators.over_layers(group, lambda block: block.served_kernels(bare, group, np.ones(1)))
        return float(np.subtract(self._dense.time_s, uncast.time_s)[0])

    @property
    def overheats(self) -> bool:
        return bool(
            SteadyState(self._machines, self._dense, 0.0, self._dense.time_s).thermally_throttled.any()
        )

    def _rows(self, kind: int, cost: KernelCost, has_floor: bool = True, is_unpacked: bool = False) -> Table:
        table = np.zeros((w.ROWS, np.size(cost.time_s)))
        table[kind], table[w.MEMORY_S] = cost.time_s, cost.memory_s
        table[w.COMPUTE_S] = np.subtract(cost.compute_s, cost.idle_sm_s)  # SMs without a tile draw nothing
        table[w.FLOPS], table[w.HBM_BYTES], table[w.LAUNCHES] = cost.flops, cost.hbm_bytes, cost.launches
        table[w.THROTTLE_S] = SteadyState(self._machines, cost, 0.0, cost.time_s).added_s
        if has_floor:
            table[w.KERNEL_FLOOR] = table[kind, 0] - table[w.MEMORY_S, 0]
            table[kind] -= table[w.KERNEL_FLOOR]
        if is_unpacked:
            table[w.UNPACKED] = cost.flops / self.device.peak_flops_per_s()
        return table

    def _over_layers(
        self, kind: int, shard: ModelShard, cost: Callable[[Block], KernelCost], has_floor: bool = True
    ) -> Table:
        return self._rows(kind, operators.over_layers(shard, cost), has_floor)

    def _is_unpacked(self, shard: ModelShard, part: Part) -> bool:
        return shard.stored_bytes(part) < 1 and shard.arithmetic_bytes(self.device, part) == HALF_BYTES

    def _sent(self, traffic: exchanges.ExchangeCost, counts: Array) -> Table:
        table = np.zeros((w.ROWS, len(counts)))
        table[w.STREAMING_S], table[w.LINK_BYTES] = traffic.time_s, traffic.sent_bytes
        table[w.COLLECTIVE_LATENCY], table[w.LAUNCHES] = table[w.STREAMING_S, 0], traffic.launches
        table[w.STREAMING_S] -= table[w.COLLECTIVE_LATENCY]
        table[w.COMPUTE_S], table[w.HBM_BYTES] = traffic.cipher_sm_s, traffic.cipher_hbm_bytes
        return table

    def _as_prompt(self, shard: ModelShard, tokens: Array) -> Table:
        """The part of attention that costs the same for each token of a prompt."""
        group = shard.group
        cost = operators.over_layers(
            group, lambda block: block.prompt_token_kernels(self.device, group, tokens)
        )
        return self._rows(w.ATTENTION, cost) if np.any(cost.time_s) else np.zeros((w.ROWS, len(tokens)))

    def _experts(self, shard: ModelShard, tokens: Array) -> Table:
        cost = operators.over_layers(shard, lambda block: block.expert_kernels(self.device, shard, tokens))
        table = self._rows(w.EXPERT, cost, is_unpacked=self._is_unpacked(shard, "experts"))
        table[w.GROUPED] = cost.flops / self.device.peak_flops_per_s(shard.arithmetic_bytes(self.device))
        table[w.EXPERT_LAYERS] = shard.model.moe_layers
        if shard.precision == "mxfp4" and self._is_unpacked(shard, "experts"):
            table[w.MXFP4_LAYERS] = shard.model.moe_layers
        return table

    def _layers(self, shard: ModelShard) -> Curve:
        """What a group does on its own, by its tokens. A lone group has the experts too."""
        group, tokens, device = shard.group, grid(self.token_budget), self.device
        dense = self._dense
        if shard is not self.shard:
            dense = operators.over_layers(group, lambda block: block.served_kernels(device, group, tokens))
            if inputs := joining_inputs(self.shard):
                dense += kernels.gemm(device, tokens, shard.model.hidden / group.tp, inputs)
        table = self._rows(w.DENSE, dense, is_unpacked=self._is_unpacked(shard, "mlp"))
        if shard is self.shard and shard.arithmetic_bytes(device, "mlp") < HALF_BYTES:
            table[w.CASTS] = self._cast_s * (tokens - 1)
            table[w.DENSE] -= table[w.CASTS]
        table += self._as_prompt(shard, tokens)
        if shard.adapter_slots:
            table += self._rows(w.DENSE, operators.adapter_kernels(device, shard, tokens))
        if shard.model.moe_layers and shard.attention_dp == 1:
            table += self._experts(shard, tokens)
        links = self._links(tokens)
        is_cast = shard.arithmetic_bytes(device, "mlp") < HALF_BYTES and not shard.model.moe_layers
        fused = exchanges.fused_all_reduces(self.scenario, links, shard) * (1 + is_cast)
        table[w.KERNEL_FLOOR] -= fused * kernels.elementwise(device, np.ones(1)).time_s
        table[w.LAUNCHES] -= fused
        traffic = exchanges.all_reduces(self.scenario, links, shard, tokens)
        return Curve(tokens, table + self._sent(traffic + exchanges.stage_hops(links, shard, tokens), tokens))

    def _shared(self, shard: ModelShard) -> Curve:
        """What groups do together, by all their tokens."""
        tokens = grid(self.token_budget * shard.attention_dp)
        traffic = exchanges.to_experts_and_back(self.scenario, self._links(tokens), shard, tokens)
        table = self._experts(shard, tokens) + self._sent(traffic, tokens)
        table[w.GROUP_SYNCS] = shard.model.moe_layers
        return Curve(tokens, table)

    def _head(self, shard: ModelShard, tokens: Array) -> Table:
        return self._rows(w.DENSE, HEAD.served_kernels(self.device, shard.group, tokens))

    def _decoding(self, shard: ModelShard, sequences: Array) -> tuple[Table, Table]:
        """Attention with an empty cache, and for each token in it."""
        group, device = shard.group, self.device

        def at(context: int) -> Table:
            return self._over_layers(
                w.ATTENTION,
                group,
                lambda block: block.decode_kernels(device, group, sequences, context),
                False,
            )

        short = at(SHORT_CONTEXT)
        slope = (at(LONG_CONTEXT) - short) / (LONG_CONTEXT - SHORT_CONTEXT)
        empty = short - slope * SHORT_CONTEXT
        empty[w.KERNEL_FLOOR] = empty[w.ATTENTION, 0]
        empty[w.ATTENTION] -= empty[w.KERNEL_FLOOR]
        # Kernels pad a few query heads to a whole tile. Where that makes them compute-bound, engines differ.
        slope[w.PADDING] = np.maximum(slope[w.ATTENTION] - slope[w.MEMORY_S], 0)
        slope[w.ATTENTION] -= slope[w.PADDING]
        slope[w.NARROW_CACHE] = slope[w.MEMORY_S] * (shard.kv_element_bytes < HALF_BYTES)
        # `_layers` has charged the decoding tokens as if they were a prompt's.
        counts = np.append(1, sequences * shard.verified_tokens)
        return empty - self._as_prompt(shard, counts)[:, 1:], slope / sequences

    def _prefilling(self, shard: ModelShard, lengths: Array) -> tuple[Table, Table]:
        """Attention for each query-key pair, and for a prompt of one token."""
        group, device = shard.group, self.device

        def of(prompts: Array, length: Values) -> Table:
            return self._over_layers(
                w.ATTENTION, group, lambda block: block.prefill_kernels(device, group, prompts, length), False
            )

        # Prompts are batched, so each pays what one more adds to a full iteration.
        prompts = np.ceil(self.token_budget / lengths)
        added = of(2 * prompts, lengths) - of(prompts, lengths)
        return added / (prompts * lengths**2 / 2), of(np.ones(1), 1)

    def tables(self) -> IterationTables:
        shard, sequences, lengths = self.shard, grid(self.max_sequences), grid(LONGEST_PROMPT)
        layers, shared = self._layers(shard), self._shared(shard) if shard.attention_dp > 1 else None
        head, (decodes, context) = self._head(shard, sequences), self._decoding(shard, sequences)
        pair, floor = self._prefilling(shard, lengths)
        unsplit: list[Curve] = []
        if shared and shard.two_batch_overlap:
            attending = Curve(sequences, decodes + context * sequences * self.context_tokens)
            whole = layers, shared
            layers, shared = split = self._overlapped(layers, shared, attending)
            unsplit = [
                replace(one, table=one.table - two.table) for one, two in zip(whole, split, strict=True)
            ]
        if shard.draft and (draft := draft_shard(shard)):
            # The draft's first pass is over all of the step's tokens, and each later one over one a request.
            guesses, own = shard.draft.tokens, self._layers(draft)
            draft_decodes, draft_context = self._decoding(draft, sequences)
            draft_pair, draft_floor = self._prefilling(draft, lengths)
            verifying = self._head(shard, np.append(1, sequences * shard.verified_tokens))[:, 1:] - head
            decodes += verifying + guesses * draft_decodes + self._as_prompt(draft, sequences)
            # Where batches are mixed, a step ends with the next guesses, so a first token waits for them too.
            guessing = head if self.scenario.software.mixes_batches else decodes
            guessing += guesses * self._head(draft, sequences) + (guesses - 1) * own.at(sequences)
            guessing[w.GUESSES], guessing[w.OVERHEAD_S] = guesses, guesses * host.guess_added_s(self.scenario)
            context, pair, floor = context + guesses * draft_context, pair + draft_pair, floor + draft_floor
            layers = replace(layers, table=layers.table + own.table)
            if shared and draft.attention_dp > 1:
                together = self._shared(draft)
                requests = np.clip(
                    shared.counts / shard.verified_tokens, 1, self.max_sequences * shard.attention_dp
                )
                shared = replace(
                    shared, table=shared.table + together.table + (guesses - 1) * together.at(requests)
                )
        layers.table[w.ITERATIONS], layers.table[w.OVERHEAD_S] = (
            1,
            shard.pp * host.step_added_s(self.scenario),
        )
        layers.table[w.PLANNING] = not plans_ahead(self.scenario.software, shard)
        head[w.SEQUENCES] = sequences
        return IterationTables(
            by_tokens=layers,
            by_emitted=Curve(sequences, head),
            by_decodes=Curve(sequences, decodes),
            context_token=Curve(sequences, context),
            pair=Curve(lengths, pair),
            prefill_floor=floor,
            shared=shared,
            unsplit=unsplit,
            launched=self._launched(
                layers, floor[w.LAUNCHES, 0] + (shared.table[w.LAUNCHES, 0] if shared else 0)
            ),
        )

    def _launched(self, layers: Curve, other_launches: float) -> Curve:
        """Each stage has its own host, so a pass through all of them waits for each in turn."""
        model = self.shard.model
        is_eager = layers.counts > self.scenario.software.graph_tokens
        launches = np.where(
            is_eager, layers.table[w.LAUNCHES] + other_launches, PIECEWISE_LAUNCHES * model.layers
        )
        return Curve(layers.counts, np.array([launches, is_eager * model.moe_layers]))

    def _overlapped(self, layers: Curve, shared: Curve, attending: Curve) -> tuple[Curve, Curve]:
        """Two halves, which each read the weights. One's transfers run beside the other's kernels."""
        groups = self.shard.attention_dp

        def halved(curve: Curve, least: int) -> Table:
            return np.where(curve.counts >= least, 2 * curve.at(curve.counts / 2), curve.table)

        layers = replace(layers, table=halved(layers, OVERLAPPED_TOKENS))
        table, own_tokens = halved(shared, OVERLAPPED_TOKENS * groups), shared.counts / groups
        requests = own_tokens / self.shard.verified_tokens
        beside = table + layers.at(own_tokens) + attending.at(requests) * (requests <= self.max_sequences)
        sending_s = table[w.STREAMING_S] + table[w.COLLECTIVE_LATENCY] * self.fit.collective_latency_scale
        kernels_s = w.seconds(self.fit, beside) - sending_s
        table[w.HIDDEN_S] = -np.minimum(sending_s, kernels_s) * (own_tokens >= OVERLAPPED_TOKENS)
        return layers, replace(shared, table=table)
