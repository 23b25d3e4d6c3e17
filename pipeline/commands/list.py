"""List the choices in each config group.

Your own YAML files in ./conf or --config-dir are listed with the packaged ones.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rich.console import Console

from rackcast.models.errors import InputError, suggest
from rackcast.pipeline.config.catalogue import open_catalogue
from rackcast.pipeline.config.groups import DEFAULTS, GROUPS
from rackcast.pipeline.output import print_rows


def list_choices(group: str | None = None, config_dir: Path | str | None = None) -> dict[str, list[str]]:
    """The names of the choices in every config group, or in one."""
    if group is not None and group not in GROUPS:
        raise InputError(f"{group} is not a config group. {suggest(group, GROUPS)}")
    catalogue = open_catalogue(config_dir)
    return {name: list(catalogue.files(name)) for name in ([group] if group else GROUPS)}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("group", nargs="?", metavar="GROUP", help=", ".join(GROUPS))


def run(args: Namespace) -> dict[str, list[str]]:
    return list_choices(args.group, args.config_dir)


def show(result: dict[str, list[str]], console: Console) -> None:
    rows = [{"group": group, "default": DEFAULTS[group], "choices": names} for group, names in result.items()]
    print_rows(console, rows)
