"""Each choice's values by its name: those that a saved run pins, or else as Hydra composes them, once."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from rackcast.models.errors import InputError, respelt, suggest
from rackcast.models.specs.base import Spec
from rackcast.pipeline.config.groups import (
    DEFAULTS,
    GROUPS,
    PACKAGED_CONF,
    ROOT_GROUPS,
    SCENARIO_GROUPS,
    Definitions,
    choice_files,
    packaged_files,
)
from rackcast.pipeline.config.migration import migrated
from rackcast.pipeline.config.overrides import Glob, Sweep, absolute_path, matches
from rackcast.pipeline.config.validation import SettingError
from rackcast.traces.files import read_json
from rackcast.traces.gpu_names import gpu_choice
from rackcast.traces.outputs import note_input

# Beside the groups in Definitions: the models read from files, by path, and the packaged GPUs of a job.
MODEL_FILES, DATASHEETS = "model.path", "datasheet"
# A composition costs as much as five files, so after this many choices of a group the rest come together.
_COMPOSED_SINGLY = 4
_packaged: Definitions = {group: {} for group in SCENARIO_GROUPS}  # the same for every user's folder


class Catalogue:
    def __init__(self, own_folder: Path | None = None, pinned: Definitions | None = None) -> None:
        self.own_folder, pinned = own_folder, pinned or {}
        self._known = {
            group: {name: migrated(group, values) for name, values in pinned.get(group, {}).items()}
            for group in SCENARIO_GROUPS
        }
        # By group and name, the choices that have been validated with no key changed.
        self.specs: dict[tuple[str, str], Spec] = {}
        self.pinned_model_files = pinned.get(MODEL_FILES, {})
        _packaged["hardware"] |= pinned.get(DATASHEETS, {})

    def files(self, group: str) -> dict[str, Path]:
        return choice_files(group, self.own_folder)

    def names(self, group: str) -> set[str]:
        return {*self.files(group), *self._known.get(group, ())}

    def own_names(self, group: str) -> set[str]:
        return self.names(group) - packaged_files(group).keys()

    def canonical_name(self, group: str, choice: object) -> str:
        name = str(choice)
        if name in self._known.get(group, ()):
            return name
        names = self.names(group)
        if (spelt := respelt(name, names)) in names:
            return spelt
        if group == "hardware" and gpu_choice(name) in names:
            return gpu_choice(name)
        raise SettingError(f"{group}={name}: there is no such choice. {self._advice(group, name)}")

    def _advice(self, group: str, name: str) -> str:
        folder = self.own_folder
        nearby = sorted((*folder.glob("*.y*ml"), *folder.glob("*/*.y*ml"))) if folder else []
        if folder and (stray := next((path for path in nearby if path.stem == name), None)):
            return f"If it is {stray}, that belongs in {folder / group}."
        return suggest(name, self.names(group))

    def expanded(self, key: str, value: Any) -> Any:
        """The value, or for a `glob()` the sweep over the choices that match it."""
        if not isinstance(value, Glob):
            return value
        written = f"{key}={value.values[0]}"
        if key not in SCENARIO_GROUPS:
            raise InputError(
                f"{written}: glob() sweeps the choices of a group: {', '.join(SCENARIO_GROUPS)}."
            )
        names = sorted(self.names(key))
        kept = tuple(n for n in names if matches(n, value.include) and not matches(n, value.exclude))
        if not kept:
            raise InputError(f"{written} matches no choice. The choices are {', '.join(names)}.")
        return Sweep(kept)

    def composed(self, choices: Mapping[str, object]) -> dict[str, dict[str, Any]]:
        """The values of one choice from each of these groups. Callers share them, so must not change them."""
        names = {group: self.canonical_name(group, choice) for group, choice in choices.items()}
        if missing := {group: name for group, name in names.items() if name not in self._known[group]}:
            self._compose(missing)
        return {group: self._known[group][name] for group, name in names.items()}

    def definition(self, group: str, choice: object) -> dict[str, Any]:
        return self.composed({group: choice})[group]

    def _compose(self, choices: Mapping[str, str]) -> None:
        new = {group: name for group, name in choices.items() if name not in _packaged[group]}
        found: Definitions = {}
        if wanted := {
            group: _with_others(group, name) for group, name in new.items() if group in ROOT_GROUPS
        }:
            from rackcast.pipeline.config.composition import compose_choices

            found = compose_choices(wanted, self.own_folder)
        if name := new.get("calibration"):
            found["calibration"] = {name: self._read_calibration(name)}
        for group, values in found.items():
            _packaged[group] |= {name: values[name] for name in values.keys() & packaged_files(group).keys()}
        for group, name in choices.items():
            self._known[group][name] = migrated(group, _packaged[group].get(name) or found[group][name])

    def model_at(self, path: str) -> dict[str, Any]:
        """The model that a Hugging Face config describes."""
        if path in self.pinned_model_files:
            return self.pinned_model_files[path]
        file = Path(path) / "config.json" if Path(path).is_dir() else Path(path)
        note_input(file)  # it may come from the cache
        return _read_model(file, file.stat().st_mtime_ns if file.exists() else None)

    def _read_calibration(self, name: str) -> dict[str, Any]:
        """A user's calibration falls back to the default for the parts that it lacks."""
        folders = self.files("calibration")
        layers = (folders[DEFAULTS["calibration"]], folders[name])
        parts = {path.stem: path for folder in layers for path in folder.glob("[!.]*.json")}
        return {"name": name, **{part: read_json(path) for part, path in sorted(parts.items())}}


def open_catalogue(config_dir: Path | str | None = None) -> Catalogue:
    """The packaged choices, with those of `config_dir` or else ./conf."""
    folder = Path(absolute_path(config_dir or "conf"))
    if config_dir and not folder.is_dir():
        raise InputError(
            f"--config-dir {config_dir} is not a folder. Name the one that holds hardware/ or model/."
        )
    note_input(PACKAGED_CONF)
    if not folder.is_dir() or folder.resolve() == PACKAGED_CONF:
        return packaged_catalogue()
    files = sorted(path for group in GROUPS for path in (folder / group).rglob("*") if path.is_file())
    for path in files:
        note_input(path)
    return _cached_catalogue(folder, (Path.cwd(), *((path, path.read_bytes()) for path in files)))


def packaged_catalogue() -> Catalogue:
    return _cached_catalogue(None, ())


def _with_others(group: str, name: str) -> list[str]:
    others = packaged_files(group).keys() - {name, *_packaged[group]}
    return [name, *sorted(others)] if len(_packaged[group]) >= _COMPOSED_SINGLY else [name]


@cache
def _cached_catalogue(folder: Path | None, _contents: object) -> Catalogue:
    return Catalogue(folder)


@cache
def _read_model(path: Path, _modified_ns: int | None) -> dict[str, Any]:
    from rackcast.traces.formats.hf_config import read_model

    return read_model(path).model_dump(mode="json")
