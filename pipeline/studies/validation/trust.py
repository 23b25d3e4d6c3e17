"""Fits what answers say about their own error, and checks it on each source with that source left out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rackcast.models.columns import Array
from rackcast.models.evidence import DOUBTS, Evidence, weakest
from rackcast.models.nearest import Nearest, Traits
from rackcast.models.parallel.runs import Runs
from rackcast.models.serving import evidence as serving_evidence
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

    rows: pd.DataFrame  # with `scenario`, `about`, `gaps` and, for each quantity, predicted over measured
    traits: Traits
    quantities: tuple[str, ...]

    def at(self, kept: Array) -> "Measured":
        return replace(self, rows=self.rows[kept], traits=traits_at(self.traits, kept))

    def fitted(self) -> MeasuredRuns:
        ratios = {name: self.rows[name].to_numpy(float) for name in self.quantities}
        levels = (weakest(["validated", *(level for level, _ in own)]) for own in self.rows["gaps"])
        return fit_measured_runs(self.rows, self.traits, ratios, np.array([DOUBTS[one] for one in levels]))

    def by_source(self) -> Iterator[tuple["Measured", "Measured"]]:
        """Each source's runs, and all the others."""
        sources = self.rows["source_id"].to_numpy()
        return ((self.at(sources == name), self.at(sources != name)) for name in sorted(set(sources)))


def _joined(parts: Sequence[tuple[Traits, int]]) -> Traits:
    return {
        name: one._replace(
            values=np.concatenate([np.broadcast_to(own[name].values, rows) for own, rows in parts])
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
    scenarios, lacking = [], []
    for row in records(rows).values():
        scenarios.append(scenario := names.scenario(serving.overrides_of(row, names)))
        draft = scenario.serving_policy.draft.model
        (service,) = services_of(scenario, {draft: names.model(draft)} if draft else {})
        lacking.append(list(serving_evidence.gaps(scenario, [service])))
        parts.append((serving_traits.traits(scenario, service, row["input_tokens"], row["output_tokens"]), 1))
    return Measured(
        rows.assign(
            scenario=pd.Series(scenarios, rows.index),
            gaps=pd.Series(lacking, rows.index),
            about=_about(rows, "engine"),
        ),
        _joined(parts),
        tuple(ratios.columns),
    )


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


def _timed(training: Measured) -> Measured:
    """Each with the gaps that it would have, had its source never been measured."""
    timed, lacking = training.at(training.rows[STEP_TIME].notna().to_numpy()), {}
    for own, others in timed.by_source():
        errors = _coverage(others.rows)
        for index, scenario in own.rows["scenario"].items():
            unseen = scenario.calibration.changed(errors=errors)
            lacking[index] = gaps(scenario.model_copy(update={"calibration": unseen}))
    return replace(timed, rows=timed.rows.assign(gaps=pd.Series(lacking)))


def _odds(rows: pd.DataFrame) -> FitOdds:
    fill, fitted = rows["fill"].to_numpy(float), (rows["status"] == "ok").to_numpy(bool)
    return fit_odds(fill, fitted, groups.weights(rows, groups.run_groups(rows)))


def _with_status(training: Measured) -> Measured:
    return training.at(training.rows["status"].isin(["ok", "oom"]).to_numpy(bool))


def fitted_parts(known: Tables) -> dict[str, ErrorFit | TrustFit]:
    """For the default calibration."""
    training = training_runs(known)
    timed = _timed(training)
    runs = {"training": timed.fitted(), "serving": served_runs(known).fitted()}
    trust = TrustFit(**runs, odds=_odds(_with_status(training).rows))
    return {"errors": _coverage(timed.rows), "trust": trust}


def _judged(measured: Measured, main: str, *also: str) -> Iterator[dict[str, Any]]:
    for own, others in measured.by_source():
        nearest = Nearest.of(others.fitted(), main, own.traits)
        assert nearest
        for place, row in enumerate(own.rows.to_dict("records")):
            if not row["strict"]:
                continue
            found = Evidence.of(row["scenario"], row["gaps"], nearest.at(place), *also)
            for quantity in (name for name in measured.quantities if pd.notna(row[name])):
                low, high = found.interval(row[quantity], quantity) or (np.nan, np.nan)
                yield {
                    **{"quantity": quantity, "row": row["run_id"], "source_id": row["source_id"]},
                    **{"evidence": found.level_of(quantity), "distance": nearest.distance[place]},
                    **{
                        "typical_error": found.error_in(quantity),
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
    served = _judged(served_runs(job.tables), serving_traits.THROUGHPUT, serving_traits.TPOT)
    judged = pd.DataFrame([*_judged(_timed(training), STEP_TIME), *served])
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
