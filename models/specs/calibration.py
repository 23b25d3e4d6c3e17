"""Fitted values. Each field's default is its prior, and its bounds are what a fit may not leave."""

from typing import Any

from pydantic import Field

from rackcast.models.specs.base import Spec
from rackcast.models.specs.cooling import PowerFit
from rackcast.models.specs.format_version import FORMAT_VERSION, FormatVersion
from rackcast.models.specs.measured_runs import FitOdds, MeasuredRuns
from rackcast.models.specs.security import SecurityFit
from rackcast.models.specs.serving import ServingFit

GENERIC = "generic"
# Fabrics that move data the same way share their fitted values until their own rows say otherwise.
FABRIC_FAMILIES = {
    **dict.fromkeys(("infiniband", "infiniband_sharp", "roce", "rdma"), "verbs_family"),
    **dict.fromkeys(("efa", "slingshot"), "libfabric_family"),
    **dict.fromkeys(("tcpx", "tcpxo"), "tcp_family"),
}


def fitted(prior: float, low: float, high: float, meaning: str, spread: float = 1) -> Any:
    """`spread` loosens the pull toward the prior, for a value that is known to vary more than the others."""
    return Field(prior, ge=low, le=high, description=meaning, json_schema_extra={"spread": spread})


class KernelRates(Spec):
    gemm_efficiency: float = fitted(0.8, 0.2, 1, "Share of peak in a long 16-bit GEMM, on a cool GPU.")
    low_precision_efficiency: float = fitted(0.75, 0.2, 1, "The same in fp8 and fp4.")
    sustained_ratio: float = fitted(
        0.88, 0.5, 1, "Matrix rate once the power limit bites, over the cool rate."
    )
    throttle_time_us: float = fitted(2000, 100, 1e5, "Kernel length at which a burst is half throttled.")
    gemm_launch_us: float = fitted(3, 0.5, 20, "Start and drain of a GEMM.")
    gemm_ramp_depth: float = fitted(100, 5, 2000, "A tile's prologue and epilogue, as extra depth k.")
    gemm_fill: float = fitted(0.5, 0.05, 2, "Tiles for each SM below which SMs stand idle.")
    hbm_efficiency: float = fitted(0.87, 0.4, 1, "Share of HBM bandwidth that a GEMM streams at.")
    elementwise_efficiency: float = fitted(0.85, 0.3, 1, "The same for an elementwise kernel.")
    elementwise_launch_us: float = fitted(2, 0.5, 20, "Start and drain of an elementwise kernel.")
    cast_bytes: float = fitted(5, 2.5, 12, "HBM traffic to scale and cast one element to fp8.")
    attention_efficiency: float = fitted(0.75, 0.1, 1, "Share of peak in tuned attention, forward.")
    attention_backward_ratio: float = fitted(0.9, 0.3, 1.2, "Backward rate over forward rate.")
    flash2_efficiency: float = fitted(0.5, 0.1, 1, "Share of peak in FlashAttention-2, forward.")
    attention_launch_us: float = fitted(10, 1, 40, "Start and drain of an attention call.")
    attention_ramp_tokens: float = fitted(300, 10, 2000, "A query block's set-up, as extra keys.")
    backward_ramp_ratio: float = fitted(1.5, 0.5, 6, "That set-up in the backward pass, over forward.")
    flash2_ramp_tokens: float = fitted(150, 10, 2000, "The same in FlashAttention-2.")
    softmax_depth: float = fitted(30, 1, 300, "The softmax's cost for a score, as extra head size.")
    decode_hbm_efficiency: float = fitted(0.88, 0.4, 1, "Share of HBM bandwidth that decode reads at.")
    decode_efficiency: float = fitted(0.4, 0.05, 1, "Share of peak on decode's padded query tile.")
    decode_ramp_tokens: float = fitted(60, 1, 1000, "A sequence's set-up in decode, as extra keys.")
    cache_saving: float = fitted(0.4, 0.01, 0.9, "Read time saved when a repeated input fits in L2.")


class ScaleUpRates(Spec):
    efficiency: float = fitted(0.8, 0.2, 1, "Share of the link rate that a ring reaches.")
    pair_ratio: float = fitted(0.9, 0.4, 1, "Rate of an all-reduce on two GPUs over the rate on many.")
    direct_ratio: float = fitted(0.95, 0.4, 1.2, "Rate of all-to-all over a ring's.")
    switch_ratio: float = fitted(0.85, 0.4, 1.2, "Rate of in-switch reduction over a ring's.")
    launch_us: float = fitted(6, 1, 60, "Start of a collective.")
    hop_us: float = fitted(0.8, 0.1, 10, "One ring step.")
    chunk_us: float = fitted(2, 0.05, 50, "Handshakes for each chunk of a pipelined transfer.")
    fill_limit: float = fitted(100, 5, 2000, "The longest pipeline fill, in units of `chunk_us`.")
    flagged_ratio: float = fitted(0.5, 0.1, 0.7, "Rate of the low-latency protocol (LL) over a ring's.")
    switch_us: float = fitted(20, 2, 100, "Set-up of an in-switch reduction.")
    proxy_ratio: float = fitted(1, 0.2, 5, "Waking the network proxy on these GPUs' hosts, over the usual.")


class ScaleOutRates(Spec):
    efficiency: float = fitted(0.92, 0.2, 1, "Share of the NIC rate that a ring reaches.")
    direct_ratio: float = fitted(0.92, 0.3, 1.1, "Rate of all-to-all and trees over a ring's.")
    switch_ratio: float = fitted(0.8, 0.3, 1.1, "Rate of in-network reduction (SHARP) over a ring's.")
    send_ratio: float = fitted(0.92, 0.3, 1.1, "Rate of a send with enough channels, over a ring's.")
    hop_us: float = fitted(8, 1, 150, "One step that crosses the network.")
    launch_hops: float = fitted(1, 0.1, 10, "Waking the network proxy, in hops.")
    chunk_hops: float = fitted(2, 0.1, 30, "Handshakes for each chunk of a pipelined transfer, in hops.")
    tree_chunk_hops: float = fitted(4, 0.1, 60, "The same for each level of a tree, up and down.")


class SoftwareRates(Spec):
    """The eight fitted values of one framework."""

    gemm_slowdown: float = fitted(1, 0.75, 1.8, "GEMM time in a job over a benchmark's.")
    attention_slowdown: float = fitted(1, 0.6, 3, "The same for attention.")
    elementwise_passes: float = fitted(1.3, 0.4, 6, "Elementwise traffic over that of the listed kernels.")
    host_launch_us: float = fitted(30, 2, 300, "CPU time for each listed kernel, with the Python around it.")
    transfer_slowdown: float = fitted(1.15, 0.7, 4, "Collectives in a job over nccl-tests.")
    # Frameworks share their kernels, but each writes its own overlap.
    tp_hidden_share: float = fitted(0.6, 0.02, 1, "TP traffic that overlap can hide.", spread=2)
    dp_hidden_share: float = fitted(0.8, 0.02, 1, "DP traffic that overlap can hide.", spread=4)
    activation_factor: float = fitted(1.05, 0.5, 2.5, "Activations kept over the listed tensors.")


class StepRates(Spec):
    """Fitted values that all frameworks share."""

    eager_passes: float = fitted(3, 1, 6, "A dense layer's elementwise traffic without fusion, over with.")
    eager_launches: float = fitted(2, 1, 10, "CPU time for a layer without fusion, over with.")
    reordering_passes: float = fitted(1.5, 0.5, 8, "DTensor's copies around collectives, over plain copies.")
    flash2_slowdown: float = fitted(1, 0.5, 2, "Jobs' FlashAttention-2 on newer GPUs, over a benchmark's.")
    early_attention_slowdown: float = fitted(1.15, 1, 2, "cuDNN's attention before 2025, over today's.")
    cast_passes: float = fitted(1, 0.2, 4, "fp8 cast traffic in training over one cast and transpose.")
    two_way_cast_ratio: float = fitted(
        1.5, 1, 4, "The same where rows and columns are scaled apart, over that."
    )
    nvfp4_cast_ratio: float = fitted(2, 1, 8, "The same in NVFP4, with its Hadamard transform.")
    rowwise_slowdown: float = fitted(1.1, 1, 1.8, "An fp8 GEMM with a scale for each row, over one scale.")
    blockwise_slowdown: float = fitted(1.2, 1, 1.8, "The same with scales for blocks, applied in software.")
    nvfp4_slowdown: float = fitted(1.1, 0.9, 1.8, "An NVFP4 GEMM over half of an fp8 one.")
    expert_slowdown: float = fitted(1.1, 0.9, 2.5, "A grouped GEMM over the same tiles in one GEMM.")
    expert_launches: float = fitted(0.1, 0.005, 1, "CPU time for one expert's GEMM, over a listed kernel's.")
    routing_passes: float = fitted(1.5, 0.3, 12, "MoE routing traffic over that of fused kernels.")
    remote_tp_slowdown: float = fitted(
        1.2, 1, 4, "More for TP across nodes, where each call waits on a proxy."
    )
    remote_dispatch_slowdown: float = fitted(
        1.2, 1, 4, "The same for a plain all-to-all, whose sizes change in each call."
    )
    expert_load_cv: float = fitted(0.4, 0.02, 2, "Deviation over mean of an expert's load, dropless.")
    biased_load_cv: float = fitted(0.3, 0.02, 2, "The same where a bias steers tokens from busy experts.")
    padded_load_cv: float = fitted(
        0.6, 0.02, 4, "The same where experts are padded to each microbatch's fullest.", spread=3
    )
    cp_hidden_share: float = fitted(0.7, 0.02, 1, "Ring attention traffic that attention can hide.")
    ep_hidden_share: float = fitted(0.8, 0.02, 1, "All-to-all traffic that overlap can hide.")
    rank_jitter: float = fitted(0.01, 0.0005, 0.08, "Deviation over mean of a GPU's speed.")
    optimizer_passes: float = fitted(1.5, 1, 8, "The optimizer's traffic over one fused kernel's.")
    step_launches: float = fitted(100, 5, 3000, "CPU time between steps, in listed kernels.")
    backward_launch_ratio: float = fitted(
        0.7, 0.2, 1.5, "CPU time for a backward kernel, over a forward one."
    )
    optimizer_launches: float = fitted(5, 0.2, 100, "CPU time to clip, update and clear a layer's tensors.")
    read_back_launches: float = fitted(8, 0.5, 100, "The same for a GPU's wait after the CPU reads a result.")
    graph_share: float = fitted(0.1, 0.01, 0.6, "CPU time for a layer in a CUDA graph, over without.")
    partial_graph_share: float = fitted(0.6, 0.1, 1, "The same where its routed experts stay outside.")
    step_overhead_ms: float = fitted(
        2, 0.5, 200, "Loading and logging that no launch explains. Assumed, until fitted to one cluster."
    )
    fragmentation: float = fitted(0.05, 0.005, 0.5, "Memory lost between live tensors, over activations.")
    cached_transients: float = fitted(
        0.5, 0.05, 1, "Share of a layer's short-lived blocks that stays reserved."
    )
    cached_activations: float = fitted(20, 0.1, 200, "Buffers of TP's collectives that do, if freed late.")
    cached_sends: float = fitted(4, 0.1, 40, "The same for pipeline sends, for each microbatch held.")
    cached_weights: float = fitted(2, 0.1, 20, "Layers of gathered weights that do.")
    workspace_gib: float = fitted(0.2, 0.02, 2, "The math libraries' workspaces.")
    runtime_gib: float = fitted(3, 0.5, 10, "CUDA context and communication buffers.")


class Part(Spec):
    format_version: FormatVersion = FORMAT_VERSION


class KernelFit(Part):
    architectures: dict[str, KernelRates] = Field(default_factory=dict)

    def of(self, architecture: str) -> KernelRates:
        return self.architectures.get(architecture) or self.architectures.get(GENERIC) or KernelRates()


class NetworkFit(Part):
    architectures: dict[str, ScaleUpRates] = Field(default_factory=dict)
    fabrics: dict[str, ScaleOutRates] = Field(default_factory=dict)

    def scaleup(self, architecture: str) -> ScaleUpRates:
        return self.architectures.get(architecture) or self.architectures.get(GENERIC) or ScaleUpRates()

    def scaleout(self, fabric: str) -> ScaleOutRates:
        lineage = (fabric, FABRIC_FAMILIES.get(fabric), GENERIC)
        return next((self.fabrics[key] for key in lineage if key in self.fabrics), None) or ScaleOutRates()


class ArchitectureRates(Spec):
    matrix_slowdown: float = fitted(1, 0.7, 2.5, "Matrix time in training over the kernel fit's.")
    low_precision_slowdown: float = fitted(1, 0.6, 1.67, "More for a GEMM in fp8 or fp4.")


class SoftwareFit(Part):
    profiles: dict[str, SoftwareRates] = Field(default_factory=dict)
    architectures: dict[str, ArchitectureRates] = Field(default_factory=dict)
    shared: StepRates = Field(default_factory=StepRates)

    def profile(self, name: str, family: str) -> SoftwareRates:
        known = (self.profiles[key] for key in (name, family, GENERIC) if key in self.profiles)
        return next(known, None) or SoftwareRates()

    def architecture(self, name: str) -> ArchitectureRates:
        return self.architectures.get(name) or ArchitectureRates()


class Coverage(Spec):
    """The measured runs behind one GPU."""

    datasheet: dict[str, float | None]
    most_gpus: int
    longest_seq_len: int
    precisions: tuple[str, ...]
    has_moe: bool


class ErrorFit(Part):
    gpus: dict[str, Coverage] = Field(default_factory=dict)
    runs_by_feature: dict[str, int] = Field(default_factory=dict)  # strict ones


class TrustFit(Part):
    training: MeasuredRuns = Field(default_factory=MeasuredRuns)
    serving: MeasuredRuns = Field(default_factory=MeasuredRuns)
    odds: FitOdds = Field(default_factory=FitOdds)


class Calibration(Spec):
    name: str = Field("default", description="A folder of fitted values under conf/calibration.")
    kernels: KernelFit = Field(default_factory=KernelFit)
    network: NetworkFit = Field(default_factory=NetworkFit)
    software: SoftwareFit = Field(default_factory=SoftwareFit)
    errors: ErrorFit = Field(default_factory=ErrorFit)
    trust: TrustFit = Field(default_factory=TrustFit)
    security: SecurityFit = Field(default_factory=SecurityFit)
    power: PowerFit = Field(default_factory=PowerFit)
    serving: ServingFit = Field(default_factory=ServingFit)
