"""Loads experiments, applies overrides to them, and checks the result before any work starts."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rackcast.models.errors import InputError
from rackcast.pipeline.config.catalogue import Catalogue, open_catalogue
from rackcast.pipeline.config.experiment import INPUT_KEYS, Experiment, is_scenario_key
from rackcast.pipeline.config.experiment_file import ExperimentFile
from rackcast.pipeline.config.grid import Grid
from rackcast.pipeline.config.groups import DEFAULTS, PACKAGED_CONF, SCENARIO_GROUPS
from rackcast.pipeline.config.overrides import Sweep, flatten, is_path_key, parse_overrides
from rackcast.pipeline.config.scenarios import check_each_value
from rackcast.pipeline.config.validation import validated
from rackcast.pipeline.config.yaml_files import bases_of, read_yaml
from rackcast.pipeline.studies import load_study
from rackcast.traces.files import read_text

Files = dict[str, ExperimentFile]


def load_experiment(*overrides: str | Mapping[str, Any], config_dir: Path | str | None = None) -> Experiment:
    """The one experiment that `experiment=NAME` and the other overrides describe."""
    settings = parse_overrides(overrides)
    catalogue = open_catalogue(config_dir)
    files = read_experiments(settings.pop("experiment", DEFAULTS["experiment"]), catalogue)
    (experiment,), _ = resolve(files, settings, catalogue)
    return experiment


def read_experiments(choice: object, catalogue: Catalogue, parents: tuple[str, ...] = ()) -> Files:
    """The experiment itself, or those that it includes."""
    if isinstance(choice, Sweep):
        raise InputError("experiment takes one name. To run several, list them under `include` in a YAML.")
    name = catalogue.canonical_name("experiment", choice)
    files = catalogue.files("experiment")
    path = files[name]
    if name in parents:
        raise InputError(f"{path} includes or builds on itself, through {', '.join(parents)}. Remove that.")
    written = _composed(name, catalogue) if _is_global(path) else read_yaml(path)
    content = {key: value for key, value in written.items() if value is not None}
    bases = bases_of(content, path, files)
    file = parse_experiment(content, path, catalogue)
    is_own = not path.is_relative_to(PACKAGED_CONF)
    if is_own and not bases and not file.include and file.study in files.keys() - {name}:
        bases = [file.study]  # a user's experiment on a packaged study starts from that study's own
    found: Files = {}
    for other in (*file.include, *bases):
        found |= read_experiments(other, catalogue, (*parents, name))
    if not found:
        return {name: file}
    try:
        found, _ = _overridden(found, file.as_overrides())
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if file.include or len(found) > 1:
        return found
    (base,) = found.values()
    return {
        name: base.changed(title=file.title or base.title, description=file.description or base.description)
    }


def _is_global(path: Path) -> bool:
    return bool(re.search(r"(?m)^#\s*@package\s+_global_\s*$", read_text(path)))


def _composed(name: str, catalogue: Catalogue) -> dict[str, Any]:
    """One of Hydra's own experiments, with its groups and keys under `choices`."""
    from rackcast.pipeline.config.composition import compose_experiment

    files = catalogue.files("experiment")
    contents, plain_bases, pending = dict[str, Any](), [], [name]
    while pending:
        if (other := pending.pop()) in contents:
            raise InputError(f"{files[name]} builds on itself, through {other}. Remove that.")
        listed = (content := read_yaml(files[other])).get("defaults") or []
        bases = [base for base in listed if isinstance(base, str) and base in files]
        pending += [base for base in bases if _is_global(files[base])]
        plain_bases += [base for base in bases if base not in pending]
        contents[other] = content | {"defaults": [entry for entry in listed if entry not in plain_bases]}
    try:
        chosen, values = compose_experiment(
            name, contents, {group: catalogue.names(group) for group in SCENARIO_GROUPS}
        )
    except InputError as error:
        raise InputError(f"{files[name]}: {error}") from None
    own = {key: values.pop(key) for key in list(values) if key in ExperimentFile.model_fields}
    swept = dict(flatten(own.get("axes") or {}))
    choices = chosen | dict(flatten(values)) | dict(flatten(own.get("choices") or {}))
    return own | {
        "defaults": plain_bases,
        "choices": {key: one for key, one in choices.items() if key not in swept},
    }


def parse_experiment(content: Mapping[str, Any], path: Path, catalogue: Catalogue) -> ExperimentFile:
    try:
        if loose := [key for key in content if is_scenario_key(key)]:
            raise InputError(
                f"{loose[0]} belongs under `choices:`, or under `axes:` to sweep it. "
                "Or start the file with `# @package _global_`."
            )
        return validated(ExperimentFile, content).normalised(catalogue)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def resolve(
    files: Files, settings: Mapping[str, Any], catalogue: Catalogue
) -> tuple[list[Experiment], list[str]]:
    """The experiments to run, and a note for each override that only some of them take."""
    named = {
        key: _canonical(key, catalogue.expanded(key, value), catalogue) for key, value in settings.items()
    }
    files, notes = _overridden(files, named)
    return [_checked(name, file, catalogue) for name, file in files.items()], notes


def _overridden(files: Files, settings: Mapping[str, Any]) -> tuple[Files, list[str]]:
    taken: dict[str, dict[str, Any]] = {name: {} for name in files}
    notes = []
    for key, value in settings.items():
        refusals = {name: file.refusal(key, value, load_study(file.study)) for name, file in files.items()}
        refused = {name: reason for name, reason in refusals.items() if reason}
        if len(refused) == len(files):
            name, reason = next(iter(refused.items()))
            shown = ",".join(map(str, value.values[:8])) if isinstance(value, Sweep) else value
            raise InputError(f"{key}={shown} in experiment={name}: {reason}")
        if refused:
            notes.append(f"{key} does not apply to {', '.join(refused)}.")
        for name in files.keys() - refused.keys():
            taken[name][key] = value
    return {name: file.overridden(taken[name]) for name, file in files.items()}, notes


def _canonical(key: str, value: Any, catalogue: Catalogue) -> Any:
    if key not in SCENARIO_GROUPS or not isinstance(value, str | Sweep):
        return value
    if isinstance(value, Sweep):
        return Sweep(tuple(catalogue.canonical_name(key, item) for item in value.values))
    return catalogue.canonical_name(key, value)


def _checked(name: str, file: ExperimentFile, catalogue: Catalogue) -> Experiment:
    study = load_study(file.study)
    choices = {key: _canonical(key, value, catalogue) for key, value in file.choices.items()}
    axes = {key: [_canonical(key, value, catalogue) for value in values] for key, values in file.axes.items()}
    grid = Grid(axes, file.paired)
    grid.check()
    for key, value in choices.items():
        is_needed = is_path_key(key) and value and str(value) not in catalogue.pinned_model_files
        if is_needed and not Path(str(value)).exists():
            raise InputError(f"{key}={value} does not exist. Check the path.")
        if key in INPUT_KEYS and value and not Path(str(value)).is_dir():
            raise InputError(f"{key}={value} is a file. Give the folder that holds it.")
    fixed = {key: value for key, value in choices.items() if is_scenario_key(key)}
    check_each_value(fixed, grid.only([key for key in axes if is_scenario_key(key)]), catalogue)
    params = validated(study.params, file.params, "params.") if study.params else None
    return Experiment(name, file.study, file.title, file.description, choices, grid, params, catalogue)
