"""Runs the stages, and predicts every measurement before the fit and from a fit that left it out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from rackcast.models.specs.calibration import Calibration
from rackcast.pipeline.calibration.cluster.stages import STAGES, Stage
from rackcast.pipeline.calibration.groups import FOLDS
from rackcast.pipeline.config.catalogue import Catalogue
from rackcast.pipeline.prediction.rows import Names


@dataclass(frozen=True)
class ClusterFit:
    calibration: Calibration
    comparisons: list[dict[str, Any]]  # a row for each measured value
    refusals: list[tuple[str, str]]  # the file of each row that the model can't describe, and why


@dataclass(frozen=True)
class _Fitter:
    stage: Stage
    catalogue: Catalogue
    models: pd.DataFrame

    def fit(self, rows: pd.DataFrame, start: Calibration) -> Calibration:
        part = self.stage.fit(rows, Names(self.catalogue, start, self.models))
        return start.changed(**{self.stage.part: part})

    def predict(self, rows: pd.DataFrame, calibration: Calibration) -> pd.DataFrame:
        return self.stage.predict(rows, Names(self.catalogue, calibration, self.models))

    def predict_left_out(self, rows: pd.DataFrame, start: Calibration) -> pd.DataFrame | None:
        """None where all the rows are alike. Groups are dealt to the folds in order."""
        fold = rows.groupby(list(self.stage.alike), dropna=False).ngroup() % FOLDS
        if fold.nunique() < 2:
            return None
        return pd.concat(
            self.predict(rows[fold == left], self.fit(rows[fold != left], start)) for left in fold.unique()
        )


def _comparisons(
    stage: Stage, rows: pd.DataFrame, before: pd.DataFrame, after: pd.DataFrame, left_out: bool
) -> Iterator[dict[str, Any]]:
    for column, quantity in stage.quantities.items():
        for index in rows.index[rows[column] > 0]:
            yield {
                "quantity": quantity,
                "column": column,
                "file": rows.at[index, "source_id"],
                "row": rows.at[index, "label"],
                "measured": rows.at[index, column],
                "before": before.at[index, f"predicted_{column}"],
                "after": after.at[index, f"predicted_{column}"],
                "left_out": left_out,
            }


def fit_cluster(
    tables: Mapping[str, pd.DataFrame], models: pd.DataFrame, start: Calibration, catalogue: Catalogue
) -> ClusterFit:
    """`tables` are by stage. Every row has a `source_id` and a `label`, and all its measurements are used."""
    fitted, comparisons, refusals = start, list[dict[str, Any]](), list[tuple[str, str]]()
    for stage in STAGES:
        fitter, rows = _Fitter(stage, catalogue, models), tables[stage.table]
        if rows.empty:
            continue
        before = fitter.predict(rows, start)
        refused = before["error"] != ""
        refusals += zip(rows["source_id"][refused], before["error"][refused], strict=True)
        if (rows := rows[~refused]).empty:
            continue
        left_out = fitter.predict_left_out(rows, fitted)
        fitted = fitter.fit(rows, fitted)
        after = fitter.predict(rows, fitted) if left_out is None else left_out
        comparisons += _comparisons(stage, rows, before, after, left_out is not None)
    return ClusterFit(fitted, comparisons, refusals)
