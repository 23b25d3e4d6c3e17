"""One run: its experiments, its results folder, and the resolved config that repeats it."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rackcast.models.errors import InputError, suggest
from rackcast.models.specs.base import Spec
from rackcast.models.specs.format_version import FORMAT_VERSION, FormatVersion
from rackcast.pipeline.config.catalogue import Catalogue, open_catalogue
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.config.experiments import Files, parse_experiment, read_experiments, resolve
from rackcast.pipeline.config.groups import DEFAULTS, Definitions
from rackcast.pipeline.config.overrides import absolute_path, parse_overrides, split_overrides
from rackcast.pipeline.config.validation import validated
from rackcast.pipeline.config.yaml_files import read_yaml
from rackcast.pipeline.workflow.definitions import definitions_of
from rackcast.pipeline.workflow.layout import RESERVED_NAMES, RESULTS, digest, slug

SNAKEMAKE_KEYS = ("experiment", "overrides", "name", "config_dir", "from")


class SavedConfig(Spec):
    """A results folder's config.yaml."""

    format_version: FormatVersion
    experiment: str
    overrides: list[str]  # only a record: `experiments` already holds their effect
    config_dir: str | None  # unless it is ./conf
    experiments: dict[str, dict[str, Any]]
    definitions: Definitions


@dataclass(frozen=True)
class Run:
    name: str  # of the experiment that was asked for
    folder: Path
    experiments: Sequence[Experiment]
    overrides: Sequence[str] = ()
    notes: Sequence[str] = ()
    repeats: Path | None = None  # the saved config that it was read from

    def to_config(self) -> dict[str, Any]:
        definitions: Definitions = {}
        for experiment in self.experiments:
            for group, choices in definitions_of(experiment).items():
                definitions.setdefault(group, {}).update(choices)
        config_dir = self.experiments[0].config_dir
        return SavedConfig(
            format_version=FORMAT_VERSION,
            experiment=self.name,
            overrides=list(self.overrides),
            config_dir=None if config_dir in (None, Path("conf").absolute()) else str(config_dir),
            experiments={experiment.name: experiment.to_config() for experiment in self.experiments},
            definitions=definitions,
        ).model_dump(mode="json")


def requested_run(config: Mapping[str, Any], is_module: bool = False) -> Run:
    """The run that Snakemake's `--config` or `--configfile` asks for. A module shares it with its user."""
    for key in () if is_module else config.keys() - set(SNAKEMAKE_KEYS):
        raise InputError(
            f'--config {key} is not read. Pass config keys as overrides="{key}={config[key]}". '
            f"For --config itself: {suggest(key, SNAKEMAKE_KEYS)}"
        )
    overrides = _listed(config.get("overrides"))
    settings = parse_overrides(overrides)
    choice = settings.pop("experiment", config.get("experiment"))
    overrides = [text for text in overrides if text.partition("=")[0].lstrip("+") != "experiment"]
    repeats = Path(absolute_path(config["from"])) if config.get("from") else None
    if repeats:
        repeats = repeats / "config.yaml" if repeats.is_dir() else repeats
        if choice:
            raise InputError(f"experiment={choice} can't go with --from, which names its own. Remove one.")
        saved, files, catalogue = _read_saved(repeats, config.get("config_dir"))
        name, label, overrides = saved.experiment, ["repeat", *overrides], [*saved.overrides, *overrides]
        identity: object = [saved.model_dump(), settings]
    else:
        catalogue = open_catalogue(config.get("config_dir"))
        files = read_experiments(choice or DEFAULTS["experiment"], catalogue)
        name, label = (
            catalogue.canonical_name("experiment", choice or DEFAULTS["experiment"]),
            sorted(overrides),
        )
        identity = [settings, str(catalogue.own_folder) if config.get("config_dir") else None]
    experiments, notes = resolve(files, settings, catalogue)
    folder = _folder_name(config.get("name"), name, label, identity)
    return Run(name, RESULTS / folder, experiments, overrides, notes, repeats)


def _listed(overrides: object) -> list[str]:
    if isinstance(overrides, list):
        return [str(override) for override in overrides]
    if isinstance(overrides, Mapping) or any(
        arg.startswith("overrides=") and " #" in arg for arg in sys.argv
    ):
        raise InputError(
            "Snakemake reads overrides= as YAML, and has changed it at ` #` or `: `. Pass the overrides "
            "to `rackcast run`, or as a list of KEY=VALUE strings in a --configfile."
        )
    return split_overrides(str(overrides or ""))


def _read_saved(path: Path, config_dir: str | None) -> tuple[SavedConfig, Files, Catalogue]:
    content = read_yaml(path)
    try:
        saved = validated(SavedConfig, content)
    except InputError as error:
        first_problem = str(error).splitlines()[0]
        raise InputError(f"{path} is not the config.yaml of a results folder. {first_problem}") from None
    if not saved.experiments:
        raise InputError(f"{path} holds no experiments. Use the config.yaml of a finished run.")
    own_folder = config_dir or (saved.config_dir if Path(saved.config_dir or "").is_dir() else None)
    catalogue = Catalogue(open_catalogue(own_folder).own_folder, saved.definitions)
    files = {name: parse_experiment(values, path, catalogue) for name, values in saved.experiments.items()}
    return saved, files, catalogue


def _folder_name(given: object, experiment: str, label: Sequence[str], identity: object) -> str:
    """The experiment's name, followed for a changed run by a readable label and a digest of the changes."""
    if given is None:
        words = "-".join(re.sub(r"=.*/", "=", text.rstrip("/")).replace("=", "_") for text in label)
        readable = re.sub(r"[^A-Za-z0-9_.-]+", "_", words)[:48].strip("-_.")
        given = f"{slug(experiment)}-{readable}-{digest(identity)[:6]}" if label else slug(experiment)
    name = str(given)
    if not re.fullmatch(r"\w[\w.=+,-]{0,199}", name) or name in RESERVED_NAMES:
        raise InputError(
            f"{name!r} can't name a results folder. Give a --name of letters, digits, dots and dashes, "
            f"other than {', '.join(RESERVED_NAMES)}."
        )
    return name
