"""What a file format provides: a way to recognise its files, and what reading one gives."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rackcast.traces.files import LOG_HEAD_BYTES, as_text, as_utf8, read_head

if TYPE_CHECKING:
    import pandas as pd

    from rackcast.traces.storage import Schema


@dataclass(frozen=True)
class Probe:
    """The start of a file, unpacked. Formats are told by content, never by name."""

    path: Path

    @cached_property
    def head(self) -> bytes:
        return read_head(self.path)

    @cached_property
    def text(self) -> str:
        """The head as text, or nothing for a binary file."""
        return as_text(as_utf8(self.head))

    @cached_property
    def log_text(self) -> str:
        """More of a text file, as a launcher's noise can fill the head of a log. Nothing for JSON."""
        if not self.text or re.match(r'\s*(\[\s*)?\{\s*"', self.text):
            return ""
        return as_text(as_utf8(read_head(self.path, LOG_HEAD_BYTES)))


@dataclass(frozen=True)
class Reading:
    """`summaries` hold JSON values, usually one mapping a file. `ingest` adds `file` and `kind` to each."""

    summaries: Sequence[Mapping[str, object]]
    tables: Sequence[tuple[Schema, pd.DataFrame]] = ()
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Format:
    """`recognise` is quick and never raises. `read` raises `InputError` for a file that it can't use.

    Where several formats recognise a file, the highest `priority` reads it. A format whose unit is a
    folder of CSV files sets `recognise_folder`, and its `read` is then given that folder.
    """

    kind: str
    description: str
    recognise: Callable[[Probe], bool]
    read: Callable[[Path], Reading]
    priority: int = 0
    recognise_folder: Callable[[Path], bool] | None = None
