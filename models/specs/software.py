"""What a framework does, as read from its source. How fast it does so is in the calibration."""

from typing import Literal

from pydantic import Field

from rackcast.models.specs.base import NonNegative, Positive, Spec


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
    tuned_attention_year: int = Field(2024, description="Measured runs from before this year used `flash2`.")
    fused_loss_year: int = Field(0, description="Measured runs from before this year used `torch_fp32`.")
    compiled: bool = Field(True, description="A compiler fuses the elementwise work.")
    fused_kernels: bool = Field(False, description="Hand-written kernels fuse it, compiled or not.")
    dispatcher: Literal["all_to_all", "deepep", "hybrid_ep"] = Field(
        "all_to_all", description="MoE dispatch. The last two cross to each remote domain once for a token."
    )
    balances_benchmarks: bool = Field(
        False, description="Its recipes force balanced routing, so a measured `dropless` run is balanced."
    )
    selective_recompute: Literal["attention_core", "elementwise", "alternate_gemms", "moe_layer"] = Field(
        "attention_core",
        description="What `plan.recompute=selective` repeats. The last two include the elementwise work; "
        "`attention_core` means `elementwise` for an MoE model with FlashAttention.",
    )
    recompute_stops_early: bool = Field(
        False, description="Recomputation skips a layer's last GEMM, whose output backward doesn't need."
    )
    loss: Literal["fused", "eager", "eager_fp32", "torch_fp32"] = Field(
        "fused",
        description="Cross-entropy in one kernel, in several, in several on one fp32 copy, or PyTorch's own "
        "in fp32. Without a compiler or fused kernels, `fused` means the last.",
    )
    splits_loss: bool = Field(True, description="Under TP the logits stay split by vocabulary.")
    splits_embedding: bool = Field(True, description="TP splits the input embedding by vocabulary.")
    always_splits_head: bool = Field(
        True, description="TP splits the output head, with or without sequence parallelism."
    )
    gathers_per_projection: bool = Field(
        False, description="Each of Q, K, V, gate and up gathers its own input under TP."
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
    gradient_bytes: Positive = Field(4, description="Gradient storage for a parameter.")
    accumulation_bytes: NonNegative | None = Field(
        None, description="HBM traffic to add a microbatch's gradient; null is `gradient_bytes`."
    )
    reduction_bytes: Positive = Field(4, description="A gradient element on the wire.")
    optimizer_bytes: NonNegative = Field(12, description="Master weight and moments for a parameter.")
    logs_first_stage_memory: bool = Field(
        False, description="Its logs give rank 0's memory, whichever stage prints the loss."
    )

    @property
    def is_fused(self) -> bool:
        return self.compiled or self.fused_kernels

    @property
    def loss_kernel(self) -> str:
        return "torch_fp32" if self.loss == "fused" and not self.is_fused else self.loss

    @property
    def accumulation_traffic_bytes(self) -> float:
        return self.gradient_bytes if self.accumulation_bytes is None else self.accumulation_bytes
