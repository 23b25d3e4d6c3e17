"""Composition with Hydra, and interpolation with OmegaConf."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from hydra import compose, initialize, initialize_config_dir
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rackcast.models.errors import InputError
from rackcast.pipeline.config.groups import (
    PACKAGED_CONF,
    ROOT_GROUPS,
    Definitions,
    choice_files,
    files_in,
    packaged_files,
)
from rackcast.pipeline.config.overrides import absolute_path, is_path_key
from rackcast.pipeline.config.validation import SettingError
from rackcast.pipeline.config.yaml_files import bases_of, read_yaml

# What only a Hydra application needs. Loading it would take a third of each composition.
_UNUSED = ("output", "launcher", "sweeper", "help", "hydra_help", "hydra_logging", "job_logging", "env")
_WITHOUT_UNUSED = [{f"override hydra/{group}": None} for group in _UNUSED]


class OwnFolder(FileConfigSource):
    """Gives Hydra a user's choices as they were saved: in any encoding, and as .yaml or .yml."""

    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider, path)
        self.path = unquote(self.path, errors="surrogateescape")

    @staticmethod
    def scheme() -> str:
        return "rackcast"

    def _file(self, config_path: str) -> Path | None:
        group, _, name = config_path.removesuffix(".yaml").partition("/")
        return files_in(Path(self.path), group).get(name) if group in ROOT_GROUPS else None

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path) is not None

    def load_config(self, config_path: str) -> ConfigResult:
        path = self._file(config_path)
        assert path
        content, group = read_yaml(path), path.parent.name
        if isinstance(content.get(group), dict):
            raise SettingError(f"{path} has its keys under `{group}:`. Remove that line and their indent.")
        bases = bases_of(content, path, choice_files(group, Path(self.path)))
        if bases:  # a name such as 405 is a number in YAML
            content["defaults"] = [str(entry) for entry in content["defaults"]]
        # As a Path it is never interpolated, and a saved run finds the same file from any folder.
        paths = {
            key: Path(absolute_path(value))
            for key, value in content.items()
            if is_path_key(key) and value and isinstance(value, str)
        }
        config = OmegaConf.create({"name": path.stem} | content | paths)
        return ConfigResult(self.provider, str(path), config, header={"package": None})


Plugins.instance().register(OwnFolder)


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{what}: its `defaults` leads back to itself. Remove that name.") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(f"{what}: {cause}") from error


def compose_choices(wanted: Mapping[str, Sequence[str]], own_folder: Path | None) -> Definitions:
    """Composes conf/config.yaml with these choices. A group's further ones land beside it, in one pass."""
    chosen = [(group, name) for group, names in wanted.items() for name in names]
    packages = [g if name == wanted[g][0] else f"further_{at}" for at, (g, name) in enumerate(chosen)]
    further = [
        {f"{g}@{to}": f"{name}.yaml"} for (g, name), to in zip(chosen, packages, strict=True) if to != g
    ]
    overrides = [{f"override {g}": f"{wanted[g][0]}.yaml" if g in wanted else None} for g in ROOT_GROUPS]
    request = {
        "defaults": ["config", *further, "_self_", *overrides, *_WITHOUT_UNUSED],
        "hydra": {"searchpath": [f"{OwnFolder.scheme()}://{quote(bytes(own_folder))}"] if own_folder else []},
    }
    own = [f"{group}={name}" for group, name in chosen if name not in packaged_files(group)]
    with (
        _explained(f"{', '.join(own) or 'The config'} can't be composed"),
        _private_hydra() as store,
        initialize_config_dir(str(PACKAGED_CONF), job_name="rackcast", version_base="1.3"),
    ):
        store.store(name="request", node=request)
        config: Any = OmegaConf.to_container(compose("request"))
    found: Definitions = {group: {} for group in wanted}
    for (group, name), package in zip(chosen, packages, strict=True):
        values = {key: str(one) if isinstance(one, Path) else one for key, one in config[package].items()}
        found[group][name] = {"name": name} | values
    return found


def compose_experiment(
    name: str, experiments: Mapping[str, Any], choices: Mapping[str, Iterable[str]]
) -> tuple[dict[str, str], dict[str, Any]]:
    """The groups that a `# @package _global_` experiment chooses, and the keys that it sets.

    It is composed over empty groups, so that what it sets can be told from what it leaves to them.
    """
    root = {
        "defaults": ["_self_", *({group: None} for group in choices), {"experiment": name}, *_WITHOUT_UNUSED]
    }
    with _explained("it can't be composed"), _private_hydra() as store, initialize(version_base="1.3"):
        store.store(name="root", node=root)
        for group, names in choices.items():
            for choice in names:
                store.store(name=f"{choice}.yaml", node={}, group=group)
        for other, content in experiments.items():
            store.store(name=f"{other}.yaml", node=content, group="experiment", package="_global_")
        config = compose("root", return_hydra_config=True)
        chosen = {
            group: str(one) for group, one in config.hydra.runtime.choices.items() if group in choices and one
        }
        values: Any = OmegaConf.to_container(config)
    return chosen, {key: value for key, value in values.items() if key != "hydra" and value != {}}


def resolved(tree: Mapping[str, Any], context: Mapping[str, Any]) -> dict[str, Any]:
    """The tree with each `${...}` replaced. Keys that it lacks are looked up in `context`."""
    with _explained("A ${...} can't be resolved"):
        whole: Any = OmegaConf.to_container(OmegaConf.merge(context, tree), resolve=True)
    return {
        key: {name: whole[key][name] for name in value} if isinstance(value, dict) else whole[key]
        for key, value in tree.items()
    }


@contextmanager
def _private_hydra() -> Iterator[ConfigStore]:
    """Hydra's state is global, and the caller may be a Hydra application itself."""
    hydra, store = GlobalHydra.instance(), ConfigStore.instance()
    application, stored = hydra.hydra, store.repo
    hydra.clear()
    store.repo = {
        "hydra": stored["hydra"],
        **{k: deepcopy(v) for k, v in stored.items() if k.startswith("_")},
    }
    try:
        yield store
    finally:
        GlobalHydra.instance().hydra, store.repo = application, stored
