"""The sweep's tables: a column for each axis, then the plan, then the answers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.workflow.study import Columns, Table

if TYPE_CHECKING:  # planning a run imports this module, and starts sooner without these
    import pandas as pd

FIRST_ANSWER = "plan_used"  # `plan` could be an axis
# `typical_error` is the model's median error on such answers. `warnings` has a line for each.
TRUST: Columns = {"evidence": str, "typical_error": float, "warnings": str, "error": str}
TRAINING_ANSWERS: Columns = {
    FIRST_ANSWER: str,
    "gpus": int,
    "step_time_s": float,
    "step_time_low_s": float,
    "step_time_high_s": float,
    "tokens_per_s": float,
    "mfu": float,
    "peak_memory_gib": float,
    "fits": bool,
    "fit_probability": float,
    "time_to_train_s": float,
    "cost_usd_per_billion_tokens": float,
    "run_cost_usd": float,
    "capex_usd": float,
    "facility_kw": float,
    "energy_j": float,
    "tokens_per_joule": float,
    "mean_power_w": float,
    "peak_temperature_c": float,
    "mean_clock_mhz": float,
    "security_slowdown": float,
    **TRUST,
}
PLAN_ANSWERS: Columns = {"overrides": str, "warnings": str, "error": str}
SERVING_ANSWERS: Columns = {
    FIRST_ANSWER: str,
    "gpus": int,
    "output_tokens_per_s": float,
    "output_tokens_per_s_low": float,
    "output_tokens_per_s_high": float,
    "ttft_p99_ms": float,
    "tpot_p99_ms": float,
    "slo_attainment": float,
    "cost_usd_per_million_tokens": float,
    "tokens_per_joule": float,
    "mean_power_w": float,
    "peak_temperature_c": float,
    "fits": bool,
    "ttft_evidence": str,
    **TRUST,
}


def axis_type(values: Sequence[Any]) -> type:
    types = {type(value) for value in values}
    if types in ({bool}, {int}):
        return types.pop()
    return float if types <= {int, float} else str


def axis_columns(experiment: Experiment) -> Columns:
    return {key: axis_type(values) for key, values in experiment.grid.axes.items()}


def varied_axes(points: pd.DataFrame) -> list[str]:
    axes = list(points.columns)[: list(points.columns).index(FIRST_ANSWER)]
    return [axis for axis in axes if points[axis].nunique() > 1]


def usable(points: pd.DataFrame) -> pd.DataFrame:
    """The points that have an answer, and are not known to run out of memory."""
    fits = points["fits"].astype("boolean").fillna(True) if "fits" in points else True
    return points[points["error"].isna() & fits]


def _training_columns(experiment: Experiment) -> Columns:
    return {**axis_columns(experiment), **TRAINING_ANSWERS}


def _serving_columns(experiment: Experiment) -> Columns:
    return {**axis_columns(experiment), **SERVING_ANSWERS}


PLANS = Table(
    "plans", "The best plan at each point, as overrides.", lambda run: {**axis_columns(run), **PLAN_ANSWERS}
)
POINTS = Table("points", "One row for each point of the sweep.", _training_columns)
SERVING_POINTS = Table("serving_points", "One row for each point of the sweep.", _serving_columns)
