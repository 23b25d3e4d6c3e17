"""Turns the rows of a measurement table into overrides. A row that can't be turned keeps its reason."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import Any, TypeVar, get_args

import pandas as pd

from rackcast.models.blocks import parameter_count
from rackcast.models.errors import InputError, letters_of, respelt, suggest
from rackcast.models.specs.calibration import GENERIC, Calibration
from rackcast.models.specs.gpu import Gpu
from rackcast.models.specs.model import Model
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.software import Software
from rackcast.models.specs.topology import FabricKind
from rackcast.pipeline.config.catalogue import Catalogue, packaged_catalogue
from rackcast.pipeline.config.groups import DEFAULT_SERVING_SOFTWARE, DEFAULTS
from rackcast.pipeline.config.scenarios import build_scenario
from rackcast.pipeline.config.validation import validated
from rackcast.traces import measured

Row = dict[str, Any]
T = TypeVar("T")

# Names of scale-up links: a row with one of these says nothing about scale-out.
SCALEUP_NAMES = ("nvswitch", "nvlink", "nvl72", "xgmi_mesh", "xgmi", "pcie")
UNTABULATED_KEYS = (
    "expert_bias",
    "sliding_window",
    "sliding_layers",
    "qk_norm",
    "routing_bias",
    "expert_groups",
    "groups_per_token",
    "weight_dtype",
    "quantized",
    "other_dtype",
)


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


def under(group: str, values: Row) -> Row:
    return {f"{group}.{key}": value for key, value in values.items()}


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
    tables = (records(measured.load(name)) for name in ("models", "more_models"))
    return {row["model"]: row for table in tables for row in table.values()}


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
        # A packaged choice is what every other command uses, so only the user's own table comes before it.
        self._model_choices = choices = self.catalogue.names("model")
        self._model_rows = {
            name: row for name, row in _measured_models().items() if name not in choices
        } | own
        self.gpu = cache(self._gpu)
        self.model = cache(self._model)
        self._software = cache(self._find_software)

    def scenario(self, overrides: Row) -> Scenario:
        """As the command line builds it."""
        return build_scenario(overrides, self.catalogue, self.calibration)

    def job(self, row: Row, software: str, kind: str) -> Row:
        """The overrides for a row's GPU, model and software."""
        name = self._model_name(row["model"])
        is_listed = name in self._model_rows
        model = under("model", self.model(name).model_dump()) if is_listed else {"model": name}
        return {"hardware": row["gpu"], **model, "software": self._software(software, kind)}

    def software(self, name: str, kind: str = "training") -> Software:
        return validated(Software, self.catalogue.definition("software", self._software(name, kind)))

    def _gpu(self, name: str) -> Gpu:
        return validated(Gpu, self.catalogue.definition("hardware", name))

    @property
    def known_models(self) -> set[str]:
        return {*self._model_choices, *self._model_rows}

    def _model_name(self, name: str) -> str:
        known = self.known_models
        if (spelt := name if name in known else respelt(name, known)) not in known:
            raise InputError(
                f"Unknown model {name!r}. {suggest(name, known)} Or give its shape with --models."
            )
        return spelt

    def _model(self, name: str) -> Model:
        name = self._model_name(name)
        choice = (
            validated(Model, self.catalogue.definition("model", name))
            if name in self._model_choices
            else None
        )
        if choice and name not in self._model_rows:
            return choice
        row = self._model_rows[name]
        shape = {"kv_heads": row["heads"], "head_dim": row["hidden"] // max(row["heads"], 1)}
        listed = validated(Model, shape | given(row, *Model.model_fields) | {"name": name})
        # A table may have no column for these, so a choice of the same size says more.
        if choice and parameter_count(choice) == parameter_count(listed):
            return listed.changed(**{key: row.get(key, getattr(choice, key)) for key in UNTABULATED_KEYS})
        return listed

    def _find_software(self, name: str, kind: str) -> str:
        """The choice that has this name or alias. With no name, that of a command that names none."""
        if not name:
            return DEFAULT_SERVING_SOFTWARE if kind == "serving" else DEFAULTS["software"]
        for choice in sorted(self.catalogue.names("software")):
            software = validated(Software, self.catalogue.definition("software", choice))
            known = map(letters_of, (software.name, *software.aliases))
            if software.kind == kind and letters_of(name) in known:
                return choice
        if letters_of(name) != GENERIC:
            warnings.warn(
                f"Unknown software {name!r}: the {GENERIC} profile is used.", PredictionWarning, stacklevel=2
            )
        return GENERIC
