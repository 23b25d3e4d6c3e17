"""The tables and parameters of a cluster's calibration."""

import re
from pathlib import Path

from pydantic import Field

from rackcast.models.errors import InputError
from rackcast.models.specs.base import Spec
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.config.groups import DEFAULTS
from rackcast.pipeline.workflow.study import Table
from rackcast.traces.measurement_tables import LAYOUTS

_TYPES = {"text": str, "integer": int, "number": float, "boolean": bool}


class CalibrateParams(Spec):
    name: str | None = Field(
        None,
        pattern=r"^[A-Za-z][\w-]{0,63}$",
        description="Of the calibration; null takes the folder's name.",
    )


def calibration_folder(experiment: Experiment) -> Path:
    spelt = re.sub(r"[^A-Za-z0-9_-]+", "_", (experiment.inputs_dir or Path()).name).strip("_-")
    name = experiment.params.name or (spelt if spelt[:1].isalpha() else f"cluster_{spelt}".rstrip("_"))
    if name.lower() == DEFAULTS["calibration"]:
        raise InputError(f"A calibration can't be called {name}. Choose another name with params.name=NAME.")
    return experiment.calibrations_dir / name


def _found(kind: str) -> Table:
    columns = {name: _TYPES[stored] for name, stored in LAYOUTS[kind].schema.columns.items()}
    return Table(f"found_{kind}", f"What your files hold, as rows of {kind}.csv.", columns)


FOUND = {kind: _found(kind) for kind in ("kernels", "collectives", "training_runs", "serving_runs", "models")}
TELEMETRY = Table(
    "found_telemetry",
    "The power and temperature samples in your files.",
    "source_id:str seat:str gpu:str time_s power_w temperature_c",
)
READING_NOTES = Table("reading_notes", "What the readers noticed in each file.", "file:str note:str")
NOTES = Table("notes", "What was assumed or left out, and why.", "file:str note:str")
COMPARISONS = Table(
    "comparisons",
    "Each measurement, and its prediction before and after the fit.",
    "quantity:str column:str file:str row:str measured before after left_out:bool",
)
ERRORS = Table(
    "errors",
    "Mean absolute error before and after the fit.",
    "quantity:str rows:int error_before error_after unit:str left_out:bool",
)
CHANGES = Table("changes", "The values that the fit moved.", "parameter:str before after")
USAGE = Table("usage", "The overrides that bring the fit into use.", "name:str overrides:str")
