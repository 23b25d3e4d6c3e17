"""Columns that are named for a config key, and so set it for their row."""

import re

from rackcast.models.errors import InputError
from rackcast.pipeline.config.groups import SCENARIO_GROUPS
from rackcast.pipeline.config.overrides import Sweep, parse_overrides
from rackcast.pipeline.prediction.rows import Row
from rackcast.traces.cells import Column
from rackcast.traces.table_reader import ReadTable

# The other groups' names are columns already, or words that people head their own labels with.
BARE_GROUPS = ("security", "serving_policy")


def _is_key(name: str) -> bool:
    group, dot, _ = name.partition(".")
    return group in (SCENARIO_GROUPS if dot else BARE_GROUPS)


def key_columns(table: ReadTable) -> list[Column]:
    """Those that the table has. One without letters holds numbers, spelt as the file's others are."""
    keys = {re.sub(r"[\s-]+", "_", header.strip().lower()): header for header in table.unread}
    return [
        Column(key, "text" if table.cells[header].str.contains(r"[A-Za-z\[]").any() else "number", False)
        for key, header in keys.items()
        if _is_key(key)
    ]


def keyed(row: Row) -> Row:
    """Each cell is read as it would be after `KEY=` on the command line."""
    cells = {key: value for key, value in row.items() if _is_key(key)}
    settings = parse_overrides(
        f"{key}={value}" if isinstance(value, str) else f"{key}={value:.15g}" for key, value in cells.items()
    )
    if swept := next((key for key, value in settings.items() if isinstance(value, Sweep)), None):
        raise InputError(f"{swept} has several values. Give each its own row.")
    return settings
