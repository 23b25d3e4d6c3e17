"""What a framework does, as read from its source. How fast it does so is in the calibration."""

from typing import Literal, get_args

from pydantic import Field

from rackcast.models.specs.base import Count, CountOrZero, NonNegative, Positive, Share, Spec
from rackcast.models.specs.plan import CpKind, Module, Offload, Recompute, ScheduleName

SEND_OVERLAP_YEAR = 2023  # when Megatron-LM began to overlap its pipeline's sends
TUNED_CUDNN_YEAR = 2025
FP32_BYTES = 4
MOMENT_BYTES = {"adam": 8, "adam_by_sharding": 8, "adam_bf16": 4, "adam_8bit": 2, "muon": 4}
Restriction = Literal[
    "moe_needs_sequence_parallel",
    "tp_needs_sequence_parallel",
    "whole_kv_heads",
    "no_cp_with_windows",
    "no_split_expert_bias",
    "fills_pipeline",
    "no_tied_pipeline",
    "no_sharded_pipeline",
    "no_sharded_interleaving",
    "needs_data_sharding",
    "experts_follow_tp",
    "no_low_precision_tp",
    "no_sequence_parallel",
    "offloads_shards",
    "no_offload_in_pipeline",
    "no_offload_with_recompute",
    "no_sharded_muon",
    "no_graphs_of_recomputed_layers",
    "ep_overlap_needs_dualpipe",
    "ep_overlap_needs_whole_weights",
    "ep_overlap_needs_one_mtp",
    "cpu_optimizer_needs_zero1",
    "fp8_weights_need_zero",
    "ulysses_needs_whole_kv_heads",
    "hsdp_spans_cp",
    "no_quantised_tp",
]


class Limits(Spec):
    """The plans that a framework can launch as they are priced. The defaults are Megatron Core's."""

    source: str = Field("Megatron Core 0.20", description="The framework and version that were read.")
    launcher: Literal["megatron", "torchtitan"] | None = Field(
        "megatron", description="Whose command-line flags `search` prints; null for none."
    )
    axes: tuple[Literal["tp", "pp", "cp", "ep", "etp"], ...] = Field(
        ("tp", "pp", "cp", "ep", "etp"), description="The degrees that may be above 1."
    )
    zero_stage: tuple[CountOrZero, ...] = Field((0, 1, 2, 3), description="Its ZeRO stages.")
    schedule: tuple[ScheduleName, ...] = Field(("1f1b", "interleaved"), description="Its pipeline schedules.")
    recompute: tuple[Recompute, ...] = Field(("none", "selective", "full"), description="Its recomputation.")
    recompute_modules: tuple[Module, ...] = Field(
        get_args(Module), description="The modules that it can recompute by name."
    )
    hsdp_stages: tuple[Count, ...] = Field(
        (1, 2, 3), description="The ZeRO stages that take `plan.dp_shard`."
    )
    adapters: tuple[Literal["lora", "qlora"], ...] = Field((), description="The adapters that it can train.")
    offload: tuple[Offload, ...] = Field(("none",), description="What it offloads in the way that is priced.")
    cp_kind: tuple[CpKind, ...] = Field(("ring", "ulysses"), description="Its kinds of context parallelism.")
    overlaps: tuple[Literal["tp", "ep"], ...] = Field(
        ("tp", "ep"), description="What it can overlap, beside DP."
    )
    short_stages: CountOrZero | None = Field(
        None, description="How many pipeline stages may be a layer short; null allows any split."
    )
    restrictions: tuple[Restriction, ...] = Field(
        (
            "moe_needs_sequence_parallel",
            "no_cp_with_windows",
            "no_split_expert_bias",
            "no_sharded_interleaving",
            "no_offload_in_pipeline",
            "no_offload_with_recompute",
            "no_sharded_muon",
            "no_graphs_of_recomputed_layers",
            "ep_overlap_needs_whole_weights",
            "ep_overlap_needs_one_mtp",
            "cpu_optimizer_needs_zero1",
            "fp8_weights_need_zero",
            "ulysses_needs_whole_kv_heads",
        ),
        description="[Combinations](#what-a-framework-can-launch) that it refuses.",
    )


class BatchDefaults(Spec):
    """The limits that an engine takes on GPUs of some size."""

    from_gib: NonNegative = Field(0, description="The least memory of such a GPU.")
    skipped_on: str | None = Field(None, description="An architecture that takes the next entry instead.")
    token_budget: Count = Field(8192, le=2**20, description="Most tokens in one iteration.")
    library_tokens: Count | None = Field(
        None, le=2**20, description="The same where it is called as a library, if that differs."
    )
    max_sequences: Count = Field(1024, le=2**16, description="Most requests running in a replica.")
    graph_sequences: tuple[Count, Count] = Field(
        (256, 512),
        description="The largest decode that it captures in a CUDA graph: below `tp` 4, and from it.",
    )


class Software(Spec):
    name: str = Field("generic", description="Label in results, and the key of its fitted profile.")
    kind: Literal["training", "serving"] = Field("training", description="A framework or an engine.")
    aliases: tuple[str, ...] = Field((), description="Other names for it in measurement tables.")
    family: str = Field("generic", description="Profiles built on the same code share fitted values.")
    flash_attention: bool = Field(True, description="Fused attention that never stores the scores.")
    attention_kernel: Literal["tuned", "early", "flash2"] = Field(
        "tuned",
        description="`tuned` is cuDNN or FlashAttention-3, and `early` is cuDNN before 2025. `flash2` "
        "doesn't use Hopper's features.",
    )
    year: Count | None = Field(
        None,
        description="Price the framework as it was in this year, with that year's attention kernel, loss and "
        "pipeline sends; null is today's.",
    )
    tuned_attention_year: int = Field(2024, description="Before this `year` its attention was `flash2`.")
    fused_loss_year: int = Field(0, description="Before this `year` its loss was `torch_fp32`.")
    grouped_experts_year: int = Field(0, description="Before this `year`, `groups_experts` was false.")
    early_stop_year: int = Field(0, description="Before this `year`, `recompute_stops_early` was false.")
    compiled: bool = Field(True, description="A compiler fuses the elementwise work.")
    fused_kernels: bool = Field(False, description="Hand-written kernels fuse it, compiled or not.")
    dispatcher: Literal["all_to_all", "deepep", "hybrid_ep"] = Field(
        "all_to_all", description="MoE dispatch. The last two cross to each remote domain once for a token."
    )
    selective_recompute: Literal["attention_core", "elementwise", "alternate_gemms", "moe_layer"] = Field(
        "attention_core",
        description="What `plan.recompute=selective` repeats. The last two include the elementwise work; "
        "`attention_core` means `elementwise` for an MoE model with FlashAttention.",
    )
    recompute_stops_early: bool = Field(
        False, description="Recomputation skips a layer's last GEMM, whose output backward doesn't need."
    )
    compiles_recompute: bool = Field(
        False, description="If `compiled`, the compiler sees the recomputation, and drops that GEMM anyway."
    )
    loss: Literal["fused", "eager", "eager_fp32", "torch_fp32", "chunked"] = Field(
        "fused",
        description="Cross-entropy in one kernel, in several, in several on one fp32 copy, or PyTorch's own "
        "in fp32. Without a compiler or fused kernels, `fused` means that. "
        "`chunked` joins the head to the loss, and holds one chunk of logits.",
    )
    loss_chunk_tokens: Count = Field(1024, description="Tokens in a chunk of the `chunked` loss.")
    cuda_graphs: Literal["none", "partial", "full"] = Field(
        "none", description="What is replayed from CUDA graphs: nothing, all but routed experts, or the step."
    )
    optimizer: Literal["adam", "adam_bf16", "adam_8bit", "muon", "adam_by_sharding"] = Field(
        "adam",
        description="`adam` keeps fp32 moments and master weights. `adam_bf16` and `adam_8bit` keep narrow "
        "moments and no master. `muon` keeps one moment, and orthogonalises each update. "
        "`adam_by_sharding` is `adam` under ZeRO or FSDP, and `adam_bf16` without.",
    )
    weights: Literal["bf16", "fp32"] = Field(
        "bf16", description="How trained weights are stored. In `fp32`, autocast copies them for each pass."
    )
    adapter_dtype: Literal["bf16", "fp32"] = Field("bf16", description="How LoRA's adapters are stored.")
    cpu_optimizer: bool = Field(
        False, description="An offloaded optimizer runs on the CPU. Else its state streams through the GPU."
    )
    groups_experts: bool = Field(
        True, description="One GEMM serves all of a GPU's experts. Else Python loops."
    )
    pads_experts: bool = Field(False, description="Every expert's tokens are padded to the fullest one's.")
    keeps_expert_outputs: bool = Field(
        False, description="The router's weights multiply the experts' outputs, so backward needs those."
    )
    reads_loss_every_microbatch: bool = Field(
        False, description="The loop waits for each microbatch's loss, so the CPU can't run ahead."
    )
    frees_gradients: bool = Field(
        False, description="Gradients are freed after a step, so a lone microbatch's grow as activations go."
    )
    copies_gradients: bool = Field(
        False, description="Unsharded data parallelism keeps a copy of the gradients in its buckets."
    )
    stores_narrow_activations: bool = Field(
        False, description="In fp8 and fp4, an MLP saves its activation's input in 8 bits."
    )
    default_zero_stage: CountOrZero = Field(1, le=3, description="`plan.zero_stage`, unless it is given.")
    default_recompute: Recompute = Field("none", description="`plan.recompute`, unless it is given.")
    default_cp_kind: CpKind = Field("ring", description="`plan.cp_kind`, unless it is given.")
    splits_loss: bool = Field(True, description="Under TP the logits stay split by vocabulary.")
    splits_embedding: bool = Field(True, description="TP splits the input embedding by vocabulary.")
    always_splits_head: bool = Field(
        True, description="TP splits the output head, with or without sequence parallelism."
    )
    gathers_per_projection: bool = Field(
        False, description="Each of Q, K, V, gate and up gathers its own input under TP."
    )
    reorders_tp_buffers: bool = Field(
        False,
        description="Activations are held batch first, so each of TP's gathers and scatters copies them.",
    )
    balances_head: bool = Field(False, description="The last stage gives up layers for the output head.")
    regathers_inputs: bool = Field(
        True, description="Under TP, backward gathers GEMM inputs again, and overlaps that with its GEMMs."
    )
    splits_pipeline_sends: bool = Field(True, description="Each TP rank sends only its share to a stage.")
    overlaps_zero1: bool = Field(True, description="`plan.dp_overlap` works with ZeRO-1 too.")
    overlaps_sends: bool = Field(True, description="A stage goes on computing while it sends to the next.")
    scatters_zero1: bool = Field(True, description="ZeRO-1 reduce-scatters gradients. Else it all-reduces.")
    reshards_in_pipeline: bool = Field(
        False, description="With ZeRO-3 and a pipeline, weights are gathered again for each backward pass."
    )
    reduces_every_microbatch: bool = Field(
        True, description="With ZeRO-2 or 3 and no pipeline, gradients are reduced after each microbatch."
    )
    frees_buffers_late: bool = Field(
        False, description="A collective's buffer stays reserved until the GPU is done with it."
    )
    mixes_batches: bool = Field(
        True, description="Serving: prefill chunks and decodes share an iteration. Else prefills go first."
    )
    batch_defaults: tuple[BatchDefaults, ...] = Field(
        (), description="Serving: its limits by the GPU's memory. The first entry that fits is taken."
    )
    token_budget: Count | None = Field(
        None, le=2**20, description="Serving: most tokens in one iteration; null is from `batch_defaults`."
    )
    max_sequences: Count | None = Field(
        None, le=2**16, description="Serving: most requests running in a replica; null likewise."
    )
    offline_is_library: bool = Field(
        True, description="Serving: `workload.offline` calls it as a library. Else requests go to its server."
    )
    async_scheduling: bool = Field(
        True,
        description="Serving: the host plans one more batch while the GPU runs. Else the GPU waits for it.",
    )
    async_pipelines: bool = Field(False, description="Serving: it does so with pipeline stages too.")
    block_tokens: Count = Field(16, le=1024, description="Serving: tokens in a KV block.")
    memory_share: Share | None = Field(
        0.9, gt=0, description="Serving: the share of HBM that it takes; null leaves SGLang's reserve."
    )
    shares_free_memory: bool = Field(
        False, description="Serving: `memory_share` is of what its weights and activations leave free."
    )
    decode_reserve_tokens: CountOrZero = Field(
        0,
        description="Serving with pools: a decode replica takes a prompt's blocks before the prefill, and "
        "leaves each request so many tokens to grow. With 0 it pulls the KV afterwards.",
    )
    output_reserve_share: Share = Field(
        0.0,
        description="Serving: above 0, it admits a request only with room for its answer, and for this "
        "share of what the running ones will still add.",
    )
    reserves_output: bool = Field(
        False, description="Serving: it admits a request only if the KV of its whole answer will fit."
    )
    prefix_cache: bool = Field(True, description="Serving: it reuses the KV of prompts that start alike.")
    splits_prompts: bool = Field(
        True, description="Serving: a prompt is cut to fill an iteration. Else only one above the budget is."
    )
    speculating_sequences: Count | None = Field(
        None, description="Serving: `max_sequences` when it speculates; null is the same."
    )
    divides_limits: bool = Field(
        False,
        description="Serving: attention groups share `token_budget` and `max_sequences`. Else each has them.",
    )
    graph_tokens: CountOrZero = Field(
        0, description="Serving: up to this size, an iteration with a prompt is replayed from CUDA graphs."
    )
    fuses_all_reduce: bool = Field(
        False,
        description="Serving: its own all-reduce also normalises the sum, and casts it for the next GEMM.",
    )
    resends_prompts: bool = Field(
        False,
        description="Serving with pools: each pool's front end reads and tokenizes the prompt, in turn.",
    )
    own_all_reduce_mib: NonNegative = Field(
        8, description="Serving: up to this size, its own all-reduce kernels may take the place of NCCL's."
    )
    own_all_reduce_multicasts: bool = Field(
        False,
        description="Serving: those kernels need NVLink multicast, which every security mode loses, as "
        "vLLM's do with `--disable-custom-all-reduce`.",
    )
    blocked_host_ms: NonNegative = Field(
        1.9,
        description="Serving: the host's work on a step, which the GPU's hides until a confidential VM's "
        "copies block. 0 if the engine never hides it, or copies on another thread. Assumed.",
    )
    expert_backend: Literal["auto", "gather_scatter", "deepep"] = Field(
        "auto",
        description="Serving: how attention groups' tokens reach the experts. `auto` is DeepEP where they "
        "span scale-up domains or `dispatcher` asks for it.",
    )
    gradient_bytes: Positive = Field(
        4, description="Gradient storage for a parameter, under `adam` with bf16 weights."
    )
    accumulation_bytes: NonNegative | None = Field(
        None, description="HBM traffic to add a microbatch's gradient; null is `gradient_bytes`."
    )
    reduction_bytes: Positive = Field(4, description="A gradient element on the wire.")
    optimizer_bytes: NonNegative = Field(
        12, description="Master weight and moments for a parameter, in the same case."
    )
    logs_first_stage_memory: bool = Field(
        False, description="Its logs give rank 0's memory, whichever stage prints the loss."
    )
    limits: Limits = Field(
        default_factory=Limits, description="What it can launch. `search` stays inside this."
    )

    @property
    def is_fused(self) -> bool:
        return self.compiled or self.fused_kernels

    def _is_before(self, year: int) -> bool:
        return self.year is not None and self.year < year

    @property
    def attention_generation(self) -> str:
        """`attention_kernel`, or the older one that the framework had in its `year`."""
        if self._is_before(self.tuned_attention_year):
            return "flash2"
        is_early = self.attention_kernel == "tuned" and self._is_before(TUNED_CUDNN_YEAR)
        return "early" if is_early else self.attention_kernel

    @property
    def loss_kernel(self) -> str:
        is_unfused = self.loss == "fused" and not self.is_fused
        return "torch_fp32" if is_unfused or self._is_before(self.fused_loss_year) else self.loss

    @property
    def has_grouped_gemm(self) -> bool:
        return self.groups_experts and not self._is_before(self.grouped_experts_year)

    @property
    def skips_last_gemm(self) -> bool:
        stops_early = self.recompute_stops_early and not self._is_before(self.early_stop_year)
        return stops_early or (self.compiled and self.compiles_recompute)

    @property
    def has_async_sends(self) -> bool:
        return self.overlaps_sends and not self._is_before(SEND_OVERLAP_YEAR)

    @property
    def is_pure_bf16(self) -> bool:
        """Whether the weights are updated in bf16, with no fp32 copy of them or of their gradients."""
        return self.weights == "bf16" and self.optimizer in ("adam_bf16", "adam_8bit")

    @property
    def stored_weight_bytes(self) -> float:
        return FP32_BYTES if self.weights == "fp32" else 2

    @property
    def stored_gradient_bytes(self) -> float:
        return (
            self.stored_weight_bytes if self.weights == "fp32" or self.is_pure_bf16 else self.gradient_bytes
        )

    @property
    def sent_gradient_bytes(self) -> float:
        return min(self.reduction_bytes, 2) if self.is_pure_bf16 else self.reduction_bytes

    @property
    def stored_state_bytes(self) -> float:
        """The optimizer's moments, and the master weight if there is one."""
        if self.weights == "fp32" or self.is_pure_bf16:
            return MOMENT_BYTES[self.optimizer]
        return self.optimizer_bytes if self.optimizer == "adam" else MOMENT_BYTES[self.optimizer] + FP32_BYTES

    @property
    def accumulation_traffic_bytes(self) -> float:
        return self.stored_gradient_bytes if self.accumulation_bytes is None else self.accumulation_bytes
