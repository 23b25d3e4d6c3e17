"""Composes, with Hydra, a choice that builds on others or refers to its own values."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rackcast.models.errors import InputError


def compose_choice(folder: Path, group: str, name: str, own_files: Mapping[str, Any]) -> dict[str, Any]:
    """One choice's values. `own_files` holds the content of the user's YAML in that group, by name."""
    try:
        with _private_hydra() as store, initialize_config_dir(str(folder), version_base="1.3"):
            for own_name, content in own_files.items():
                store.store(name=f"{own_name}.yaml", node=_self_last(content), group=group)
            config = compose(f"{group}/{name}.yaml")
        values: Any = OmegaConf.to_container(config[group], resolve=True)
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise InputError(f"{group}={name} can't be composed: {str(error).strip().splitlines()[0]}") from error
    return dict(values)


def _self_last(content: dict[str, Any]) -> dict[str, Any]:
    """Hydra's own order when `_self_` is left out, without its warning."""
    bases = content.get("defaults", [])
    return content if "_self_" in bases else {**content, "defaults": [*bases, "_self_"]}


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
