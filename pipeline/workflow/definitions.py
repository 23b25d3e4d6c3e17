"""What an experiment's config refers to: the choices that a saved run must hold, and the files it reads."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from rackcast.models.errors import InputError, letters_of
from rackcast.pipeline.config.catalogue import MODEL_FILES, Catalogue
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.config.groups import SCENARIO_GROUPS, Definitions
from rackcast.pipeline.config.overrides import absolute_path, is_path_key
from rackcast.pipeline.config.scenarios import chosen_groups

# The rows of a user's tables may name any choice of these groups.
_NAMED_IN_TABLES = ("hardware", "model", "software")
# A parameter may hold whole overrides, as in "hardware=mine".
_BETWEEN_NAMES = re.compile(r"[=,\s'\"]+")


def definitions_of(experiment: Experiment, args: object = None) -> Definitions:
    """The values of the default choices, and of those named by the experiment, `args` or another choice."""
    catalogue = experiment.catalogue
    if catalogue is None:
        return {}
    named = set(_names([experiment.settings(), args]))
    defaults = chosen_groups({**experiment.choices, **next(experiment.grid.points())}, catalogue)
    found: Definitions = {}
    for group in sorted(SCENARIO_GROUPS, key=lambda group: group != "workload"):  # tenants name models
        # A parameter may name the calibration that the run writes, which is no input of it.
        wanted = set(experiment.axis(group, None)) if group == "calibration" else named
        letters = {letters_of(str(name)) for name in wanted}
        names = {defaults[group]} | {name for name in catalogue.names(group) if letters_of(name) in letters}
        found[group] = {name: catalogue.definition(group, name) for name in sorted(names)}
        if experiment.inputs_dir and group in _NAMED_IN_TABLES:
            for name in sorted(catalogue.own_names(group)):
                with suppress(InputError):  # a row that names it will report that
                    found[group][name] = catalogue.definition(group, name)
        named |= set(_names(found[group])) if group == "workload" else set()
    return {group: found[group] for group in SCENARIO_GROUPS} | _model_files(experiment, found, catalogue)


def files_named_in(config: object, key: str = "") -> Iterator[Path]:
    """The files that keys such as `workload.trace` name, wherever they stand."""
    if isinstance(config, Mapping):
        for name, value in config.items():
            yield from files_named_in(value, name)
    elif isinstance(config, list):
        for value in config:
            yield from files_named_in(value, key)
    elif isinstance(config, str) and is_path_key(key) and not key.startswith("inputs."):
        yield Path(absolute_path(config))


def _model_files(experiment: Experiment, found: Definitions, catalogue: Catalogue) -> Definitions:
    """A file that can't be read is left for the point or the row that needs it to report."""
    models = {}
    for path in (*experiment.axis(MODEL_FILES, None), *(one.get("path") for one in found["model"].values())):
        if isinstance(path, str):
            with suppress(InputError):
                models[path] = catalogue.model_at(path)
    return {MODEL_FILES: models} if models else {}


def _names(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from (value, *_BETWEEN_NAMES.split(value))
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _names(item)
