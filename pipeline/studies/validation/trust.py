"""Fits what answers say about their own error, and checks it on each source with that source left out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rackcast.models.columns import Array
from rackcast.models.evidence import Evidence
from rackcast.models.nearest import Nearest, Trait, Traits
from rackcast.models.parallel.runs import Runs
from rackcast.models.serving import traits as serving_traits
from rackcast.models.serving.tenants import services_of
from rackcast.models.specs.calibration import Calibration, Coverage, ErrorFit, TrustFit
from rackcast.models.specs.measured_runs import FitOdds, MeasuredRuns
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.evidence import datasheet, features, gaps
from rackcast.models.training.memory import peak_memory
from rackcast.models.training.powered import powered_step
from rackcast.models.training.traits import STEP_TIME, traits
from rackcast.pipeline.calibration import groups
from rackcast.pipeline.calibration.serving import serving_runs
from rackcast.pipeline.calibration.trust import fit_measured_runs, fit_odds, traits_at
from rackcast.pipeline.prediction import serving
from rackcast.pipeline.prediction.rows import Names, records
from rackcast.pipeline.prediction.training import scenario_of
from rackcast.pipeline.studies.serving.held_out import RUNS as SERVING_RUNS
from rackcast.pipeline.studies.validation import tables
from rackcast.pipeline.studies.validation.fits import split, stored_parts
from rackcast.pipeline.workflow.study import Job, Rows, Table, Tables

TOLERANCE = 0.2
READS = (*tables.TRAINING, tables.HARDWARE_FITS, tables.SOFTWARE_FITS, SERVING_RUNS)
JUDGED = Table(
    "judged_runs",
    "Each strict run as a user's would be judged, had its source never been measured. Predicted and its 80% "
    "interval are over the measured value.",
    dict.fromkeys(("quantity", "row", "source_id", "evidence"), str)
    | dict.fromkeys(("distance", "typical_error", "predicted", "low", "high"), float),
)
ODDS = Table(
    "fit_odds",
    "Each run's predicted need over its capacity, and its odds of fitting, with its source left out.",
    {"row": str, "source_id": str, "fill": float, "fit_probability": float, "fitted": bool},
)
SUMMARY = Table(
    "trust",
    "With the source left out: how many runs the 80% intervals cover, their median high over low, how many "
    "runs are validated, and how many of those are within 20%.",
    {"quantity": str, "runs": int}
    | dict.fromkeys(("coverage", "width", "validated", "within_tolerance"), float),
)


@dataclass(frozen=True)
class Measured:
    """Runs with their scenarios, and what fits that left out their sources predicted."""

    rows: pd.DataFrame  # with `scenario`, `about` and, for each quantity, predicted over measured
    traits: Traits
    quantities: tuple[str, ...]

    def at(self, kept: Array) -> "Measured":
        return replace(self, rows=self.rows[kept], traits=traits_at(self.traits, kept))

    def fitted(self) -> MeasuredRuns:
        ratios = {name: self.rows[name].to_numpy(float) for name in self.quantities}
        return fit_measured_runs(self.rows, self.traits, ratios)

    def by_source(self) -> Iterator[tuple["Measured", "Measured"]]:
        """Each source's runs, and all the others."""
        sources = self.rows["source_id"].to_numpy()
        return ((self.at(sources == name), self.at(sources != name)) for name in sorted(set(sources)))


def _joined(parts: Sequence[tuple[Traits, int]]) -> Traits:
    return {
        name: Trait(
            one.weight, np.concatenate([np.broadcast_to(own[name].values, rows) for own, rows in parts])
        )
        for name, one in parts[0][0].items()
    }


def _about(rows: pd.DataFrame, software: str) -> "pd.Series[str]":
    return rows["model"] + ", " + rows["gpus"].astype(str) + " x " + rows["gpu"] + ", " + rows[software]


def training_runs(known: Tables) -> Measured:
    hardware, found, parts = stored_parts(known[tables.HARDWARE_FITS.name], tables.NOTHING), [], []
    table = split("software", known)
    for label, rows in table.rows.groupby(table.sources):
        names = Names(
            calibration=Calibration(**hardware | stored_parts(known[tables.SOFTWARE_FITS.name], label))
        )
        scenarios = [scenario_of(row, names) for row in records(rows).values()]
        step = powered_step(runs := Runs.of(*scenarios))
        ratios = {STEP_TIME: step.time_s / rows["step_time_s"].to_numpy(float)}
        found.append(
            rows.assign(scenario=pd.Series(scenarios, rows.index), fill=peak_memory(runs).fill, **ratios)
        )
        parts.append((traits(runs, step.unthrottled), len(rows)))
    rows = pd.concat(found)
    return Measured(rows.assign(about=_about(rows, "framework")), _joined(parts), (STEP_TIME,))


def served_runs(known: Tables) -> Measured:
    once = known[SERVING_RUNS.name].query("deal == 0")
    ratios = once.assign(ratio=once["predicted_new_source"] / once["measured"])
    ratios = ratios.pivot_table(index="run_id", columns="metric", values="ratio")
    rows = serving_runs().drop(columns=list(ratios)).join(ratios, on="run_id", how="inner")
    # The engines' names say which have been measured. No fitted value is read.
    names, parts = Names(), []
    scenarios, services = [], []
    for row in records(rows).values():
        scenarios.append(scenario := names.scenario(serving.overrides_of(row, names)))
        draft = scenario.serving_policy.draft.model
        (service,) = services_of(scenario, {draft: names.model(draft)} if draft else {})
        services.append(service)
        parts.append((serving_traits.traits(scenario, service, row["input_tokens"], row["output_tokens"]), 1))
    return Measured(
        rows.assign(
            scenario=pd.Series(scenarios, rows.index),
            service=pd.Series(services, rows.index),
            about=_about(rows, "engine"),
        ),
        _joined(parts),
        tuple(ratios.columns),
    )


def _timed(training: Measured) -> Measured:
    return training.at(training.rows[STEP_TIME].notna().to_numpy())


def _coverage(rows: pd.DataFrame) -> ErrorFit:
    """How far the timed runs reach on each GPU, and the features that they use."""
    by_gpu: dict[str, list[Scenario]] = {str(gpu): list(own) for gpu, own in rows.groupby("gpu")["scenario"]}
    used = Counter(name for scenario in rows["scenario"][rows["strict"]] for name in features(scenario))
    return ErrorFit(
        runs_by_feature=dict(sorted(used.items())),
        gpus={
            gpu: Coverage(
                datasheet=datasheet(own[0].hardware),
                most_gpus=max(one.topology.gpus for one in own),
                longest_seq_len=max(one.training.seq_len for one in own),
                precisions=tuple(sorted({one.training.precision.replace("fp16", "bf16") for one in own})),
                has_moe=any(one.model.moe_layers for one in own),
            )
            for gpu, own in by_gpu.items()
        },
    )


def _odds(rows: pd.DataFrame) -> FitOdds:
    fill, fitted = rows["fill"].to_numpy(float), (rows["status"] == "ok").to_numpy(bool)
    return fit_odds(fill, fitted, groups.weights(rows, groups.run_groups(rows)))


def _with_status(training: Measured) -> Measured:
    return training.at(training.rows["status"].isin(["ok", "oom"]).to_numpy(bool))


def fitted_parts(known: Tables) -> dict[str, ErrorFit | TrustFit]:
    """For the default calibration."""
    training = training_runs(known)
    runs = {"training": _timed(training).fitted(), "serving": served_runs(known).fitted()}
    trust = TrustFit(**runs, odds=_odds(_with_status(training).rows))
    return {"errors": _coverage(_timed(training).rows), "trust": trust}


def _judged(measured: Measured, is_training: bool) -> Iterator[dict[str, Any]]:
    main = STEP_TIME if is_training else serving_traits.THROUGHPUT
    for own, others in measured.by_source():
        nearest = Nearest.of(others.fitted(), main, own.traits)
        errors = _coverage(others.rows) if is_training else ErrorFit()
        assert nearest
        for place, row in enumerate(own.rows.to_dict("records")):
            if not row["strict"]:
                continue
            scenario = row["scenario"]
            scenario = scenario.model_copy(
                update={"calibration": scenario.calibration.changed(errors=errors)}
            )
            found = Evidence.of(scenario, gaps(scenario) if is_training else [], nearest.at(place))
            for quantity in (name for name in measured.quantities if pd.notna(row[name])):
                low, high = found.interval(row[quantity], quantity) or (np.nan, np.nan)
                yield {
                    **{"quantity": quantity, "row": row["run_id"], "source_id": row["source_id"]},
                    **{"evidence": found.level, "distance": nearest.distance[place]},
                    **{
                        "typical_error": found.typical_error,
                        "predicted": row[quantity],
                        "low": low,
                        "high": high,
                    },
                }


def _summary(judged: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for quantity, rows in judged.groupby("quantity", sort=False):
        is_validated = rows["evidence"] == "validated"
        yield {
            "quantity": quantity,
            "runs": len(rows),
            "coverage": ((rows["low"] <= 1) & (rows["high"] >= 1)).mean(),
            "width": (rows["high"] / rows["low"]).median(),
            "validated": is_validated.mean(),
            "within_tolerance": ((rows["predicted"][is_validated] - 1).abs() <= TOLERANCE).mean(),
        }


def judge_runs(job: Job) -> dict[str, Rows]:
    training = training_runs(job.tables)
    judged = pd.DataFrame([*_judged(_timed(training), True), *_judged(served_runs(job.tables), False)])
    odds = pd.concat(
        own.rows.assign(
            row=own.rows["run_id"],
            fit_probability=_odds(others.rows).probability(own.rows["fill"].to_numpy(float)),
            fitted=own.rows["status"] == "ok",
        )
        for own, others in _with_status(training).by_source()
    )
    return {
        JUDGED.name: judged,
        ODDS.name: odds[["row", "source_id", "fill", "fit_probability", "fitted"]],
        SUMMARY.name: list(_summary(judged)),
    }


def brier_score(odds: pd.DataFrame) -> float:
    return float(((odds["fit_probability"] - odds["fitted"]) ** 2).mean())
