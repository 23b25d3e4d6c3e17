"""Runs a command's function at each point that its overrides describe."""

from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rackcast.models.errors import InputError
from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.batches import Batched
from rackcast.pipeline.config.catalogue import Catalogue, open_catalogue
from rackcast.pipeline.config.grid import Grid, Point, split_sweeps
from rackcast.pipeline.config.overrides import parse_overrides
from rackcast.pipeline.config.scenarios import build_scenario, check_each_value
from rackcast.pipeline.output import progress

Result = dict[str, Any]
_EXPERIMENT_KEYS = ("inputs", "params")


def add_overrides(parser: ArgumentParser, shows_config: bool = True) -> None:
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="such as hardware=h200_sxm or plan.tp=8; commas and range() sweep (see `rackcast list`)",
    )
    if shows_config:
        parser.add_argument("--cfg", choices=["job"], help="print the composed config, and run nothing")


def _points(settings: dict[str, Any], catalogue: Catalogue) -> tuple[Point, Grid]:
    """The settings with one value, and the grid of the others. A sweep's experiment may supply both."""
    for key in settings:
        if key.partition(".")[0] in _EXPERIMENT_KEYS:
            raise InputError(f"{key} applies only to experiments. Remove it, or use `rackcast run`.")
    if (name := settings.pop("experiment", None)) is None:
        return split_sweeps({key: catalogue.expanded(key, value) for key, value in settings.items()})
    from rackcast.pipeline.config.experiment_file import GENERAL_STUDY
    from rackcast.pipeline.config.experiments import read_experiments, resolve

    files = read_experiments(name, catalogue)
    if [file.study for file in files.values()] != [GENERAL_STUDY]:
        raise InputError(f"experiment={name} is a study, and not one sweep. Use `rackcast run`.")
    (experiment,), _ = resolve(files, settings, catalogue)
    swept = {key: values for key, values in experiment.grid.axes.items() if len(values) > 1}
    return {**experiment.choices, **next(experiment.grid.points())}, experiment.grid.only(list(swept))


def composed_config(
    overrides: Iterable[str], config_dir: Path | str | None = None, completed: Callable[[Point], Point] = dict
) -> Result:
    """What `--cfg job` prints: every key of the first point, and the axes if there are more."""
    catalogue = open_catalogue(config_dir)
    fixed, grid = _points(parse_overrides(overrides), catalogue)
    return scenario_config(build_scenario(completed(fixed | next(grid.points())), catalogue)) | (
        {"axes": grid.axes} if grid.axes else {}
    )


def scenario_config(scenario: Scenario) -> Result:
    return scenario.model_dump(mode="json", exclude={"datasheet"}) | {
        "calibration": scenario.calibration.name
    }


def each_point(
    answer: Callable[[Scenario], Result],
    overrides: Iterable[str | Mapping[str, Any]],
    config_dir: Path | str | None = None,
    single: str | None = None,
) -> Result | list[Result]:
    """One result, or for a sweep a list with each one's `point`. `single` names an option that can't sweep.

    A point of a sweep whose plan is impossible gets its reason in `error`, unless all of them are.
    """
    catalogue = open_catalogue(config_dir)
    at_point = Batched.of(answer).after(partial(build_scenario, catalogue=catalogue))
    return each_setting(at_point, overrides, catalogue, single)


def each_setting(
    answer: Callable[[Point], Result],
    overrides: Iterable[str | Mapping[str, Any]],
    catalogue: Catalogue,
    single: str | None = None,
    completed: Callable[[Point], Point] = dict,
) -> Result | list[Result]:
    """As `each_point`, for an answer that builds its own scenario, from the `completed` settings."""
    fixed, grid = _points(parse_overrides(overrides), catalogue)
    if not grid.axes:
        return answer(fixed)
    if single:
        raise InputError(f"{single} needs one point, but {', '.join(grid.axes)} is swept. Give one value.")
    check_each_value(completed(fixed | next(grid.points())), grid, catalogue)
    results = progress(
        Batched.of(answer).each(fixed | point for point in grid.points()), "Sweeping", grid.size
    )
    rows = [{"point": point, **result} for point, result in zip(grid.points(), results, strict=True)]
    if all("error" in row for row in rows):
        raise InputError(f"No point of the sweep can run. At the first: {rows[0]['error']}")
    return rows
