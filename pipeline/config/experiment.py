"""An experiment as a study sees it: fixed choices, sweep axes and the study's own parameters."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from math import nan
from pathlib import Path
from typing import Any

from pydantic import create_model

from rackcast.models.errors import InputError
from rackcast.models.specs.base import Spec
from rackcast.models.specs.calibration import Calibration
from rackcast.models.specs.cost import Cost
from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.config.catalogue import Catalogue
from rackcast.pipeline.config.grid import Grid, Point
from rackcast.pipeline.config.groups import DEFAULTS
from rackcast.pipeline.config.overrides import parse_overrides
from rackcast.pipeline.config.scenarios import build_scenario
from rackcast.pipeline.config.validation import validated

INPUT_KEYS = ("inputs.dir", "inputs.mirror")
_REQUIRED = object()
# For a step that doesn't use `cost`: every price and goodput is then blank, and never a default by mistake.
_NO_PRICES = Cost.model_construct(gpu_hour_usd=nan, gpu_usd=nan, gpu_mtbf_hours=nan)


def is_scenario_key(key: str) -> bool:
    return key.lstrip("~").partition(".")[0] in Scenario.model_fields


def _is_used(key: str, uses: Collection[str]) -> bool:
    group = key.lstrip("~").partition(".")[0]
    return key in uses or group in uses or ("scenario" in uses and is_scenario_key(key) and group != "cost")


@cache
def used_params(spec: type[Spec], uses: tuple[str, ...] | None) -> type[Spec]:
    """A study's `params` with only the fields that a step uses, so that reading another one fails."""
    fields: dict[str, Any] = {
        name: (one.annotation, one)
        for name, one in spec.model_fields.items()
        if uses is None or _is_used(f"params.{name}", uses)
    }
    is_whole = len(fields) == len(spec.model_fields)
    return spec if is_whole else create_model(spec.__name__, __base__=Spec, **fields)


@dataclass(frozen=True)
class Experiment:
    name: str
    study: str
    title: str = ""
    description: str = ""
    choices: Mapping[str, Any] = field(default_factory=dict)
    grid: Grid = field(default_factory=lambda: Grid({}))
    params: Any = None  # an instance of the study's `params`
    catalogue: Catalogue | None = None
    # In a job: what its step uses, and the axes that it isn't given. To read any other value is a bug.
    uses: Collection[str] | None = None
    withheld_axes: Collection[str] = ()

    def _check_used(self, key: str) -> None:
        if key in self.withheld_axes or not (self.uses is None or _is_used(key, self.uses)):
            raise RuntimeError(f"this step reads {key}, so it must name that in its `uses`")

    def axis(self, key: str, default: Any = _REQUIRED) -> tuple[Any, ...]:
        """The values of a key: those of its axis, or else its one fixed value, or else `default` alone."""
        if key in self.grid.axes:
            return tuple(self.grid.axes[key])
        self._check_used(key)
        if key not in self.choices and default is _REQUIRED:
            raise InputError(f"experiment={self.name} needs {key}. Add it under `axes` or `choices`.")
        return (self.choices.get(key, default),)

    def points(self, *keys: str) -> list[Point]:
        """Every combination of these axes, or of all. Paired axes move together."""
        grid = Grid({**self.grid.axes, **{key: self.axis(key) for key in keys}}, self.grid.paired)
        return list(grid.only(keys or list(grid.axes)).points())

    def scenario(self, *changes: str | Mapping[str, Any]) -> Scenario:
        """The fixed choices with `changes` on top. An axis of one value counts as fixed."""
        if self.catalogue is None:
            raise RuntimeError("an `ingest` step doesn't rerun when the config changes, so it can't read it")
        self._check_used("scenario")
        single = {key: values[0] for key, values in self.grid.axes.items() if len(values) == 1}
        settings = {**self.choices, **single, **parse_overrides(changes)}
        own_keys = {key for key in (*self.choices, *self.grid.axes) if not is_scenario_key(key)}
        scenario = build_scenario({k: v for k, v in settings.items() if k not in own_keys}, self.catalogue)
        is_priced = self.uses is None or "cost" in self.uses
        return scenario if is_priced else scenario.model_copy(update={"cost": _NO_PRICES})

    @property
    def calibration(self) -> Calibration:
        assert self.catalogue
        (name,) = self.axis("calibration", DEFAULTS["calibration"])
        return validated(Calibration, self.catalogue.definition("calibration", name), "calibration.")

    @property
    def inputs_dir(self) -> Path | None:
        return Path(folder) if (folder := self.choices.get("inputs.dir")) else None

    @property
    def config_dir(self) -> Path | None:
        return self.catalogue.own_folder if self.catalogue else None

    @property
    def calibrations_dir(self) -> Path:
        return (self.config_dir or Path("conf").absolute()) / "calibration"

    @property
    def seed(self) -> int:
        return int(self.axis("seed", 0)[0])

    def limited_to(self, uses: Collection[str] | None, axes: Mapping[str, Sequence[Any]]) -> "Experiment":
        """With only the config that `uses` names (see `Step`), and `axes` in place of those axes."""
        grid = Grid({**self.grid.axes, **axes}, self.grid.paired)
        if uses is None:
            return replace(self, grid=grid)
        # An axis of one value is part of the scenario, like a fixed choice.
        fixed = [key for key, values in grid.axes.items() if len(values) == 1 and _is_used(key, uses)]
        given = {*axes, *uses, *(grid.axes if "axes" in uses else fixed)}
        spec: Any = type(self.params)
        params = self.params and used_params(spec, tuple(uses))
        return replace(
            self,
            choices={key: value for key, value in self.choices.items() if _is_used(key, uses)},
            grid=grid.only([key for key in grid.axes if key in given]),
            params=params and params(**{name: getattr(self.params, name) for name in params.model_fields}),
        )

    def to_config(self) -> dict[str, Any]:
        """In the layout of an experiment's YAML."""
        return {"study": self.study, "title": self.title, "description": self.description, **self.settings()}

    def settings(self) -> dict[str, Any]:
        """The part of the config that results depend on."""
        return {
            "choices": dict(self.choices),
            "axes": {key: list(values) for key, values in self.grid.axes.items()},
            "paired": [list(keys) for keys in self.grid.paired],
            "params": self.params.model_dump(mode="json") if self.params else {},
        }
