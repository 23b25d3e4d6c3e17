"""A user's YAML file, read by OmegaConf's loader but in any encoding, and with the line of any fault."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from rackcast.models.errors import InputError, suggest
from rackcast.traces.files import read_text

MAX_YAML_VALUES = 2_000_000  # with aliases expanded; twice the largest sweep
MAX_YAML_DEPTH = 32


@cache
def _loader() -> Any:
    from omegaconf._utils import get_yaml_loader  # late, as a job that composes nothing starts without it

    loader = get_yaml_loader()
    loader.add_constructor("tag:yaml.org,2002:int", _decimal_integer)
    return loader


def _decimal_integer(_: yaml.SafeLoader, node: Any) -> int | str:
    """YAML 1.1 would read 0100 as 64, and 1:30 as 90."""
    text: str = node.value
    return int(text.replace("_", "")) if re.fullmatch(r"[-+]?\d[\d_]*", text) else text


def read_yaml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        content = yaml.load(text, _loader())
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            f"{path}{line}: {error.problem}. Correct the YAML, indenting with spaces."
        ) from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not YAML text. Save it as UTF-8, with `key: value` lines.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings. Write one `key: value` a line, with a space after `:`.")
    _check_size(content, path)
    return content


def bases_of(content: Mapping[str, Any], path: Path, names: Collection[str]) -> list[str]:
    """The choices that a file builds on, which must be among the `names` of its own group."""
    listed = content.get("defaults", [])
    if not isinstance(listed, list):
        raise InputError(f"{path}: defaults should be a list, as in `defaults: [{listed}, _self_]`.")
    bases = [str(base) for base in listed if base != "_self_"]
    for base in bases:
        if base not in names:
            raise InputError(
                f"{path}: defaults names {base}, which is not in its group. {suggest(base, names)}"
            )
    return bases


def _check_size(content: object, path: Path) -> None:
    pending, count = [(content, 0)], 0
    while pending:
        value, depth = pending.pop()
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            raise InputError(f"{path}: keys should be names, but these are {list(value)}. Quote them.")
        children = list(value.values()) if isinstance(value, dict) else value
        if isinstance(children, list):
            count += len(children)
            pending += [(child, depth + 1) for child in children if isinstance(child, dict | list)]
        if depth > MAX_YAML_DEPTH or count > MAX_YAML_VALUES:
            raise InputError(
                f"{path} passes the limit of {MAX_YAML_DEPTH} levels or {MAX_YAML_VALUES:,} values. "
                "Use range() for a long axis."
            )
