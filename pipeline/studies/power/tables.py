"""The study's tables."""

from rackcast.pipeline.workflow.study import Table

_WHERE = {"cluster": str, "model": str, "layout": str}
_POWER = dict.fromkeys(
    ("tokens_per_joule", "mean_power_w", "peak_power_w", "peak_temperature_c", "mean_clock_mhz"), float
)
_SPEED = {"fits": bool, "step_time_s": float, "tokens_per_s": float}
_VARIANT = {"micro_batch": int, "recompute": bool, "overlap": bool}
_PLAN = {"tp": int, "pp": int, "nic_gbps_per_gpu": float}

RUNS = Table(
    "power_runs",
    "Each layout by the analytical model. A baseline has no overlap and the smallest microbatch, and "
    "recomputes only if it must. samples_per_s_per_mj is the paper's efficiency, which counts time twice.",
    {**_WHERE, **_PLAN, **_VARIANT, "baseline": bool, **_SPEED, **_POWER}
    | {"peak_memory_gib": float, "samples_per_s_per_mj": float, "communication_share": float},
)
SCALING = Table(
    "power_scaling",
    "Each cluster under its median baseline layout, and under the plan that a search finds.",
    {**_WHERE, "nic_gbps_per_gpu": float, "tuned": bool}
    | dict.fromkeys(("tokens_per_s", "tokens_per_joule", "communication_share"), float),
)
SENDS = Table(
    "power_pipeline_sends",
    "One send between pipeline stages on different servers, whole from every TP rank or split among them.",
    {"model": str, "tp": int, "nic_gbps_per_gpu": float, "split": bool}
    | dict.fromkeys(("message_mb", "time_ms", "link_share", "activation_gb_per_s"), float),
)
LIMITS = Table(
    "power_limits",
    "The fastest baseline layout of each cluster and model under each power limit.",
    {**_WHERE, "power_limit_w": float, **_SPEED, **_POWER, "relative_time": float, "relative_energy": float}
    | {"on_front": bool},
)

SIMULATED = Table(
    "power_simulated",
    "Simulated steps at their settled clocks. Traffic is what the average GPU sends in a step, and PCIe "
    "carries its network traffic. throttling_share is the time added to that with the reference cooling.",
    {
        "case": int,
        "purpose": str,
        **_WHERE,
        **_PLAN,
        **_VARIANT,
        "placement": str,
        "inlet_c": float,
        **_SPEED,
        **_POWER,
    }
    | dict.fromkeys(
        ("mean_temperature_c", "busy_clock_mhz", "nvlink_gb", "pcie_gb", "throttling_share"), float
    )
    | {"thermally_throttled_gpus": int},
)
STAGES = Table(
    "power_stages",
    "Seconds of a simulated step by pipeline stage and class of kernel.",
    {"case": int, **_WHERE, "stage": int, "part": str, "time_s": float},
)
GPUS = Table(
    "power_gpus",
    "Each GPU of a simulated step. The busy clock is the mean weighted by power.",
    {"case": int, **_WHERE, "gpu": int, "rear": bool, "thermally_throttled": bool}
    | dict.fromkeys(("mean_power_w", "mean_temperature_c", "peak_temperature_c", "busy_clock_mhz"), float),
)
CLUSTER_POWER = Table(
    "power_over_a_step",
    "The power of all GPUs through one simulated step.",
    {"case": int, **_WHERE, "time_s": float, "power_kw": float, "limit_kw": float},
)
VERDICTS = Table(
    "power_findings",
    "The paper's findings, tested on the model. Those marked (summary) come from readers' summaries of it.",
    {"number": int, "finding": str, "verdict": str, "our_numbers": str, "advice": str},
)

POWER_CHECK = Table(
    "power_validation",
    "Measured and predicted mean power. No row took part in the fit. The constant guess is the median of the "
    "family's other rows.",
    {"family": str, "description": str, "noisy": bool}
    | dict.fromkeys(("measured_w", "predicted_w", "constant_guess_w"), float),
)
POWER_ERRORS = Table(
    "power_errors",
    "Error of mean power by family, in percent.",
    {"family": str, "rows": int}
    | dict.fromkeys(("mean_error", "median_error", "constant_mean_error", "constant_median_error"), float),
)
LEFT_OUT = Table(
    "power_rows_left_out",
    "Rows of power.csv that are not compared here.",
    {"source": str, "rows": int, "why": str},
)
CAP_CHECK = Table(
    "power_limit_validation",
    "Throughput under a power limit over that at 700 W, measured (at second hand) and predicted.",
    {"workload": str, "power_limit_w": float, "measured": float, "predicted": float},
)
HEATING = Table(
    "power_heating",
    "One H100 heating up and cooling down. The thermal model is fitted on the first half, and driven by the "
    "logged power.",
    {"time_s": float, "power_w": float, "measured_c": float, "modelled_c": float, "held_out": bool},
)
