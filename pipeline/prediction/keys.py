"""Columns that are named for a config key, and so set it for their row."""

from rackcast.models.errors import InputError
from rackcast.pipeline.config.groups import SCENARIO_GROUPS
from rackcast.pipeline.config.overrides import Sweep, parse_overrides
from rackcast.pipeline.prediction.rows import Row

# The other groups' names are columns already, or words that people head their own labels with.
BARE_GROUPS = ("security", "serving_policy")


def key_of(header: str) -> str | None:
    group, dot, _ = (key := header.strip().lower()).partition(".")
    return key if group in (SCENARIO_GROUPS if dot else BARE_GROUPS) else None


def keyed(row: Row) -> Row:
    """Each cell is read as it would be after `KEY=` on the command line."""
    settings = parse_overrides(f"{key}={value}" for key, value in row.items() if key_of(key))
    if swept := next((key for key, value in settings.items() if isinstance(value, Sweep)), None):
        raise InputError(
            f"{swept} has several values. Give each its own row, and write decimals with a point."
        )
    return settings
