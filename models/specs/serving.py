"""A serving workload, the policy that shares GPUs among its tenants, and engines' fitted overheads."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from rackcast.models.specs.base import Count, CountOrZero, NonNegative, Positive, Share, Spec
from rackcast.models.specs.format_version import FORMAT_VERSION, FormatVersion
from rackcast.models.specs.model import Quantized, WeightType

KvType = Literal["bf16", "fp16", "fp8"]
ACCEPTANCE = 0.7  # of each guess, given those before it (assumed)
# Marks what engines do in code of their own, and so may differ in. They share the other values.
BY_ENGINE: dict[str, Any] = {"spread": 2}
MAX_SEEDS = 64
MAX_TENANTS = 4096


class Tenant(Spec):
    """One served model and its traffic. A key that is left out takes the workload's value."""

    name: str
    """Names the tenant in results, and matches it to a trace's tenant column."""
    model: str | None = None
    """A choice of the `model` group; by default the scenario's model."""
    rate_per_s: Positive = 1.0
    """Mean requests a second."""
    input_tokens: Count | None = None
    """Mean prompt length."""
    output_tokens: Count | None = None
    """Mean answer length."""
    input_cv: NonNegative | None = None
    """Coefficient of variation of prompt lengths."""
    output_cv: NonNegative | None = None
    """Coefficient of variation of answer lengths."""
    arrival_cv: NonNegative | None = None
    """Coefficient of variation of the gaps between requests."""
    rate_steps: tuple[tuple[NonNegative, NonNegative], ...] = ()
    """Pairs of (time in s, factor): from that time on, the rate is multiplied by the factor."""
    precision: WeightType | None = None
    """Type of the weights."""
    kv_dtype: KvType | None = None
    """Type of the KV cache."""
    tp: Count | None = None
    """GPUs in a replica; by default `plan.tp`."""
    ep: Count | None = None
    """Expert-parallel degree within those GPUs; by default `plan.ep`."""
    replicas: Count | None = None
    """Copies behind the tenant's router; by default `plan.replicas`."""
    slo_ttft_ms: Positive | None = None
    """Target for the time to the first token."""
    slo_tpot_ms: Positive | None = None
    """Target for the time per output token."""

    @model_validator(mode="after")
    def _steps_ascend(self) -> Self:
        times_s = [time_s for time_s, _ in self.rate_steps]
        if times_s != sorted(set(times_s)):
            raise ValueError("the times of rate_steps must rise")
        return self


class ServingWorkload(Spec):
    """Requests to serve. The defaults are the statistics of Azure's 2023 conversation trace."""

    kind: Literal["serving"] = "serving"
    """Tells serving from training."""
    name: str = "serving"
    """The choice's name."""
    trace: str | None = None
    """A file of recorded requests, which replaces generated arrivals and lengths."""
    rate_per_s: Positive | None = None
    """Requests a second over all tenants. It rescales a trace or the tenants' own rates. Else 5.53."""
    concurrency: Count | None = None
    """Run a closed loop: this many clients per tenant, each sending again when its answer ends."""
    offline: bool = False
    """Send every request at time zero."""
    duration_s: Positive | None = None
    """How long arrivals go on, unless `requests` is given; null is 8 request lifetimes, at least 300 s."""
    requests: Count | None = None
    """Requests in all, or the first so many of a trace. By default 10 per client, or 1000 offline."""
    input_tokens: Count | None = None
    """Mean prompt length. Given alone, every prompt has this length. By default 1155, varying."""
    output_tokens: Count | None = None
    """Mean answer length. Given alone, every answer has this length. By default 211, varying."""
    input_cv: NonNegative | None = None
    """Coefficient of variation of the log-normal prompt lengths."""
    output_cv: NonNegative | None = None
    """Coefficient of variation of the log-normal answer lengths."""
    arrival_cv: NonNegative = 1.094
    """Coefficient of variation of the gamma-distributed gaps: 1 is Poisson, 0 is regular."""
    lengths: Literal["lognormal", "uniform"] = "lognormal"
    """The shape of lengths that vary. Benchmarks draw them uniformly, with a CV of at most 0.577."""
    spread_arrivals: bool = False
    """Spread a trace's arrivals evenly over the step that its times are rounded to."""
    phase: Literal["both", "prefill", "decode"] = "both"
    """`prefill` or `decode` measures one pool alone, with its input always ready. `plan` is that pool."""
    prefix_tokens: CountOrZero = 0
    """Tokens at the start of each prompt that its group shares. They are part of `input_tokens`."""
    prefix_groups: Count = 1
    """How many different shared prefixes each tenant has, equally popular."""
    distinct_prompts: Count | None = None
    """Each tenant's prompts are drawn from so many, and so repeat; null makes every one new."""
    turns: Count = Field(1, le=1000)
    """Requests in a chat. Each later one sends the chat so far and a new message."""
    think_s: NonNegative = Field(0.0, le=86_400)
    """Mean time from an answer's end to the chat's next request."""
    warm_cache: bool = False
    """Start with the prefix caches as earlier traffic of this kind would have left them."""
    prefix_hit_rate: Share | None = None
    """The share of every prompt that is found in the cache, where the sharing itself is not known."""
    adapters: CountOrZero = 0
    """LoRA adapters of each tenant's model. Every request uses one, and they are equally popular."""
    adapter_rank: Count = Field(16, le=1024)
    """Inner width of an adapter."""
    precision: WeightType | None = None
    """Type of the weights; null is the one that the model ships in."""
    quantized: Quantized | None = None
    """The weights in that type. Null is as shipped; else `experts` for MoE in int4 or mxfp4, or `all`."""
    kv_dtype: KvType = "bf16"
    """Type of the KV cache."""
    slo_ttft_ms: Positive = 2000.0
    """Target for the time to the first token."""
    slo_tpot_ms: Positive = 100.0
    """Target for the time per output token."""
    slo_attainment: Share = 0.99
    """The share of each tenant's requests that must meet both targets when sizing a fleet."""
    seeds: tuple[CountOrZero, ...] = Field((0, 1, 2, 3), min_length=1, max_length=MAX_SEEDS)
    """The draws of the traffic that a sized fleet must serve: a list, or a count from 0."""
    tenants: tuple[Tenant, ...] = ()
    """The models that share the cluster, or a count of copies of `model` at rates 1, 1/2, 1/3..."""

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_of_seeds(cls, value: object) -> object:
        return tuple(range(min(value, MAX_SEEDS + 1))) if type(value) is int else value

    @field_validator("tenants", mode="before")
    @classmethod
    def _count_of_tenants(cls, value: object) -> object:
        if type(value) is not int:
            return value
        if not 1 <= value <= MAX_TENANTS:
            raise ValueError(f"should be a list of tenants, or a count from 1 to {MAX_TENANTS}")
        return [{"name": f"tenant_{rank}", "rate_per_s": 1 / rank} for rank in range(1, value + 1)]

    @model_validator(mode="after")
    def _one_kind_of_load(self) -> Self:
        given = [key for key in ("rate_per_s", "concurrency", "offline") if getattr(self, key)]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each set the load; give only one of them")
        names = [tenant.name for tenant in self.tenants]
        if len(set(names)) < len(names):
            raise ValueError("two tenants have the same name; give each its own")
        return self

    @model_validator(mode="after")
    def _one_account_of_sharing(self) -> Self:
        described = [key for key in ("prefix_tokens", "distinct_prompts") if getattr(self, key)]
        described += ["turns"] * (self.turns > 1)
        if described and self.prefix_hit_rate is not None:
            raise ValueError(f"prefix_hit_rate and {described[0]} each set the hits; give only one of them")
        if described and self.trace:
            raise ValueError(f"{described[0]} shapes generated prompts; with a trace, give prefix_hit_rate")
        if self.prefix_groups > 1 and not self.prefix_tokens:
            raise ValueError("prefix_groups needs prefix_tokens, the length of the shared prefix")
        if self.warm_cache and not (self.prefix_tokens or self.distinct_prompts):
            raise ValueError("warm_cache needs prefix_tokens or distinct_prompts, which say what recurs")
        if self.think_s and self.turns == 1:
            raise ValueError("think_s is the pause between a chat's turns, and needs turns of 2 or more")
        if self.spread_arrivals and not self.trace:
            raise ValueError("spread_arrivals needs a trace")
        return self


class Draft(Spec):
    """Speculative decoding: cheap guesses, which the model then verifies in one step."""

    method: Literal["none", "mtp", "eagle3", "model"] = "none"
    """What guesses: the model's own multi-token prediction layer, an EAGLE-3 head, or a small model."""
    model: str | None = None
    """With `method=model`: a choice of the `model` group."""
    tokens: Count = Field(3, le=64)
    """Tokens guessed one after another in each step. SGLang's `num-draft-tokens` is one more."""
    verified_tokens: Count | None = Field(None, le=256)
    """Tokens verified for a request in each step: a tree's size. Null is a chain, `tokens` + 1."""
    accepted_tokens: Positive | None = None
    """Mean tokens that a step emits, the bonus one included. Null accepts 70% of guesses (assumed)."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.method == "none" and self.model_dump(exclude_defaults=True):
            raise ValueError("needs a method: set serving_policy.draft.method to mtp, eagle3 or model")
        if (self.method == "model") != (self.model is not None):
            raise ValueError("method=model and draft.model go together; give both or neither")
        if not 1 <= (self.accepted_tokens or 1) <= self.tokens + 1:
            raise ValueError(
                f"accepted_tokens counts the bonus token, so with tokens={self.tokens} it is from 1 to "
                f"{self.tokens + 1}"
            )
        if (self.verified_tokens or self.tokens + 1) <= self.tokens:
            raise ValueError(f"verified_tokens should be at least tokens + 1 = {self.tokens + 1}")
        return self

    @property
    def step_tokens(self) -> int:
        """What one decoding request puts through the model in a step."""
        return 1 if self.method == "none" else self.verified_tokens or self.tokens + 1

    @property
    def emitted_tokens(self) -> float:
        """What it gets out, on average."""
        if self.method == "none":
            return 1.0
        return self.accepted_tokens or (1 - ACCEPTANCE ** (self.tokens + 1)) / (1 - ACCEPTANCE)


class Autoscale(Spec):
    """Each pool follows its load, starting from the replicas of `plan`. `max_replicas` switches this on."""

    max_replicas: Count | None = Field(None, le=4096)
    """The most replicas in a pool; null keeps the fleet fixed."""
    min_replicas: Count = 1
    """The fewest."""
    interval_s: Positive = Field(180.0, ge=1)
    """Time between decisions, as in Dynamo's planner."""
    start_s: NonNegative = 155.0
    """From a decision until the new replica serves. llm-d measured this for a cold Qwen3-32B."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.max_replicas is None and self.model_dump(exclude_defaults=True):
            raise ValueError("needs serving_policy.autoscale.max_replicas, which switches it on")
        if self.min_replicas > (self.max_replicas or 1):
            raise ValueError(f"min_replicas={self.min_replicas} is above max_replicas={self.max_replicas}")
        return self


class ServingPolicy(Spec):
    """How tenants share GPUs, and the engine settings that they all run with."""

    name: str = "dedicated"
    """The choice's name."""
    layout: Literal["dedicated", "colocated", "wide"] = "dedicated"
    """Private GPUs per replica, replicas that share GPUs, or every model sharded as widely as it goes."""
    time_sliced: bool = False
    """Replicas on a GPU are separate processes, and get equal time. Else one server runs them in turn."""
    offload: Literal["none", "host", "peer"] = "none"
    """Technique 1: where weights and KV may go. `peer` uses other GPUs first, then the host."""
    shared_pool: bool = False
    """Technique 2: one slab pool per GPU for all tenants, instead of a fixed share for each."""
    coordinated: bool = True
    """Technique 3: place by compute and memory load, instead of on each GPU in turn."""
    migration: bool = False
    """Technique 3: move layers and replicas as demand changes."""
    preemption: Literal["recompute", "swap"] = "recompute"
    """Whether a preempted request's KV is dropped, or swapped to a peer or the host."""
    reserves_output: bool | None = None
    """Admit a request only if the KV of its whole answer will fit; null is the engine's way."""
    one_graph_per_step: bool = False
    """The engine is patched for confidential computing, so a step pays one launch's overhead and no more."""
    stream_kv_gib: NonNegative = 0.0
    """KV of running requests that each GPU of a replica may keep on a peer and read every iteration."""
    router: Literal["least_loaded", "round_robin", "random", "cache_aware"] = "least_loaded"
    """How a tenant's requests are spread over its replicas."""
    cache_weight: NonNegative = 1.0
    """Under `cache_aware`: what a request's uncached block costs, beside a block of load. 1 is Dynamo's."""
    token_budget: Count | None = Field(default=None, le=2**20)
    """Most tokens in one iteration; null is the engine's."""
    max_sequences: Count | None = Field(default=None, le=2**16)
    """Most requests running in one replica; null is the engine's."""
    block_tokens: Count | None = Field(default=None, le=1024)
    """Tokens in a KV block; null is the engine's."""
    memory_share: Share | None = Field(default=None, gt=0)
    """The share of all HBM that engines may use; null is the engine's own rule."""
    kv_capacity_tokens: Count | None = None
    """The KV of a replica, or of each attention group, as its start-up log states; null is what fits."""
    host_kv_gib: NonNegative = 256.0
    """Host memory of each node for swapped KV (assumed)."""
    prefix_cache: bool | None = None
    """Keep finished requests' KV while there is room, for prompts that start alike; null is the engine's."""
    host_cache_gib: NonNegative = 0.0
    """Host memory that each replica has for a second tier of the prefix cache."""
    host_cache_ratio: NonNegative = 0.0
    """The same as a multiple of the KV that its GPUs hold. SGLang's hierarchical cache takes 2."""
    disk_cache_gib: NonNegative = 0.0
    """Disk space that each replica has for a third tier, behind the host's."""
    disk_gb_per_s: Positive = 25.0
    """What a node's disks read and write in all. Assumed: four PCIe 4 NVMe drives."""
    draft: Draft = Field(default_factory=Draft)
    """Speculative decoding."""
    two_batch_overlap: bool = False
    """Split a step in two, so that one half's expert traffic hides behind the other's compute."""
    max_adapters: Count = 1
    """LoRA adapters that a replica holds on its GPUs, and so can have in one batch."""
    autoscale: Autoscale = Field(default_factory=Autoscale)
    """Replicas that start and stop with the load."""

    @property
    def has_host_cache(self) -> bool:
        return bool(self.host_cache_gib or self.host_cache_ratio)

    @model_validator(mode="after")
    def _each_tier_needs_the_one_above(self) -> Self:
        if self.host_cache_gib and self.host_cache_ratio:
            raise ValueError("host_cache_gib and host_cache_ratio each size the host tier; give only one")
        if self.has_host_cache and self.prefix_cache is False:
            raise ValueError("a host cache is a tier of the prefix cache, and needs prefix_cache=true")
        if self.disk_cache_gib and not self.has_host_cache:
            raise ValueError("disk_cache_gib is reached through the host tier; give host_cache_gib too")
        return self


class EngineFit(Spec):
    """What an engine adds to the prices of its kernels and collectives."""

    iteration_s: float = Field(5e-4, ge=2e-5, le=2e-2, json_schema_extra=BY_ENGINE)
    """Host time in each iteration that the GPU waits for."""
    planning_s: float = Field(2e-3, ge=1e-4, le=2e-2, json_schema_extra=BY_ENGINE)
    """Further host time in each iteration, which `software.async_scheduling` hides."""
    sequence_s: float = Field(1e-5, ge=5e-7, le=3e-4)
    """Sampling and bookkeeping for each sequence in an iteration."""
    request_s: float = Field(1e-2, ge=5e-4, le=0.3)
    """Front-end time before a request's first token reaches the client."""
    prompt_token_s: float = Field(2e-6, ge=1e-7, le=5e-5)
    """Front-end time for each prompt token."""
    handoff_s: float = Field(2e-2, ge=1e-3, le=0.5)
    """Time to hand a request from a prefill replica to a decode replica, besides the KV's transfer."""
    dense_scale: float = Field(1.0, ge=0.85, le=1.18)
    """Measured over priced time of dense GEMMs and elementwise kernels."""
    expert_scale: float = Field(1.0, ge=0.6, le=1.67)
    """The same for routed experts."""
    attention_scale: float = Field(1.0, ge=0.75, le=1.33)
    """The same for attention."""
    collective_latency_scale: float = Field(1.0, ge=0.3, le=2.0, json_schema_extra=BY_ENGINE)
    """The same for the fixed part of a collective."""
    kernel_floor_scale: float = Field(0.8, ge=0.3, le=1.5, json_schema_extra=BY_ENGINE)
    """The same for the fixed part of each kernel, which graphs, fusion and early launches shorten."""
    unpacking_scale: float = Field(1.0, ge=0.1, le=10.0)
    """What unpacking four-bit weights adds to a GEMM, as a share of its arithmetic."""
    grouping_scale: float = Field(0.3, ge=0.02, le=5.0)
    """What groups of uneven size add to the experts' GEMMs, as a share of their arithmetic."""
    expert_layer_s: float = Field(1e-5, ge=5e-7, le=2e-4)
    """GPU time that the small kernels around a layer's experts add."""
    mxfp4_layer_s: float = Field(1e-5, ge=5e-7, le=2e-4)
    """What Triton's routing and matrix kernels add to that, where a GPU must unpack MXFP4 experts."""
    group_sync_s: float = Field(5e-5, ge=2e-6, le=1e-3)
    """What attention groups lose at each layer of experts: padding, copies and waiting for the last."""
    cast_scale: float = Field(0.6, ge=0.05, le=2.0, json_schema_extra=BY_ENGINE)
    """Measured over priced time to narrow a GEMM's input, which engines may fuse into the kernel before."""
    padding_scale: float = Field(0.7, ge=0.05, le=3.0)
    """The same for the arithmetic of decode attention, where that outlasts reading the cache."""
    narrow_cache_scale: float = Field(0.2, ge=0.01, le=3.0, json_schema_extra=BY_ENGINE)
    """What widening or transposing an fp8 cache adds to decode attention, as a share of reading it."""
    draft_s: float = Field(3e-4, ge=2e-5, le=5e-3)
    """Host time and sampling for each guess of a step that speculates."""
    launch_s: float = Field(2.5e-5, ge=4e-6, le=2e-4, json_schema_extra=BY_ENGINE)
    """Host time for each kernel of an iteration that is not replayed from a CUDA graph."""
    routing_s: float = Field(4e-4, ge=2e-5, le=5e-3, json_schema_extra=BY_ENGINE)
    """Further host time for each layer of experts in such an iteration."""
    lookahead_steps: float = Field(0.7, ge=0.05, le=2.0)
    """Iterations that the host has already planned when a request arrives, and which it therefore misses."""


class ServingFit(Spec):
    """Fitted overheads by engine. The defaults are assumed priors."""

    format_version: FormatVersion = FORMAT_VERSION
    """Version of the stored file."""
    engines: dict[str, EngineFit] = Field(default_factory=dict)
    """By the name of a `software` choice or of its family, and `generic` for all others."""

    def engine(self, name: str, family: str) -> EngineFit:
        known = (self.engines[key] for key in (name, family, "generic") if key in self.engines)
        return next(known, None) or EngineFit()
