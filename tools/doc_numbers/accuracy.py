"""The errors of training and of the intervals, and the README's headline errors."""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from rackcast.models.search.footprint import WANTED_ODDS
from rackcast.models.units import MIB
from rackcast.pipeline.prediction.rows import Names
from rackcast.pipeline.studies.serving.validation import METRICS
from rackcast.pipeline.studies.validation.errors import LARGE_COLLECTIVES, error, headline
from rackcast.pipeline.studies.validation.tables import MEASURED_RUNS
from rackcast.pipeline.studies.validation.trust import brier_score
from rackcast.pipeline.studies.validation.trust_report import NAMES
from tools.doc_numbers import DocNumbers, Reference
from tools.markers import markdown_table

DENSE, MOE = "Dense step time", "MoE step time"
QUANTITIES = (DENSE, MOE, "Peak memory", LARGE_COLLECTIVES, "Kernels")
FIGURES = ("Error in", "Mean of ten splits", "Their range", "Source left out")
GPUS = ("h100_sxm", "h200_sxm", "a100_sxm_80", "b200", "gb200", "mi250x", "mi300x")


def _figures(row: Mapping[Hashable, Any]) -> tuple[str, ...]:
    """The quantity, its mean and range over the deals, and its value with the source left out."""
    return (
        f"{row['quantity']}, {row['statistic'].removesuffix(' error')}",
        f"**{row['result']:.1%}**",
        f"{100 * row['lowest']:.1f}-{row['highest']:.1%}",
        f"{row['source_left_out']:.1%}",
    )


def _targets_table(targets: pd.DataFrame) -> str:
    rows = [
        (*_figures(row), row["rows"], f"{100 * row['target']:.3g}%" + ("" if row["met"] else ", missed"))
        for row in targets.to_dict("records")
    ]
    return markdown_table((*FIGURES, "Rows", "Target"), rows)


def _headline_table(targets: pd.DataFrame, serving: pd.DataFrame) -> str:
    is_shown = targets["quantity"].isin((DENSE, MOE, "Peak memory")) & targets["statistic"].str.startswith(
        "median"
    )
    training = [(row.quantity, row.result, row.source_left_out) for row in targets[is_shown].itertuples()]
    served = [
        (f"Serving: {METRICS[str(row.metric)][0]}", row.median_error, row.new_source_median_error)
        for row in serving.itertuples()
    ]
    rows = [(name, f"{fold:.1%}", f"{source:.1%}") for name, fold, source in (*training, *served)]
    return markdown_table(("Median error in", "Fold left out", "Source left out"), rows)


def _gpus_table(accuracy: pd.DataFrame) -> str:
    cells = {
        (row.gpu, row.quantity): f"{row.mean_error:.0%} ({row.source_out_mean:.0%})"
        for row in accuracy.itertuples()
    }
    rows = [(f"`{gpu}`", *(cells.get((gpu, quantity), "") for quantity in QUANTITIES)) for gpu in GPUS]
    return markdown_table(("GPU", *QUANTITIES), rows)


def _intervals_table(trust: pd.DataFrame) -> str:
    forms = {"runs": "", "coverage": ".0%", "width": ".2f", "validated": ".0%", "within_tolerance": ".0%"}
    rows = [
        (
            NAMES[row["quantity"]],
            *("" if pd.isna(row[key]) else format(row[key], forms[key]) for key in forms),
        )
        for row in trust.to_dict("records")
    ]
    return markdown_table(("", "Runs", "Covered", "High over low", "Validated", "Of those, within 20%"), rows)


def _steps(steps: pd.DataFrame) -> DocNumbers:
    dense, moe = steps[steps["quantity"] == DENSE], steps[steps["quantity"] == MOE]
    is_kempner = dense["source_id"] == "kempnerforge"
    return {
        "fixed_mfu": f"{error(dense, 'fixed_mfu').mean():.0%}",
        "generic_dense": f"{error(dense, 'as_generic').mean():.0%}",
        "generic_moe": f"{error(moe, 'as_generic').mean():.0%}",
        "kempner": f"{dense[is_kempner].error.mean():.0%}",
        "not_kempner": f"{dense[~is_kempner].error.mean():.1%}",
        "bridge_moe": f"{moe[moe['source_id'] == 'megatron_bridge'].error.mean():.0%}",
    }


def _collectives(times: pd.DataFrame) -> DocNumbers:
    large = times[times["size"] >= MIB]
    is_odd = large["group"] == "gcp"
    return {
        "gcp_collectives": f"{large[is_odd].error.mean():.0%}",
        "other_collectives": f"{large[~is_odd].error.mean():.1%}",
    }


def _fits_or_not(status: pd.DataFrame) -> DocNumbers:
    runs = status[status["table"] == MEASURED_RUNS.name]
    wrong = runs[(runs["out_of_sample"] - runs["measured"]).abs() >= 0.5]  # in most deals
    return {
        "wrongly_oom": str((wrong["measured"] == 1).sum()),
        "wrongly_fits": str((wrong["measured"] == 0).sum()),
    }


def numbers(reference: Reference) -> DocNumbers:
    targets, accuracy = reference("validation_targets"), reference("validation_accuracy")
    return {
        "targets_table": _targets_table(targets),
        "headline_table": _headline_table(targets, reference("validation_serving_accuracy")),
        "gpus_table": _gpus_table(accuracy),
        "intervals_table": _intervals_table(reference("validation_trust")),
        "brier_score": f"{brier_score(reference('validation_fit_odds')):.3f}",
        "memory_margin": f"{1 - Names().calibration.trust.odds.fill_at(WANTED_ODDS):.0%}",
        "random_pick": f"{reference('validation_ranking')['random_pick_loses'].mean():.0%}",
        **_steps(headline(reference("validation_step_times"))),
        **_collectives(headline(reference("validation_collective_times"))),
        **_fits_or_not(reference("validation_fits_or_not")),
    }
