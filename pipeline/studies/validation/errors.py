"""The validate stage: errors, targets, plan ranking and intervals, from the predicted tables."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rackcast.models.specs.headline import HEADLINE_GPUS
from rackcast.models.training.evidence import kind_of_run
from rackcast.models.units import MIB
from rackcast.pipeline.studies.validation import tables
from rackcast.pipeline.studies.validation.tables import BOTH
from rackcast.pipeline.workflow.study import Job, Rows, Tables

LARGE_COLLECTIVES = "Collectives from 1 MiB"
ERROR_TARGETS = (
    ("Dense step time", "mean", 0.08),
    ("Dense step time", "median", 0.06),
    ("MoE step time", "median", 0.12),
    ("Peak memory", "median", 0.06),
    (LARGE_COLLECTIVES, "mean", 0.10),
    ("Collectives", "median", 0.10),
    ("Kernels", "mean", 0.08),
)
STATUS_TARGET, RANKING_TARGET = 0.92, 0.05
# Calculon's own mean error on these runs (calculon_outputs.csv).
SELENE_SOURCE, SELENE_TARGET = "calculon_selene", 0.0365
# The one source that times many plans for the same model, batch and cluster.
RANKING_SOURCE = "ultrascale"
INTERVAL_QUANTILES = (0.1, 0.9)
LARGEST_SHOWN = 12
SIZE_BANDS = {
    "Collectives": (
        [0, MIB, 32 * MIB, 1024 * MIB],
        ["under 1 MiB", "1 to 16 MiB", "32 to 512 MiB", "from 1 GiB"],
    ),
    "Kernels": ([0, 30, 300], ["under 30 us", "30 to 300 us", "from 300 us"]),
}
GPU_BANDS = ([0, 9, 65, 513], ["to 8 GPUs", "9 to 64 GPUs", "65 to 512 GPUs", "over 512 GPUs"])


def error(rows: pd.DataFrame, scheme: str = "out_of_sample") -> "pd.Series[float]":
    return (rows[scheme] / rows["measured"] - 1).abs()


def headline(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["strict"] & rows["gpu"].isin(HEADLINE_GPUS)]


def _all_rows(known: Tables) -> pd.DataFrame:
    rows = pd.concat([known[table.name] for table in tables.PREDICTED], ignore_index=True)
    large = rows[(rows["quantity"] == "Collectives") & (rows["size"] >= MIB)]
    return pd.concat([rows, large.assign(quantity=LARGE_COLLECTIVES)], ignore_index=True)


def _summary(rows: pd.DataFrame) -> dict[str, Any]:
    return {"rows": len(rows), "mean_error": error(rows).mean(), "median_error": error(rows).median()}


def _accuracy(every: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for quantity, rows in every.groupby("quantity"):
        subsets = {BOTH: headline(rows), **dict(list(rows[rows["strict"]].groupby("gpu"))), "all rows": rows}
        for gpu, subset in subsets.items():
            yield {
                "quantity": quantity,
                "gpu": gpu,
                **_summary(subset),
                "source_out_mean": error(subset, "source_left_out").mean(),
                "source_out_median": error(subset, "source_left_out").median(),
                "in_sample_mean": error(subset, "in_sample").mean(),
            }


def _breakdown(every: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for quantity, rows in headline(every[every["quantity"] != LARGE_COLLECTIVES]).groupby("quantity"):
        edges, labels = SIZE_BANDS.get(str(quantity), GPU_BANDS)
        sizes = pd.cut(rows["size"], [*edges, np.inf], labels=labels, right=False)
        for by, values in {"source": rows["source_id"], "size": sizes, "kind": rows["kind"]}.items():
            for (value, gpu), subset in rows.groupby([values, rows["gpu"]], observed=True):
                yield {"quantity": quantity, "by": by, "value": value, "gpu": gpu, **_summary(subset)}


def ranking(steps: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (group, _), plans in steps[steps["source_id"] == RANKING_SOURCE].groupby(["group", "size"]):
        if len(plans) > 1:
            losses = plans["measured"] / plans["measured"].min() - 1
            picked = {
                "predicted_best_loses": losses[plans["out_of_sample"].idxmin()],
                "random_pick_loses": losses.mean(),
            }
            rows.append({"group": group, "gpus": int(plans["size"].iloc[0]), "plans": len(plans), **picked})
    return pd.DataFrame(rows)


def intervals(steps: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Coverage is checked on each source with the interval that the other sources give."""
    for quantity, rows in steps[steps["strict"]].groupby("quantity"):
        for has_profile, scheme in ((True, "out_of_sample"), (False, "as_generic")):
            ratios, sources = rows["measured"] / rows[scheme], rows["source_id"]
            covered = pd.concat(
                ratios[sources == source].between(*ratios[sources != source].quantile(INTERVAL_QUANTILES))
                for source in set(sources)
            )
            low, high = ratios.quantile(INTERVAL_QUANTILES)
            kind = kind_of_run(str(quantity).startswith("MoE"), has_profile)
            yield {
                "kind_of_run": kind,
                "runs": len(rows),
                "low": low,
                "high": high,
                "coverage": covered.mean(),
            }


def _targets(every: pd.DataFrame, status: pd.DataFrame, ranks: pd.DataFrame) -> Iterator[dict[str, Any]]:
    def row(quantity: str, statistic: str, values: "pd.Series[Any]", target: float) -> dict[str, Any]:
        result = values.median() if statistic == "median error" else values.mean()
        is_met = result >= target if statistic == "share right" else result <= target
        return {
            "quantity": quantity,
            "statistic": statistic,
            "rows": len(values),
            "result": result,
            "target": target,
            "met": is_met,
        }

    strict = headline(every)
    for quantity, statistic, target in ERROR_TARGETS:
        yield row(quantity, f"{statistic} error", error(strict[strict["quantity"] == quantity]), target)
    status = status[status["table"] == tables.MEASURED_MEMORY.name]
    yield row(
        "Fits or runs out of memory",
        "share right",
        status["out_of_sample"] == status["measured"],
        STATUS_TARGET,
    )
    yield row("Ranking of plans", "mean loss", ranks["predicted_best_loses"], RANKING_TARGET)
    selene = every[(every["source_id"] == SELENE_SOURCE) & (every["quantity"] == "Dense step time")]
    yield row("Calculon's Selene runs (A100)", "mean error", error(selene), SELENE_TARGET)


def summarise(job: Job) -> dict[str, Rows]:
    every, steps = _all_rows(job.tables), job.tables[tables.STEP_TIMES.name]
    ranks = ranking(steps)
    worst = headline(steps).loc[error(headline(steps)).nlargest(LARGEST_SHOWN).index]
    worst = worst.assign(error=worst["out_of_sample"] / worst["measured"] - 1)
    return {
        tables.ACCURACY.name: list(_accuracy(every)),
        tables.ERROR_BREAKDOWN.name: list(_breakdown(every)),
        tables.TARGETS.name: list(_targets(every, job.tables[tables.FITS_OR_NOT.name], ranks)),
        tables.LARGEST_ERRORS.name: worst[["row", "group", "kind", "measured", "out_of_sample", "error"]],
        tables.RANKING.name: ranks,
        tables.INTERVALS.name: list(intervals(steps)),
    }
