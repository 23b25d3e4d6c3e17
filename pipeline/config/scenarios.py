"""Builds a validated Scenario from choices and settings."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from rackcast.models.errors import InputError
from rackcast.models.specs.calibration import Calibration
from rackcast.models.specs.gpu import Gpu
from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.config.catalogue import MODEL_FILES, Catalogue, open_catalogue, packaged_catalogue
from rackcast.pipeline.config.grid import Grid
from rackcast.pipeline.config.groups import (
    DEFAULT_SERVING_SOFTWARE,
    DEFAULT_SOFTWARE_BY_MODE,
    DEFAULTS,
    SCENARIO_GROUPS,
)
from rackcast.pipeline.config.overrides import Sweep, flatten, is_path_key, parse_overrides
from rackcast.pipeline.config.validation import SettingError, validated, with_value

HF_CONFIG = "hf_config"  # the choice of model that is read from `model.path`


def load_scenario(*overrides: str | Mapping[str, Any], config_dir: Path | str | None = None) -> Scenario:
    """The scenario that the command line would give for these overrides, which may not sweep."""
    return build_scenario(parse_overrides(overrides), open_catalogue(config_dir))


def build_scenario(
    settings: Mapping[str, Any], catalogue: Catalogue, calibration: Calibration | None = None
) -> Scenario:
    """As in Hydra, groups are chosen first, whatever the order, and then single keys are set.

    `calibration` stands in for a saved one, while it is being fitted.
    """
    for key, value in settings.items():
        if key.partition(".")[0] == "datasheet":
            raise SettingError(f"{key}: unknown key. A GPU's figures are under hardware.")
        if isinstance(value, Sweep):
            raise InputError(f"{key} is a sweep, but only one value can be used here.")
    choices = chosen_groups(settings, catalogue)
    definitions = catalogue.composed(choices)
    tree: dict[str, Any] = dict(definitions)
    keys = {key: value for key, value in settings.items() if key not in SCENARIO_GROUPS}
    if "path" in tree["model"] or MODEL_FILES in keys:
        tree["model"] = _model_from_file(
            tree["model"], keys.pop(MODEL_FILES, None), settings.get("model"), catalogue
        )
    for key, value in keys.items():
        tree = _without(tree, key) if key.startswith("~") else with_value(tree, key.split("."), value, key)
    tree = _interpolated(tree) | ({"calibration": calibration} if calibration else {})
    unchanged = [choice for choice in choices.items() if tree.get(choice[0]) is definitions[choice[0]]]
    known = {group: catalogue.specs[group, name] for group, name in unchanged & catalogue.specs.keys()}
    try:
        scenario = validated(Scenario, tree | known)
    except InputError as error:
        raise type(error)(f"{error}{_own_file_note(str(error), choices, keys, catalogue)}") from None
    catalogue.specs |= {(group, name): getattr(scenario, group) for group, name in unchanged}
    return scenario.model_copy(update={"datasheet": _datasheet(choices["hardware"], scenario.hardware)})


def _without(tree: dict[str, Any], override: str) -> dict[str, Any]:
    """`~group.key` leaves the key to its own default."""
    group, _, key = override[1:].partition(".")
    if not isinstance(values := tree.get(group), dict) or key not in values:
        raise SettingError(f"{override}: that key is not set, so it can't be removed.")
    return tree | {group: {name: value for name, value in values.items() if name != key}}


def _interpolated(tree: dict[str, Any]) -> dict[str, Any]:
    """Paths are taken literally, and a calibration is only numbers."""
    text = {key: value for key, value in tree.items() if key != "calibration"}
    if "${" not in str(text):
        return tree
    from rackcast.pipeline.config.composition import resolved

    paths = {key: value for key, value in flatten(text) if is_path_key(key) and isinstance(value, str)}
    for key in paths:
        text = with_value(text, key.split("."), None, key)
    specs = {
        group: getattr(field.annotation, "model_fields", {}) for group, field in Scenario.model_fields.items()
    }
    defaults = {
        group: {
            name: field.default
            for name, field in fields.items()
            if isinstance(field.default, int | float | str)
        }
        for group, fields in specs.items()
        if fields
    }
    tree = tree | resolved(text, defaults)
    for key, path in paths.items():
        tree = with_value(tree, key.split("."), path, key)
    return tree


@cache
def _packaged_gpu_names() -> list[str]:
    return sorted(packaged_catalogue().names("hardware"))


@cache
def _packaged_gpu(name: str) -> Gpu:
    return validated(Gpu, packaged_catalogue().definition("hardware", name))


def _datasheet(choice: str, gpu: Gpu) -> Gpu | None:
    """The packaged GPU of this name, or else the nearest one that has the same chip."""
    if choice in _packaged_gpu_names():
        return _packaged_gpu(choice)
    related = filter(gpu.has_chip_of, map(_packaged_gpu, _packaged_gpu_names()))
    return min(related, key=lambda other: len(gpu.changes_from(other)), default=None)


def check_each_value(fixed: Mapping[str, Any], grid: Grid, catalogue: Catalogue) -> None:
    """Refuse a misspelt or out-of-range value before any work, trying each beside the first of the others."""
    first = {**fixed, **next(grid.points())}
    changes = (change for keys in grid.dimensions() for change in grid.only(keys).points())
    for change in changes if grid.axes else [{}]:
        try:
            build_scenario(first | change, catalogue)
        except InputError as error:
            # Values that don't go together may each go with others.
            if isinstance(error, SettingError) or grid.size == 1:
                raise


def chosen_groups(settings: Mapping[str, Any], catalogue: Catalogue) -> dict[str, str]:
    """The choice from each group. A workload brings its usual engine or framework, unless one is named."""
    choices = {
        group: catalogue.canonical_name(group, settings.get(group, DEFAULTS[group]))
        for group in SCENARIO_GROUPS
    }
    if "software" not in settings:
        workload = catalogue.composed(choices)["workload"]  # with the rest, so most need one composition
        by_mode = DEFAULT_SOFTWARE_BY_MODE.get(str(workload.get("training_mode")), choices["software"])
        choices["software"] = DEFAULT_SERVING_SOFTWARE if workload.get("kind") == "serving" else by_mode
    return choices


def _model_from_file(
    definition: Mapping[str, Any], path: str | None, choice: str | None, catalogue: Catalogue
) -> dict[str, Any]:
    if "path" not in definition:
        chosen = f"model={choice}" if choice else "the default model"
        raise SettingError(f"model.path is not read by {chosen}. Add model={HF_CONFIG}.")
    if not (path := path or definition["path"]):
        raise SettingError(f"model={HF_CONFIG} needs model.path=FILE, a Hugging Face config.json.")
    changes = {key: value for key, value in definition.items() if key != "path" and value != HF_CONFIG}
    return catalogue.model_at(str(path)) | changes


def _own_file_note(
    message: str, choices: Mapping[str, str], keys: Mapping[str, Any], catalogue: Catalogue
) -> str:
    """Where the value at fault came from, if that is a file of the user's."""
    key = message.split()[0].partition("=")[0].rstrip(":")
    group = key.partition(".")[0]
    if key in keys or group not in choices or catalogue.own_folder is None:
        return ""
    path = catalogue.files(group).get(choices[group])
    return (
        f"\nThe {group} is defined in {path}." if path and path.is_relative_to(catalogue.own_folder) else ""
    )
