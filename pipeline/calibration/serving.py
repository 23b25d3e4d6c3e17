"""Fits each serving engine's overheads to the measured runs, on top of the kernel and network fits."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rackcast.models.columns import Array
from rackcast.models.specs.calibration import GENERIC, Calibration
from rackcast.models.specs.serving import BY_ENGINE, EngineFit, ServingFit
from rackcast.pipeline.calibration import groups
from rackcast.pipeline.calibration.benchmark import PARAMETERS, POWERS, Benchmark, engine_of, time_ratio
from rackcast.pipeline.calibration.least_squares import ResidualBlock, Values, fit
from rackcast.pipeline.prediction.rows import Names, each_row
from rackcast.pipeline.prediction.serving import MEASURED, run_of
from rackcast.traces import measured

# Assumed scatter of each measured column. TTFT depends on how the load generator staggers its requests.
NOISE = np.array([0.05, 0.15, 0.05])
# Fixed costs of an iteration, a kernel and a collective trade off along a valley, which is slow to descend.
TOLERANCE = 1e-5
# The values that an engine has of its own. All engines share the others.
OWN = tuple(name for name in PARAMETERS if EngineFit.model_fields[name].json_schema_extra == BY_ENGINE)
SHARED = tuple(name for name in PARAMETERS if name not in OWN)


def serving_runs() -> pd.DataFrame:
    return pd.concat([measured.load("serving_runs"), measured.load("more_serving_runs")], ignore_index=True)


def simulate_rows(rows: pd.DataFrame, names: Names) -> "pd.Series[Any]":
    return pd.Series(each_row(rows, lambda row: Benchmark.of(row, run_of(row, names)))[0], dtype=object)


def simulate_unfitted(rows: pd.DataFrame, calibration: Calibration) -> "pd.Series[Any]":
    """The strict rows with unfitted engines, so that nothing of an earlier fit leaks into a fold."""
    return simulate_rows(rows[rows["strict"]], Names(calibration=calibration.changed(serving=ServingFit())))


def fit_rows(
    rows: pd.DataFrame,
    benchmarks: "pd.Series[Any]",
    start: ServingFit | None = None,
    leaves_only: bool = False,
) -> ServingFit:
    """Only strict rows count: the others ran against limits that their sources don't give."""
    begun = start or ServingFit()
    rows = rows[rows["strict"].fillna(True).astype(bool) & rows.index.isin(benchmarks.index)]
    simulated = np.array([one.simulated for one in benchmarks[rows.index]]).reshape(-1, len(MEASURED))
    wanted = (rows[list(MEASURED)].to_numpy(float) / simulated) ** POWERS
    row, column = np.nonzero(wanted > 0)
    if not len(row):
        return begun
    listed: list[Benchmark] = list(benchmarks[rows.index[row]])
    shares = np.array([one.shares[at] for one, at in zip(listed, column, strict=True)])

    def residuals(values: dict[str, Values]) -> Array:
        columns = values["own"] | values["shared"]
        ratios = time_ratio(shares, np.column_stack([columns[name] for name in PARAMETERS]))
        errors = np.log(ratios / wanted[row, column]) / NOISE[column]
        # A Cauchy loss: a run far off, through a setting that its source left out, loses its pull.
        return np.sign(errors) * np.sqrt(np.log1p(errors**2))

    # A fit to one cluster moves only the engines that were run there.
    lineages, start_of = [one.lineage for one in listed], partial(engine_of, begun)
    blocks = {
        "own": ResidualBlock(OWN, lineages, start_of, leaves_only),
        "shared": ResidualBlock(
            SHARED, lineages if leaves_only else [(GENERIC,)] * len(row), start_of, leaves_only
        ),
    }
    weights = groups.weights(rows, groups.run_groups(rows))[row]
    own, shared = fit(blocks, residuals, weights, tolerance=TOLERANCE).values()
    engines = {
        name: engine.changed(**shared[name if leaves_only else GENERIC].model_dump(include=set(SHARED)))
        for name, engine in own.items()
    }
    return ServingFit(engines=begun.engines | engines)


def fit_serving(calibration: Calibration) -> ServingFit:
    rows = serving_runs()
    return fit_rows(rows, simulate_unfitted(rows, calibration))
