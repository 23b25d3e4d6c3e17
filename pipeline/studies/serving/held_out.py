"""The measured serving benchmarks, each predicted by engines that were fitted without it."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from rackcast.models.specs.calibration import Calibration
from rackcast.models.specs.headline import HEADLINE_GPUS
from rackcast.pipeline.calibration import groups
from rackcast.pipeline.calibration.serving import fit_rows, serving_runs, simulate_rows, simulate_unfitted
from rackcast.pipeline.prediction.rows import Names, Row
from rackcast.pipeline.prediction.serving import MEASURED
from rackcast.pipeline.workflow.study import Job, Table

TARGETS = {"output_tokens_per_s": 0.08, "tpot_ms": 0.10, "ttft_ms": 0.20}
GAIN_TARGET = 0.12
_DESCRIBED = ("run_id", "source_id", "gpu", "engine", "model", "features", "baseline_run_id")

RUNS = Table(
    "serving_validation",
    "Each measured value of the serving runs, predicted with its fold or its source left out of the fit.",
    {
        **dict.fromkeys((*_DESCRIBED, "metric"), str),
        "headline": bool,
        "deal": int,
        **dict.fromkeys(("measured", "predicted", "predicted_new_source"), float),
    },
)
ACCURACY = Table(
    "serving_accuracy",
    "Errors on the strict H100 and H200 rows, over ten deals of the folds. `low` and `high` bound 80% of "
    "measured over predicted, with the source left out.",
    {
        "metric": str,
        "rows": int,
        **dict.fromkeys(("median_error", "lowest_median_error", "highest_median_error", "p90_error"), float),
        **dict.fromkeys(("new_source_median_error", "target", "low", "high"), float),
    },
)
FEATURES = Table(
    "serving_feature_accuracy",
    "Median errors on the rows that use each feature, strict or not, with the source left out.",
    {"feature": str, "rows": int, "strict_rows": int, **dict.fromkeys(TARGETS, float)},
)
_GAIN_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("run_id", "baseline_run_id", "features", "metric"), str),
    **dict.fromkeys(("measured_ratio", "predicted_ratio", "error"), float),
}
GAINS = Table(
    "serving_gains",
    "What a feature changes: a run over the same run without it, with the source left out of the fit.",
    _GAIN_COLUMNS,
)


def _by_source(rows: pd.DataFrame, unfitted: "pd.Series[Any]", calibration: Calibration) -> "pd.Series[Any]":
    """Each row, simulated as `predict` would with a calibration that never saw its source."""
    benchmarks: pd.Series[Any] = pd.concat(
        simulate_rows(
            own, Names(calibration=calibration.changed(serving=fit_rows(rows.drop(own.index), unfitted)))
        )
        for _, own in rows.groupby("source_id", sort=False)
    )
    return benchmarks


def held_out_runs(
    rows: pd.DataFrame, calibration: Calibration, deals_made: int = groups.DEALS
) -> pd.DataFrame:
    """The folds' predictions are not simulated again, but moved from those by source to the fold's values."""
    unfitted = simulate_unfitted(rows, calibration)
    benchmarks = _by_source(rows, unfitted, calibration)
    by_source = pd.DataFrame([one.simulated for one in benchmarks], benchmarks.index, list(MEASURED))

    def dealt(deal: int) -> pd.DataFrame:
        folds = groups.folds(groups.run_groups(rows), deal)
        fits = {fold: fit_rows(rows[folds != fold], unfitted) for fold in folds.unique()}
        predicted = [
            one.predicted(fits[fold]) for one, fold in zip(benchmarks, folds[benchmarks.index], strict=True)
        ]
        return pd.DataFrame(predicted, benchmarks.index, list(MEASURED))

    described = rows[list(_DESCRIBED)].assign(headline=rows.strict & rows.gpu.isin(HEADLINE_GPUS))
    deals = [dealt(deal) for deal in range(deals_made)]
    return pd.concat(
        described.assign(
            metric=name,
            deal=deal,
            measured=rows[name],
            predicted=predicted[name],
            predicted_new_source=by_source[name],
        )
        for name in TARGETS
        for deal, predicted in enumerate(deals)
    ).dropna(subset="measured")


def accuracy(runs: pd.DataFrame) -> Iterator[Row]:
    for metric, own in runs[runs.headline].groupby("metric", sort=False):
        errors = (own.predicted / own.measured - 1).abs().groupby(own.deal.to_numpy())
        once = own[own.deal == 0]
        low, high = (once.measured / once.predicted_new_source).quantile([0.1, 0.9])
        yield {
            "metric": metric,
            "rows": len(once),
            "median_error": errors.median().mean(),
            "lowest_median_error": errors.median().min(),
            "highest_median_error": errors.median().max(),
            "p90_error": errors.quantile(0.9).mean(),
            "new_source_median_error": (once.predicted_new_source / once.measured - 1).abs().median(),
            "target": TARGETS[str(metric)],
            "low": low,
            "high": high,
        }


def by_feature(runs: pd.DataFrame) -> Iterator[Row]:
    once = runs[runs.deal == 0]
    labelled = once.assign(
        error=(once.predicted_new_source / once.measured - 1).abs(),
        feature=once.features.replace("", "plain").str.split(";"),
    ).explode("feature")
    for feature, own in labelled.groupby("feature"):
        counts = {"rows": own.run_id.nunique(), "strict_rows": own.run_id[own.headline].nunique()}
        medians = own.groupby("metric").error.median()
        yield {"feature": feature, **counts, **{name: medians.get(name) for name in TARGETS}}


def gains(runs: pd.DataFrame) -> pd.DataFrame:
    once = runs[runs.deal == 0]
    pairs = once.merge(
        once, left_on=["baseline_run_id", "metric"], right_on=["run_id", "metric"], suffixes=("", "_without")
    )
    pairs = pairs.assign(
        measured_ratio=pairs.measured / pairs.measured_without,
        predicted_ratio=pairs.predicted_new_source / pairs.predicted_new_source_without,
    )
    return pairs.assign(error=(pairs.predicted_ratio / pairs.measured_ratio - 1).abs())[list(_GAIN_COLUMNS)]


def compare_runs(job: Job) -> dict[str, pd.DataFrame]:
    runs = held_out_runs(serving_runs(), job.experiment.calibration)
    return {
        RUNS.name: runs,
        ACCURACY.name: pd.DataFrame(accuracy(runs)),
        FEATURES.name: pd.DataFrame(by_feature(runs)),
        GAINS.name: gains(runs),
    }
