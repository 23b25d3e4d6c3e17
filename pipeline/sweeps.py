"""Runs a command's function at each point that its overrides describe."""

from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from rackcast.models.errors import InputError
from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.config.catalogue import open_catalogue
from rackcast.pipeline.config.grid import split_sweeps
from rackcast.pipeline.config.overrides import parse_overrides
from rackcast.pipeline.config.scenarios import build_scenario, check_each_value
from rackcast.pipeline.output import progress

Result = dict[str, Any]
_EXPERIMENT_KEYS = ("experiment", "inputs", "params")


def add_overrides(parser: ArgumentParser) -> None:
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="such as hardware=h200_sxm or plan.tp=8; commas and range() sweep (see `rackcast list`)",
    )


def each_point(
    answer: Callable[[Scenario], Result],
    overrides: Iterable[str | Mapping[str, Any]],
    config_dir: Path | str | None = None,
    single: str | None = None,
) -> Result | list[Result]:
    """One result, or for a sweep a list with each one's `point`. `single` names an option that can't sweep.

    A point of a sweep whose plan is impossible gets its reason in `error`, unless all of them are.
    """
    catalogue, settings = open_catalogue(config_dir), parse_overrides(overrides)
    fixed, grid = split_sweeps({key: catalogue.expanded(key, value) for key, value in settings.items()})
    for key in (*fixed, *grid.axes):
        if key.partition(".")[0] in _EXPERIMENT_KEYS:
            raise InputError(f"{key} applies only to experiments. Remove it, or use `rackcast run`.")
    if not grid.axes:
        return answer(build_scenario(fixed, catalogue))
    if single:
        raise InputError(f"{single} needs one point, but {', '.join(grid.axes)} is swept. Give one value.")
    check_each_value(fixed, grid, catalogue)
    rows = []
    for point in progress(grid.points(), "Sweeping", grid.size):
        try:
            rows.append({"point": point, **answer(build_scenario(fixed | point, catalogue))})
        except InputError as error:
            rows.append({"point": point, "error": str(error)})
    if all("error" in row for row in rows):
        raise InputError(f"No point of the sweep can run. At the first: {rows[0]['error']}")
    return rows
