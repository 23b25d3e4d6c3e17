"""The check against DeepSeek-V3, which is quick enough to work out afresh."""

from rackcast.pipeline.commands.estimate import estimate
from tools.doc_numbers import DocNumbers, Reference
from tools.markers import markdown_table

# DeepSeek-V3 Technical Report (arXiv 2412.19437). DualPipe on 16 ranks is two V's of 8.
GPUS, PUBLISHED_GPU_HOURS = 2048, 180_000
AS_PUBLISHED = (
    *("model=deepseek_v3", "hardware=h800_sxm", f"topology.gpus={GPUS}"),
    *("plan.schedule=dualpipe_v", "plan.pp=8", "plan.ep=64", "plan.zero_stage=1"),
    *("workload.seq_len=4096", "workload.global_batch=15360", "workload.mtp_layers=1"),
    *("workload.precision=fp8", "workload.precision_recipe=blockwise", "software.dispatcher=deepep"),
    "plan.recompute_modules=[layernorm,mla_up_proj,moe_act]",
    "software.stores_narrow_activations=true",
    "software.optimizer_bytes=8",  # fp32 master weights and bf16 moments
)


def answer(routing: str) -> tuple[float, float, bool]:
    """GPU-hours for 1e12 tokens, peak GiB, and whether it fits."""
    result = estimate(*AS_PUBLISHED, f"workload.routing={routing}")
    assert isinstance(result, dict), "the question is no sweep"
    return GPUS * 1e12 / result["tokens_per_s"] / 3600, result["peak_memory_gib"], result["fits"]


def numbers(_reference: Reference) -> DocNumbers:
    answers = {routing: answer(routing) for routing in ("balanced", "dropless")}
    rows = [
        (
            f"`{routing}`",
            f"{round(hours, -3):,.0f}",
            f"{hours / PUBLISHED_GPU_HOURS - 1:+.0%}",
            f"{gib:.0f}",
            "Yes" if fits else "No",
        )
        for routing, (hours, gib, fits) in answers.items()
    ]
    columns = ("`workload.routing`", "GPU-hours", "Against the report", "Peak GiB", "Fits")
    return {"deepseek_v3_table": markdown_table(columns, rows)}
