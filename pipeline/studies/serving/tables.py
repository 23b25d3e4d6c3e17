"""The study's tables."""

from rackcast.pipeline.workflow.study import Table

# Fields of a run's summary that several tables keep.
OUTCOME = {
    "gpus": int,
    "requests": int,
    "rejected": int,
    **dict.fromkeys(("slo_attainment", "worst_tenant_slo_attainment", "ttft_p99_ms", "tpot_p99_ms"), float),
    **dict.fromkeys(("output_tokens_per_s", "goodput_per_gpu_per_s", "energy_per_token_j"), float),
    **dict.fromkeys(("stranded_gib", "harmful_stranded_gib", "lender_slowdown"), float),
    "preemptions": int,
    "migrations": int,
}

LOADS = Table(
    "serving_loads",
    "Each policy on each cluster at each load, on the same arrivals.",
    {"hardware": str, "policy": str, "load": float, "rate_per_s": float, "fits": bool, **OUTCOME},
)
_FLEET = "hardware:str load policy:str gpus:int replicas:int"
SIZED = Table("sized_fleets", "Each fleet, before it is priced.", _FLEET, is_intermediate=True)
FLEETS = Table(
    "serving_fleets",
    "The fewest GPUs on which every tenant meets its targets; blank where none do.",
    f"{_FLEET} cost_usd_per_hour",
)
MEMORY = Table(
    "serving_memory",
    "GiB over all GPUs, each second. `fragmented` is slack in blocks and slabs; `free` is idle but not "
    "stranded.",
    {
        "policy": str,
        **dict.fromkeys(
            ("time_s", "weights", "kv", "fragmented", "staging", "lent", "stranded", "free", "unmet"), float
        ),
    },
)
SWITCHES = Table(
    "serving_switches",
    "Every combination of the three techniques, from static shares placed in turn.",
    {"demand": str, "offloading": bool, "shared_pool": bool, "placement": bool, "migration": bool, **OUTCOME},
)
SHARES = Table(
    "serving_technique_shares",
    "Each technique's Shapley share of the gain in SLO attainment.",
    {"demand": str, "technique": str, "gain_points": float},
)
SHIFT = Table(
    "serving_shift",
    "A shift in demand: a row for each window of time, and one for each move of weights.",
    {
        "migration": bool,
        "time_s": float,
        **dict.fromkeys(("shift_s", "slo_attainment", "ttft_p90_ms"), float),
        "move": str,
        "tenant": str,
        "moved_gib": float,
    },
)
STREAMING = Table(
    "serving_streaming",
    "One request at a time on Llama-3 8B, with a share of its layers streamed.",
    {"tier": str, "streamed_share": float, "tpot_ms": float},
)
# What `gain` is a ratio of, for each `metric` of the losses.
MEASURES = {
    "tpot_mean_ms": "decode speed",
    "output_tokens_per_s": "throughput",
    "slo_attainment": "share of requests on target",
}
LOSSES = Table(
    "serving_losses",
    "Cases built against offloading. `gain` is above 1 where it still wins.",
    {
        "case": str,
        "setting": str,
        "metric": str,
        "against": str,
        "baseline": float,
        "offloading": float,
        "gain": float,
    },
)
ANCHOR = Table(
    "serving_anchor",
    "Llama-3 70B in fp8, 1000 tokens in and out, offline: borrowing beside three measured runs.",
    {"setup": str, "simulated_tokens_per_s": float, "measured_tokens_per_s": float},
)
SECURED = Table(
    "serving_security",
    "Two uses of offloading under each security mode, with the copy rates that the mode leaves.",
    {
        "security": str,
        "hardware": str,
        "case": str,
        "host_gb_per_s": float,
        "peer_gb_per_s": float,
        **OUTCOME,
    },
)
TRACES = Table(
    "serving_traces",
    "Recorded requests: one tenant on the smallest fleet that meets the targets, or several under each "
    "policy.",
    {"trace": str, "tenants": int, "policy": str, "sized": bool, **OUTCOME},
)

POWER = Table(
    "serving_power_validation",
    "The serving rows of power.csv, none of which was fitted. The prompt length is assumed.",
    {
        "model": str,
        "gpus": int,
        "batch": int,
        **dict.fromkeys(
            ("measured_w", "predicted_w", "measured_tokens_per_s", "predicted_tokens_per_s"), float
        ),
    },
)
OVERHEADS = Table(
    "serving_security_validation",
    "The inference rows of confidential.csv that were not fitted. Slowdowns are confidential over plain "
    "time.",
    {
        **dict.fromkeys(("source_id", "mode", "config", "metric"), str),
        "measured_slowdown": float,
        "predicted_slowdown": float,
    },
)
