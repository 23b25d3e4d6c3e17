"""How a tenant's replicas run, and what they are expected to need."""

from dataclasses import dataclass, replace
from math import exp, sqrt

from rackcast.models.errors import InputError
from rackcast.models.parallel.shard import ModelShard
from rackcast.models.security.terms import Terms
from rackcast.models.serving.costs import IterationCosts, tabulate
from rackcast.models.serving.engine_defaults import engine_of, group_limits, plans_ahead, static_share
from rackcast.models.serving.operators import (
    adapter_bytes,
    kv_token_bytes,
    request_state_bytes,
    reserve_bytes,
    weight_bytes,
    window_token_bytes,
)
from rackcast.models.serving.requests import Requests
from rackcast.models.serving.tenants import Service, workload_of
from rackcast.models.specs.scenario import Scenario
from rackcast.models.units import GIB

# Room for bursts: the number of running requests is taken as Poisson, plus this many deviations (assumed).
BURST_DEVIATIONS = 2


@dataclass(frozen=True, slots=True, eq=False)
class Deployment:
    """Limits are those of one attention group, and sizes those on one of its GPUs."""

    tenant: int
    service: Service
    costs: IterationCosts
    token_budget: int
    max_sequences: int
    mixes_batches: bool
    reserves_output: bool
    block_tokens: int
    layer_bytes: int  # the embedding and the head are spread over the layers
    block_bytes: int
    state_blocks: int  # that a request holds besides those of its tokens
    # Forecasts for one replica, from the tenant's mean rate and lengths.
    compute_load: float
    kv_demand_bytes: float
    pool: str = "both"  # or `prefill` or `decode`
    plans_ahead: bool = False
    prefix_cache: bool = True
    splits_prompts: bool = True
    decode_reserve_tokens: int = 0
    output_reserve_share: float = 0.0
    window_token_bytes: int = 0  # of a token, in the windows that `state_blocks` hold
    adapter_bytes: int = 0  # of one adapter
    hands_on: bool = False  # this is a prefill pool, and its requests go on to a decode pool
    prefill: "Deployment | None" = None  # with it, this is the decode pool

    @property
    def groups(self) -> int:
        return self.service.shard.attention_dp

    @property
    def stages(self) -> int:
        return self.service.shard.pp

    @property
    def batches_in_flight(self) -> int:
        return self.stages + self.plans_ahead

    @property
    def reserve_bytes(self) -> int:
        return reserve_bytes(
            self.service.shard, self.token_budget, self.max_sequences, self.batches_in_flight
        )

    @property
    def gpus(self) -> int:
        return self.service.shard.gpus

    @property
    def max_context(self) -> int:
        """0 if the model states none."""
        return self.service.shard.model.max_context

    @property
    def tp(self) -> int:
        return self.service.shard.tp

    @property
    def weight_bytes(self) -> int:
        return self.layer_bytes * self.service.shard.model.layers

    def unfilled_window_bytes(self, tokens: int) -> int:
        return max(self.service.shard.model.sliding_window - tokens, 0) * self.window_token_bytes


def compute_load(prefill_share: float, active_share: float, decode_s: float, slo_tpot_s: float) -> float:
    """The share of its GPUs' time that a replica needs in order to meet its TPOT target.

    Its busy fraction would not do: with continuous batching, one request keeps a GPU fully busy.
    """
    return prefill_share + active_share * decode_s / slo_tpot_s


def deploy(scenario: Scenario, services: list[Service], requests: Requests) -> list[Deployment]:
    engine = engine_of(scenario)

    def one_pool(tenant: int, service: Service, own: Requests, pool: str) -> Deployment:
        if scenario.serving_policy.layout == "wide":
            service = replace(service, shard=_widest(scenario, service))
        context = float(own.input_tokens.mean() + own.output_tokens.mean() / 2) if len(own) else 0.0
        service = replace(service, shard=(shard := service.shard.for_context(context)))
        budget, sequences = group_limits(scenario, shard, pool)
        costs = tabulate(scenario, shard, budget, sequences, context * shard.two_batch_overlap)
        load, kv_bytes = _forecast(scenario, service, costs, requests, own, sequences, pool)
        block_bytes = engine.block_tokens * kv_token_bytes(shard)
        return Deployment(
            tenant=tenant,
            service=service,
            costs=costs,
            token_budget=budget,
            max_sequences=sequences,
            mixes_batches=engine.mixes_batches,
            reserves_output=engine.reserves_output,
            layer_bytes=-(-weight_bytes(shard) // shard.model.layers),
            block_tokens=engine.block_tokens,
            block_bytes=block_bytes,
            state_blocks=-(-request_state_bytes(shard) // block_bytes),
            compute_load=load,
            kv_demand_bytes=kv_bytes,
            pool=pool,
            plans_ahead=plans_ahead(engine, shard),
            prefix_cache=engine.prefix_cache or scenario.serving_policy.has_host_cache,
            splits_prompts=engine.splits_prompts,
            decode_reserve_tokens=engine.decode_reserve_tokens,
            output_reserve_share=engine.output_reserve_share,
            window_token_bytes=window_token_bytes(shard),
            adapter_bytes=adapter_bytes(shard) if shard.adapter_slots else 0,
        )

    deployments = []
    for tenant, service in enumerate(services):
        own = requests.take(requests.tenant == tenant)
        if service.prefill_shard is None:
            deployments.append(one_pool(tenant, service, own, workload_of(scenario).phase))
            continue
        prompts = replace(
            service,
            shard=service.prefill_shard,
            replicas=service.prefill_replicas,
            prefill_shard=None,
            prefill_replicas=0,
        )
        prefill = replace(one_pool(tenant, prompts, own, "prefill"), hands_on=True)
        deployments.append(replace(one_pool(tenant, service, own, "decode"), prefill=prefill))
    return deployments


def usable_bytes(scenario: Scenario, deployments: list[Deployment]) -> int:
    """Each GPU's room for weights and KV. Colocated replicas share one activation reserve."""
    hbm_bytes = scenario.hardware.hbm_gib * GIB
    if tokens := scenario.serving_policy.kv_capacity_tokens:
        wanted_bytes = max(
            one.weight_bytes + tokens // one.block_tokens * one.block_bytes for one in deployments
        )
        if wanted_bytes > hbm_bytes:
            raise InputError(
                f"serving_policy.kv_capacity_tokens={tokens} and the weights need "
                f"{wanted_bytes / GIB:.1f} GiB on each GPU, which has {hbm_bytes / GIB:.1f}. "
                "Lower it, or raise plan.tp."
            )
        return wanted_bytes
    engine, keystream_bytes = engine_of(scenario), int(Terms.of(scenario).keystream_buffer_bytes)
    held_bytes = max(one.reserve_bytes for one in deployments) + keystream_bytes
    if engine.memory_share is None:
        share = min(static_share(scenario, one.service.shard, one.pool) for one in deployments)
        return max(int(min(share * hbm_bytes - keystream_bytes, hbm_bytes - held_bytes)), 0)
    # Among tenants, such an engine is taken to leave as much as it would beside the largest.
    taken_bytes = held_bytes + max(one.weight_bytes for one in deployments)
    shared_bytes = max(hbm_bytes - taken_bytes, 0) if engine.shares_free_memory else hbm_bytes
    return max(int(hbm_bytes - (1 - engine.memory_share) * shared_bytes) - held_bytes, 0)


def _widest(scenario: Scenario, service: Service) -> ModelShard:
    shard, replicas = service.shard, scenario.serving_policy.autoscale.max_replicas or service.replicas
    room = min(scenario.topology.gpus // (replicas * shard.pp), scenario.scaleup_domain)
    while 2 * shard.tp <= room and shard.model.heads % (2 * shard.group.tp) == 0:
        shard = replace(shard, tp=2 * shard.tp)
    return shard


def _forecast(
    scenario: Scenario,
    service: Service,
    costs: IterationCosts,
    requests: Requests,
    own: Requests,
    slots: int,
    pool: str,
) -> tuple[float, float]:
    """Compute load, and the KV bytes held in a burst. Running requests follow from Little's law."""
    if not len(own):
        return 0.0, 0.0
    inputs, outputs = float(own.input_tokens.mean()), float(own.output_tokens.mean())
    context, prefill_s = inputs + outputs / 2, costs.prefill_s(round(inputs)) * (pool != "decode")
    emitted, queues = (
        scenario.serving_policy.draft.emitted_tokens,
        service.replicas * service.shard.attention_dp,
    )
    if requests.span_s:
        rate_per_s = len(own) / requests.span_s / queues
        running = 1.0
        for _ in range(20):
            decode_s = costs.decode_s(max(round(running), 1), running * context) / emitted
            running = min(rate_per_s * outputs * decode_s / max(1 - rate_per_s * prefill_s, 0.1), slots)
    else:  # a closed loop or an offline batch goes as fast as it can
        running = min((workload_of(scenario).concurrency or len(own)) / queues, slots)
        decode_s = costs.decode_s(max(round(running), 1), running * context) / emitted
        rate_per_s = running / (outputs * decode_s + running * prefill_s)
    longest = float((own.input_tokens + own.output_tokens).max())
    if pool == "prefill":  # it holds a prompt for about as long as it takes to compute and send it
        running, context, decode_s = min(2 * rate_per_s * prefill_s, slots), inputs, 0.0
    load = compute_load(rate_per_s * prefill_s, 1 - exp(-running), decode_s, service.slo_tpot_s)
    burst, shard = running + BURST_DEVIATIONS * sqrt(running), service.shard
    token_bytes, state_bytes = kv_token_bytes(shard), request_state_bytes(shard)
    return load, (longest + burst * context) * token_bytes + (1 + burst) * state_bytes
