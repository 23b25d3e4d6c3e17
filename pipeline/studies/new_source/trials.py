"""Treats each published source as a user's cluster that the default calibration never saw."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from rackcast.models.specs.base import Count, Spec
from rackcast.models.specs.calibration import SoftwareFit
from rackcast.pipeline.calibration.software import built_runs, fit_runs, fit_software
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.prediction.rows import Names
from rackcast.pipeline.prediction.training import predict_training
from rackcast.pipeline.workflow.study import Job, Rows, Shard, Table
from rackcast.traces import measured

FEWEST_LEFT_OUT = 2
# A job takes as long to look up the runs' models and frameworks as to try two sources.
SOURCES_PER_SHARD = 6
TRIALS = Table(
    "trials",
    "Mean error in step time on a cluster's other runs, before and after a fit to a few drawn at random.",
    {"source_id": str, "gpu": str, "draw": int, "runs_fitted": int, "runs_left_out": int}
    | {"error_before": float, "error_after": float},
)


class NewSourceParams(Spec):
    runs: Count = Field(3, description="Runs that the user is taken to have measured.")
    draws: Count = Field(5, description="Random choices of those runs, for each cluster.")


def timed_runs() -> pd.DataFrame:
    """Without memory, which no parameter of the step time depends on."""
    rows = measured.load("training_runs")
    return rows[rows["step_time_s"] > 0].assign(peak_memory_gib=np.nan)


def _clusters(rows: pd.DataFrame, params: NewSourceParams) -> pd.DataFrame:
    """The strict runs of each source and GPU that has enough of them."""
    strict = rows[rows["strict"]]
    return strict[
        strict.groupby(["source_id", "gpu"])["gpu"].transform("size") >= params.runs + FEWEST_LEFT_OUT
    ]


def sources(experiment: Experiment) -> list[Shard]:
    names = sorted(set(_clusters(timed_runs(), experiment.params)["source_id"]))
    starts = range(0, len(names), SOURCES_PER_SHARD)
    return [Shard(names[at], {"sources": names[at : at + SOURCES_PER_SHARD]}) for at in starts]


def _with(software: SoftwareFit) -> Names:
    return Names(calibration=Names().calibration.changed(software=software))


def _error(rows: pd.DataFrame, names: Names) -> float:
    predicted_s = predict_training(rows, names)["predicted_step_time_s"]
    return float((predicted_s / rows["step_time_s"] - 1).abs().mean(skipna=False))


def trials(
    cluster: pd.DataFrame, unseen: SoftwareFit, params: NewSourceParams, seed: int
) -> Iterator[dict[str, Any]]:
    """The fit to the drawn runs is the one that `experiment=calibrate` makes."""
    random, before = np.random.default_rng(seed), _with(unseen)
    for draw in range(params.draws):
        shuffled = cluster.iloc[random.permutation(len(cluster))]
        drawn, others = shuffled.iloc[: params.runs], shuffled.iloc[params.runs :]
        after = _with(fit_software(drawn, before, unseen, leaves_only=True))
        yield {
            "draw": draw,
            "runs_fitted": len(drawn),
            "runs_left_out": len(others),
            "error_before": _error(others, before),
            "error_after": _error(others, after),
        }


def try_sources(job: Job) -> dict[str, Rows]:
    rows, params, found = timed_runs(), job.experiment.params, []
    runs = built_runs(rows, _with(SoftwareFit()))
    for source in job.args["sources"]:
        others = rows[rows.index.isin(runs.index) & (rows["source_id"] != source)]
        unseen = fit_runs(others, runs[others.index], SoftwareFit())
        for gpu, cluster in _clusters(rows[rows["source_id"] == source], params).groupby("gpu"):
            draws = trials(cluster, unseen, params, job.experiment.seed)
            found += [{"source_id": source, "gpu": gpu, **trial} for trial in draws]
    return {TRIALS.name: found}
