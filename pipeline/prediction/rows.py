"""Turns the rows of a measurement table into scenarios. A row that can't be turned keeps its reason."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import Any, TypeVar, get_args

import pandas as pd

from rackcast.models.errors import InputError, letters_of, respelt, suggest
from rackcast.models.specs.calibration import GENERIC, Calibration
from rackcast.models.specs.gpu import Gpu
from rackcast.models.specs.model import Model
from rackcast.models.specs.software import Software
from rackcast.models.specs.topology import FabricKind
from rackcast.pipeline.config.catalogue import Catalogue, packaged_catalogue
from rackcast.pipeline.config.validation import validated
from rackcast.traces import measured

Row = dict[str, Any]
T = TypeVar("T")

# Names of scale-up links: a row with one of these says nothing about scale-out.
SCALEUP_NAMES = ("nvswitch", "nvlink", "nvl72", "xgmi_mesh", "xgmi", "pcie")
UNTABULATED_KEYS = ("sliding_window", "sliding_layers", "expert_groups", "groups_per_token")


class PredictionWarning(UserWarning):
    """A row was predicted, but on an assumption that its author should know of."""


def records(rows: pd.DataFrame) -> dict[Hashable, Row]:
    """Each row by its index, without its blank cells."""
    return {
        index: {str(key): value for key, value in row.items() if not (pd.isna(value) or value == "")}
        for index, row in zip(rows.index, rows.to_dict("records"), strict=True)
    }


def each_row(rows: pd.DataFrame, build: Callable[[Row], T]) -> tuple[dict[Hashable, T], dict[Hashable, str]]:
    """What `build` makes of each row, and the reason for each row that it refuses."""
    built, errors = {}, {}
    for index, row in records(rows).items():
        try:
            built[index] = build(row)
        except InputError as error:
            errors[index] = str(error)
    return built, errors


def with_errors(predicted: pd.DataFrame, index: pd.Index, errors: Mapping[Hashable, str]) -> pd.DataFrame:
    return predicted.reindex(index).assign(error=[errors.get(label, "") for label in index])


def given(row: Row, *keys: str) -> Row:
    return {key: row[key] for key in keys if key in row}


def fabric_of(row: Row) -> Row:
    """The `fabric` key of a topology, from a name such as `nvl72+rdma`."""
    name = row.get("fabric", "").rpartition("+")[2]
    if not name or name in SCALEUP_NAMES:
        return {}
    if name not in get_args(FabricKind):
        warnings.warn(f"Unknown fabric {name!r}: priced as generic RDMA.", PredictionWarning, stacklevel=2)
        return {"fabric": "rdma"}
    return {"fabric": name}


@cache
def _measured_models() -> dict[str, Row]:
    return {row["model"]: row for row in records(measured.load("models")).values()}


class Names:
    """Looks up what a row names: its GPU, model and software, under one calibration."""

    def __init__(
        self,
        catalogue: Catalogue | None = None,
        calibration: Calibration | None = None,
        models: pd.DataFrame | None = None,
    ) -> None:
        self.catalogue = catalogue or packaged_catalogue()
        self.calibration = calibration or validated(
            Calibration, self.catalogue.definition("calibration", "default")
        )
        own = {} if models is None else {row["model"]: row for row in records(models).values()}
        self._model_rows = _measured_models() | own
        self._own_models = set(own)
        self.gpu = cache(self._gpu)
        self.model = cache(self._model)
        self.software = cache(self._software)

    def _gpu(self, name: str) -> Gpu:
        return validated(Gpu, self.catalogue.definition("hardware", name))

    def _model(self, name: str) -> Model:
        choices = self.catalogue.names("model")
        name = name if name in self._model_rows else respelt(name, {*choices, *self._model_rows})
        choice = validated(Model, self.catalogue.definition("model", name)) if name in choices else None
        if name not in self._model_rows:
            if choice is None:
                known = {*choices, *self._model_rows}
                raise InputError(
                    f"Unknown model {name!r}. {suggest(name, known)} Or give its shape with --models."
                )
            return choice
        row = self._model_rows[name]
        shape = {"kv_heads": row["heads"], "head_dim": row["hidden"] // max(row["heads"], 1)}
        listed = validated(Model, shape | given(row, *Model.model_fields) | {"name": name})
        # A table may have no column for these, so a choice of the same size says more.
        if choice and (name not in self._own_models or choice.parameters == listed.parameters):
            return listed.changed(**{key: row.get(key, getattr(choice, key)) for key in UNTABULATED_KEYS})
        return listed

    def _software(self, name: str, kind: str = "training", fallback: str = GENERIC) -> Software:
        for choice in sorted(self.catalogue.names("software")):
            software = validated(Software, self.catalogue.definition("software", choice))
            if software.kind == kind and letters_of(name) in map(
                letters_of, (software.name, *software.aliases)
            ):
                return software
        if name:
            warnings.warn(
                f"Unknown software {name!r}: the {fallback} profile is used.", PredictionWarning, stacklevel=2
            )
        return validated(Software, self.catalogue.definition("software", fallback))
