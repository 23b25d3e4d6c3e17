"""Fits each framework's profile to step times and memory, on top of the kernel and network fits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from rackcast.models.blocks import pattern
from rackcast.models.columns import Array, Columns, take
from rackcast.models.parallel.runs import Runs
from rackcast.models.specs.base import Spec
from rackcast.models.specs.calibration import (
    GENERIC,
    ArchitectureRates,
    SoftwareFit,
    SoftwareRates,
    StepRates,
)
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.memory import peak_memory
from rackcast.models.training.step import step_time
from rackcast.pipeline.calibration import groups
from rackcast.pipeline.calibration.least_squares import (
    Lineage,
    ResidualBlock,
    Residuals,
    Stacked,
    Values,
    fit,
)
from rackcast.pipeline.prediction.rows import Names, each_row
from rackcast.pipeline.prediction.training import TrainingRow, logged_gib, run_of

# Assumed: dense layouts move by about 5% between releases of one framework.
TIME_NOISE = MEMORY_NOISE = 0.03
MEASURED_COLUMNS = ["step_time_s", "peak_memory_gib", "status"]
MEMORY_PARAMETERS = (
    "activation_factor",
    "fragmentation",
    "cached_transients",
    "cached_activations",
    "cached_sends",
    "cached_weights",
    "workspace_gib",
    "runtime_gib",
)
# Shared values that only a fit to one cluster moves, since its training loop is its own.
OWN_LOOP_PARAMETERS = ("step_overhead_ms",)
# Other architectures' slowdowns are relative to this one's, which the profiles alone carry.
REFERENCE_ARCHITECTURE = "hopper"


def _time_residuals(runs: Runs, _: Columns, rows: pd.DataFrame) -> Array:
    return np.log(step_time(runs).time_s / rows["step_time_s"].to_numpy(float)) / TIME_NOISE


def _memory_residuals(runs: Runs, logged: Columns, rows: pd.DataFrame) -> Array:
    """The error in the logged figure, and how far a run lies on the wrong side of the capacity."""
    memory, measured_gib = peak_memory(runs), rows["peak_memory_gib"].to_numpy(float)
    error = np.nan_to_num(np.log(logged_gib(runs, memory.stages, logged) / measured_gib))
    ran_out = (rows["status"] == "oom").to_numpy(bool)
    overflow = np.log(memory.hbm_fill)
    return (
        np.where(
            ran_out,
            np.minimum(overflow, 0),
            np.hypot(error, np.maximum(overflow, 0)) * np.where(error < 0, -1, 1),
        )
        / MEMORY_NOISE
    )


def _lineage(run: TrainingRow) -> Lineage:
    software = run.scenario.software
    return tuple(dict.fromkeys((GENERIC, software.family, software.name)))


def _family(scenario: Scenario) -> str:
    """Runs are priced in a few tables, so that few of them pay for formulas that they don't use."""
    kinds = set(pattern(scenario.trained_model))
    if scenario.training.has_adapters or set(scenario.plan.offload) - {"none"}:
        return "tuned"
    return "dense" if kinds <= {"dense"} else "moe" if kinds <= {"dense", "moe"} else "hybrid"


@dataclass(frozen=True)
class _Aim:
    """What one fit explains, and the parameters that it moves for that."""

    residuals: Callable[[Runs, Columns, pd.DataFrame], Array]
    moves: Callable[[str], bool]
    is_sparse: bool = False


_TIME = _Aim(_time_residuals, lambda name: name not in MEMORY_PARAMETERS, is_sparse=True)
_MEMORY = _Aim(_memory_residuals, lambda name: name in MEMORY_PARAMETERS)


def _with_values(runs: Runs, values: dict[str, Values]) -> Runs:
    if "architecture" in values:
        is_reference = runs.device.gpu.architecture == REFERENCE_ARCHITECTURE
        values["architecture"] = {
            k: np.where(is_reference, 1.0, v) for k, v in values["architecture"].items()
        }
    return replace(runs, **{name: getattr(runs, name).with_values(**own) for name, own in values.items()})


def _fit(
    aim: _Aim, rows: pd.DataFrame, listed: list[TrainingRow], start: SoftwareFit, leaves_only: bool
) -> SoftwareFit:
    if not listed:
        return start

    def free(spec: type[Spec]) -> list[str]:
        return [name for name in spec.model_fields if aim.moves(name)]

    def profile_of(line: Lineage) -> SoftwareRates:
        return start.profile(line[-1], line[min(1, len(line) - 1)])

    blocks: dict[str, ResidualBlock[Any]] = {
        "profile": ResidualBlock(
            free(SoftwareRates), [_lineage(run) for run in listed], profile_of, leaves_only
        )
    }
    if shared := [name for name in free(StepRates) if leaves_only == (name in OWN_LOOP_PARAMETERS)]:
        blocks["shared"] = ResidualBlock(shared, [(GENERIC,)] * len(listed), lambda _: start.shared)
    if names := free(ArchitectureRates):
        lineages = [(run.scenario.hardware.architecture,) for run in listed]
        blocks["architecture"] = ResidualBlock(
            names, lineages, lambda line: start.architecture(line[0]), leaves_only
        )
    family = np.array([_family(run.scenario) for run in listed])

    @cache
    def table_of(kind: str) -> tuple[Runs, Columns]:
        own = [run for run, its in zip(listed, family, strict=True) if its == kind]
        return replace(
            Runs.of(*(run.scenario for run in own)),
            profile=Columns([profile_of(_lineage(run)) for run in own]),
            architecture=Columns([start.architecture(run.scenario.hardware.architecture) for run in own]),
            shared=Columns([start.shared]),
        ), Columns(own)

    def residuals_at(places: Array) -> Residuals:
        tables = []
        for kind in np.unique(family):
            at = np.flatnonzero(family[places] == kind)
            copies = (np.cumsum(family == kind) - 1)[places[at]]
            tables.append((at, *take(table_of(kind), copies), rows[MEASURED_COLUMNS].iloc[places[at]]))

        def residuals(values: dict[str, Values]) -> Array:
            found = np.empty(len(places))
            for at, table, logged, observed in tables:
                found[at] = aim.residuals(_with_values(table, take(values, at)), logged, observed)
            return found

        return residuals

    # One cluster's runs may all lie far from the start, so none is treated as an outlier.
    weights = groups.weights(rows, groups.run_groups(rows))
    fitted = fit(blocks, Stacked(residuals_at, aim.is_sparse), weights, expects_strays=not leaves_only)
    return SoftwareFit(
        profiles=start.profiles | fitted["profile"],
        architectures=start.architectures | fitted.get("architecture", {}),
        shared=fitted.get("shared", {}).get(GENERIC, start.shared),
    )


def fit_runs(
    rows: pd.DataFrame, runs: "pd.Series[Any]", start: SoftwareFit, leaves_only: bool = False
) -> SoftwareFit:
    """`runs` holds each row's `Run`. Time is fitted first, then memory; no parameter affects both."""
    has_time = rows["step_time_s"] > 0
    has_memory = (rows["peak_memory_gib"] > 0) | rows["status"].isin(["ok", "oom"])
    timed = _fit(_TIME, rows[has_time], list(runs[has_time]), start, leaves_only)
    return _fit(_MEMORY, rows[has_memory], list(runs[has_memory]), timed, leaves_only)


def built_runs(rows: pd.DataFrame, names: Names) -> "pd.Series[Any]":
    """The `TrainingRow` of each row that can run."""
    return pd.Series(each_row(rows, lambda row: run_of(row, names))[0], dtype=object)


def fit_software(
    rows: pd.DataFrame, names: Names, start: SoftwareFit, leaves_only: bool = False
) -> SoftwareFit:
    """Kernel and network rates come from the calibration in `names`."""
    runs = built_runs(rows, names)
    return fit_runs(rows.loc[runs.index], runs, start, leaves_only)
