"""The config groups, their default choices, and the files that hold their choices."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from rackcast.pipeline.config.validation import SettingError

PACKAGED_CONF = Path(__file__).resolve().parents[2] / "conf"
_ROOT = yaml.safe_load((PACKAGED_CONF / "config.yaml").read_bytes())
_ROOT_DEFAULTS = {group: name for one in _ROOT["defaults"] if one != "_self_" for group, name in one.items()}
ROOT_GROUPS = tuple(_ROOT_DEFAULTS)  # those in the root config's defaults list
DEFAULTS: dict[str, str] = _ROOT_DEFAULTS | {group: _ROOT[group] for group in ("calibration", "experiment")}
DEFAULT_SERVING_SOFTWARE: str = _ROOT["serving_software"]
DEFAULT_SOFTWARE_BY_MODE: dict[str, str] = _ROOT["training_software"]
GROUPS = tuple(DEFAULTS)
SCENARIO_GROUPS = tuple(group for group in GROUPS if group != "experiment")

Definitions = dict[str, dict[str, dict[str, Any]]]  # values by group and choice


def files_in(folder: Path, group: str) -> dict[str, Path]:
    """The YAML file of each choice, or the folder of each calibration."""
    paths = sorted(path for path in (folder / group).glob("*") if not path.name.startswith("."))
    if group == "calibration":
        return {path.name: path for path in paths if path.is_dir()}
    files: dict[str, Path] = {}
    for path in paths:
        if path.suffix.lower() in (".yaml", ".yml") and files.setdefault(path.stem, path) != path:
            raise SettingError(f"{files[path.stem]} and {path} both define {group}={path.stem}. Remove one.")
    return files


@cache
def packaged_files(group: str) -> dict[str, Path]:
    return files_in(PACKAGED_CONF, group)


def choice_files(group: str, own_folder: Path | None) -> dict[str, Path]:
    """The packaged choices and the user's. Hydra would silently let a packaged name win."""
    packaged = packaged_files(group)
    own = files_in(own_folder, group) if own_folder else {}
    for name in own.keys() & packaged.keys():
        if _content(own[name]) != _content(packaged[name]):
            raise SettingError(
                f"{own[name]} has the name of a packaged choice, {group}={name}. Rename it. "
                f"To build on the packaged one, start it with `defaults: [{name}, _self_]`."
            )
    return dict(sorted((own | packaged).items()))


def _content(path: Path) -> object:
    return (
        {part.name: part.read_bytes() for part in path.glob("*.json")} if path.is_dir() else path.read_bytes()
    )
