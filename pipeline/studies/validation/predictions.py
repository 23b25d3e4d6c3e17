"""The analytical runs: each measured row under the fits that never saw it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from rackcast.models.columns import Array
from rackcast.models.specs.calibration import Calibration
from rackcast.models.training.runs import Runs
from rackcast.models.training.step import model_flops_utilisation
from rackcast.pipeline.calibration import groups
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.prediction.collectives import predict_collectives
from rackcast.pipeline.prediction.kernels import predict_kernels
from rackcast.pipeline.prediction.rows import Names, Row, records
from rackcast.pipeline.prediction.training import predict_training, scenario_of
from rackcast.pipeline.studies.validation import tables
from rackcast.pipeline.studies.validation.fits import Split, hardware_names, split, stored_parts
from rackcast.pipeline.studies.validation.tables import NOTHING
from rackcast.pipeline.workflow.study import Job, Rows, Shard, Tables

Predict = Callable[[pd.DataFrame, Names], pd.DataFrame]
OWN_SOURCE = "rackcast"


def _under_fits(
    part: str, known: Tables, predict: Predict, rows: pd.DataFrame, labels: "pd.Series[str]"
) -> pd.DataFrame:
    """Each row's predictions, under the fit that its label names."""
    fits = known[(tables.SOFTWARE_FITS if part == "software" else tables.HARDWARE_FITS).name]
    whole = stored_parts(known[tables.HARDWARE_FITS.name], NOTHING)
    pieces = []
    for label in sorted(set(labels)):
        calibration = Calibration(**whole | {part: stored_parts(fits, label)[part]})
        pieces.append(predict(rows[labels == label], Names(calibration=calibration)))
    predicted = pd.concat(pieces).reindex(rows.index)
    if failed := sorted(set(predicted["error"]) - {""}):
        raise ValueError(f"A measured row has no prediction: {failed[0]}")
    return predicted


def _schemes(part: str, known: Tables, predict: Predict, table: Split) -> dict[str, pd.DataFrame]:
    everything = pd.Series(NOTHING, index=table.rows.index)
    labels = {"out_of_sample": table.folds, "source_left_out": table.sources, "in_sample": everything}
    return {name: _under_fits(part, known, predict, table.rows, label) for name, label in labels.items()}


def _described(table: Split) -> pd.DataFrame:
    rows = table.rows
    names = rows["run_id"] if "run_id" in rows else (rows.index + 1).astype(str)
    return rows[["source_id", "gpu", "strict"]].assign(
        row=names, group=table.groups, fold=groups.folds(table.groups)
    )


def _beside(table: Split, schemes: dict[str, pd.DataFrame], column: str, **more: Any) -> pd.DataFrame:
    predicted = {name: frame[f"predicted_{column}"] for name, frame in schemes.items()}
    return _described(table).assign(measured=table.rows[column], **predicted, **more)


def parallelism(row: Row) -> str:
    axes = [axis.upper() for axis in ("tp", "cp", "ep", "pp") if row[axis] > 1]
    return "+".join([*axes, *(["FSDP"] if row["zero_stage"] == 3 else [])]) or "DP"


def _fixed_mfu_s(steps: pd.DataFrame, at_peak_s: Array) -> Array:
    """The usual guess: the FLOPs over one utilisation, the median of the other folds' runs of that kind."""
    mfu = at_peak_s / steps["measured"]
    others = [
        mfu[(steps["fold"] != fold) & (steps["quantity"] == quantity)].median()
        for fold, quantity in zip(steps["fold"], steps["quantity"], strict=True)
    ]
    return at_peak_s / np.array(others)


def _training(known: Tables) -> dict[str, Rows]:
    table, names = split("software", known), hardware_names(known)
    rows, listed = table.rows, list(records(table.rows).values())
    schemes = _schemes("software", known, predict_training, table)
    runs = Runs.of(*(scenario_of(row, names) for row in listed))
    common = {"kind": [parallelism(row) for row in listed], "size": rows["gpus"]}
    as_generic = _under_fits("software", known, predict_training, rows.assign(framework=""), table.sources)
    steps = _beside(
        table,
        schemes,
        "step_time_s",
        **common,
        quantity=np.where(runs.model.moe_layers > 0, "MoE step time", "Dense step time"),
        unit="s",
        as_generic=as_generic["predicted_step_time_s"],
        seq_len=rows["seq_len"],
        precision=rows["precision"],
    )
    steps["fixed_mfu"] = _fixed_mfu_s(steps, model_flops_utilisation(runs, 1.0))
    memory = _beside(table, schemes, "peak_memory_gib", **common, quantity="Peak memory", unit="GiB")
    status = _beside(table, schemes, "status", quantity="Fits or not").assign(table=rows["table"])
    return {
        tables.STEP_TIMES.name: steps.dropna(subset="measured"),
        tables.PEAK_MEMORY.name: memory.dropna(subset="measured"),
        tables.FITS_OR_NOT.name: status.drop(columns="source_left_out"),
    }


def _collectives(known: Tables) -> dict[str, Rows]:
    table = split("network", known)
    schemes = _schemes("network", known, predict_collectives, table)
    kind = table.rows["collective"] + np.where(table.rows["nodes"] > 1, ", several nodes", ", one node")
    more = {"quantity": "Collectives", "unit": "us", "kind": kind, "size": table.rows["size_bytes"]}
    return {tables.COLLECTIVE_TIMES.name: _beside(table, schemes, "time_us", **more)}


def _kernels(known: Tables) -> dict[str, Rows]:
    table = split("kernels", known)
    rows, schemes = table.rows, _schemes("kernels", known, predict_kernels, table)
    more = {
        "quantity": "Kernels",
        "unit": "us",
        "kind": rows["op"] + " " + rows["dtype"],
        "size": rows["time_us"],
    }
    # Headline figures stand on other people's measurements alone.
    is_strict = rows["strict"] & (rows["source_id"] != OWN_SOURCE)
    return {tables.KERNEL_TIMES.name: _beside(table, schemes, "time_us", **more, strict=is_strict)}


_BY_SHARD = {"training": _training, "collectives": _collectives, "kernels": _kernels}


def shards(_: Experiment) -> list[Shard]:
    return [Shard(name) for name in _BY_SHARD]


def predict_rows(job: Job) -> dict[str, Rows]:
    return _BY_SHARD[job.name](job.tables)
