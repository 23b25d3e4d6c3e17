"""Reads one YAML file of config, as people save them."""

import re
from pathlib import Path
from typing import Any

import yaml

from rackcast.models.errors import InputError
from rackcast.traces.files import read_text

MAX_YAML_VALUES = 2_000_000  # with aliases expanded; twice the largest sweep
MAX_YAML_DEPTH = 32

_FLOAT = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$")
# YAML 1.1 reads 0100 as 64, 1:30 as 90 and 2024-10-01 as a date.
_DECIMAL_INTEGER = re.compile(r"[-+]?\d[\d_]*$")


class _Loader(yaml.SafeLoader):
    """Reads 1e9 as a number, and refuses a repeated key instead of keeping the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _integer(_: yaml.SafeLoader, node: Any) -> int | str:
    text: str = node.value
    return int(text.replace("_", "")) if _DECIMAL_INTEGER.match(text) else text


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _FLOAT, list("-+0123456789."))
_Loader.add_constructor("tag:yaml.org,2002:int", _integer)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_yaml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        content = yaml.load(text, _Loader)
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
