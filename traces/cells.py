"""Turn a column of text cells into numbers, flags or times, and say why a cell can't be read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from rackcast.models.errors import respelt

Cells: TypeAlias = "pd.Series[Any]"
Floats = NDArray[np.float64]
Causes = NDArray[np.object_]
CellType = Literal["text", "name", "integer", "number", "boolean", "time"]

MAX_EXACT_INTEGER = 2**53
_NO_VALUE = r"(?i)|\[?n/?a\]?|#n/a|nan|null|none|-|\[[a-z ]+\]"  # nvidia-smi brackets its excuses
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0", "wahr", "vrai"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "off", "0", "0.0", "falsch", "faux"), False
)
_PLAIN_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?"
_ANY_UNIT = "( ?[^0-9., ]+)?"
_ONE_GROUP = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_DAY_AND_MONTH = r"^([0-9]{1,2})([/.-])([0-9]{1,2})[/.-]([0-9]{4})"


@dataclass(frozen=True)
class Column:
    """A column that a format expects. Headers match whatever their case, spaces and punctuation.

    `name` cells are lower-cased text, spelt as in `choices` if they have the letters of one.
    `time` cells are dates or plain seconds, and become seconds.
    A `required` column must be in the header, and filled in unless `blank_ok`.
    `units` maps each unit that may follow the header or a value to the factor that converts it.
    """

    name: str
    type: CellType = "text"
    required: bool = True
    aliases: tuple[str, ...] = ()
    blank_ok: bool = False
    minimum: float | None = None
    units: Mapping[str, float] = field(default_factory=dict)
    choices: tuple[str, ...] = ()

    @property
    def stem(self) -> str:
        """The name without the unit that it ends in, which a header may replace by another."""
        stem, _, unit = self.name.rpartition("_")
        return stem if stem and self.factor(unit) else self.name

    def factor(self, unit: str) -> float | None:
        return {name.lower(): factor for name, factor in self.units.items()}.get(unit.lower())


@dataclass(frozen=True)
class NumberStyle:
    """How a file writes numbers. `decimal_mark` is None when its cells don't settle it."""

    delimiter: str
    decimal_mark: str | None


def _spelling(decimal_mark: str) -> str:
    """The pattern of a number with this decimal mark, its thousands grouped or not."""
    group = "[, '\u00a0\u202f]" if decimal_mark == "." else "[. '\u00a0\u202f]"
    whole = f"([0-9]*|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)"
    return f"[+-]?{whole}([{decimal_mark}][0-9]*)?([eE][+-]?[0-9]+)?"


def number_style(columns: Sequence[Cells], delimiter: str) -> NumberStyle:
    """Find the decimal mark from the cells that can be read only one way, such as 0,5 or 1,234.5."""
    cells = pd.concat(columns) if columns else pd.Series([], dtype="str")
    marked = cells[cells.str.contains(".", regex=False) | cells.str.contains(",", regex=False)]
    point, comma = (marked.str.fullmatch(_spelling(mark) + _ANY_UNIT) for mark in ".,")
    marks = [mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()]
    return NumberStyle(delimiter, marks[0] if len(marks) == 1 else None)


def _usual_mark(cells: Cells, column: Column, delimiter: str) -> tuple[Cells, Cells]:
    """Where nothing settles the decimal mark: which cells use a comma, and which are in doubt."""
    comma = cells.str.fullmatch(_spelling(",")) & ~cells.str.fullmatch(_spelling("."))
    one_group = cells.str.fullmatch(_ONE_GROUP)
    comma_group = one_group & cells.str.contains(",", regex=False)
    if delimiter == ";":
        return comma | comma_group, one_group & (column.type == "integer")
    return comma, comma_group & (column.type != "integer")


def _without_units(cells: Cells, column: Column, header_unit: str) -> tuple[Cells, Floats]:
    factors = np.full(len(cells), column.factor(header_unit) or 1.0)
    for unit, factor in column.units.items():
        suffix = rf"\s*{re.escape(unit)}"
        factors[cells.str.fullmatch(rf"(?i).*[0-9]{suffix}").to_numpy()] = factor
        cells = cells.str.replace(rf"(?i)([0-9]){suffix}$", r"\1", regex=True)
    return cells, factors


def _respelt(cells: Cells, column: Column, style: NumberStyle) -> tuple[Cells, Cells]:
    """Cells with a decimal point and no thousands marks, and which of them are in doubt."""
    doubtful = pd.Series(False, index=cells.index)
    if style.decimal_mark is None:
        comma, doubtful = _usual_mark(cells, column, style.delimiter)
    else:
        comma = pd.Series(style.decimal_mark == ",", index=cells.index)
    plain = cells.copy()
    for mark, rows in ((",", comma), (".", ~comma)):
        spelt = cells[rows & cells.str.fullmatch(_spelling(mark))]
        plain[spelt.index] = spelt.str.replace(f"[^0-9eE+{mark}-]", "", regex=True).str.replace(",", ".")
    return plain, doubtful


def _numbers(cells: Cells, column: Column, style: NumberStyle, header_unit: str) -> tuple[Floats, Causes]:
    cells, factors = _without_units(cells, column, header_unit)
    readable = cells.str.fullmatch(_PLAIN_NUMBER).to_numpy()
    doubtful = np.zeros(len(cells), bool)
    if not readable.all() or style.decimal_mark == "," or style.delimiter == ";":
        cells, in_doubt = _respelt(cells, column, style)
        doubtful, readable = in_doubt.to_numpy(), cells.str.fullmatch(_PLAIN_NUMBER).to_numpy()
    values = np.full(len(cells), np.nan)
    values[readable] = pa.array(cells[readable]).cast(pa.float64()).to_numpy()
    values *= factors
    causes = _no_causes(cells)
    if column.minimum is not None:
        causes[values < column.minimum] = f"is below the least allowed, {column.minimum:g}"
    if column.type == "integer":
        causes[values != values.round()] = "is not a whole number"
        causes[np.abs(values) > MAX_EXACT_INTEGER] = "is too large"
    causes[~np.isfinite(values)] = "is not a number"
    causes[doubtful] = "could have a decimal mark or a thousands mark. Write numbers as 1234 or 1.2340"
    return values, causes


def _day_first(cells: Cells) -> bool | None:
    """Whether dates that end in the year start with the day. None where it matters and can't be told."""
    parts = cells[cells.str.match(_DAY_AND_MONTH)].str.extract(_DAY_AND_MONTH).drop_duplicates()
    if (parts[0].astype(int) > 12).any() or (parts[1] == ".").any():
        return True
    # Within one day, either order gives the same durations.
    return False if (parts[2].astype(int) > 12).any() or len(parts) <= 1 else None


def _epoch_seconds(cells: Cells, spelling: str) -> Cells:
    times = pd.to_datetime(cells, format=spelling, utc=True, errors="coerce").dt.tz_localize(None)
    return (times.dt.as_unit("us") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _dates(cells: Cells) -> tuple[Floats, Causes]:
    causes = _no_causes(cells)
    day_first = _day_first(cells)
    year_first = cells.str.replace(_DAY_AND_MONTH, r"\4-\3-\1" if day_first else r"\4-\1-\3", regex=True)
    year_first = year_first.str.replace(r"(:[0-9]{2}),([0-9])", r"\1.\2", regex=True)
    dated = year_first.where(year_first.str.contains("[0-9]{4}") & ~year_first.str.fullmatch("[0-9., ]*"))
    seconds = _epoch_seconds(dated, "ISO8601")
    wordy = dated[seconds.isna() & dated.str.contains("[A-Za-z]{2}")]
    seconds[wordy.index] = _epoch_seconds(wordy, "mixed")
    causes[seconds.isna()] = "is not a date and time such as 2024-01-31 18:17:03.979"
    if day_first is None:
        causes[cells.str.match(_DAY_AND_MONTH)] = "could start with the day or the month. Write 2024-01-31"
    return np.asarray(seconds, np.float64), causes


def _flags(cells: Cells) -> tuple[Floats, Causes]:
    values = np.asarray(cells.str.lower().map(_FLAGS), np.float64)
    causes = _no_causes(cells)
    causes[np.isnan(values)] = "is not true or false"
    return values, causes


def _no_causes(cells: Cells) -> Causes:
    return np.full(len(cells), "", dtype=object)


def _parse(cells: Cells, column: Column, style: NumberStyle, header_unit: str) -> tuple[Floats, Causes]:
    if column.type == "boolean":
        return _flags(cells)
    if column.type == "time" and cells.str.contains(r"[0-9][:/]|[0-9]-[0-9]| [A-Z][a-z]").mean() >= 0.5:
        return _dates(cells)
    return _numbers(cells, column, style, header_unit)


def convert(cells: Cells, column: Column, style: NumberStyle, header_unit: str = "") -> tuple[Cells, Causes]:
    """The values of trimmed cells, and for each a cause that is empty where it could be read."""
    is_text = column.type in ("text", "name")
    filled = (cells != "" if is_text else ~cells.str.fullmatch(_NO_VALUE)).to_numpy()
    causes = _no_causes(cells)
    if column.required and not column.blank_ok:
        causes[~filled] = "needs a value"
    if is_text:
        composed = cells if cells.str.isascii().all() else cells.str.normalize("NFC")  # macOS splits accents
        if column.choices:
            composed = composed.replace({cell: respelt(cell, column.choices) for cell in composed.unique()})
        return (composed.str.lower() if column.type == "name" else composed), causes
    values = np.full(len(cells), np.nan)
    if filled.any():
        values[filled], causes[filled] = _parse(cells[filled], column, style, header_unit)
    values[causes != ""] = np.nan
    return _narrowed(pd.Series(values, index=cells.index), column.type), causes


def _narrowed(values: Cells, cell_type: CellType) -> Cells:
    complete = not values.hasnans
    if cell_type == "integer":
        return values.astype("int64") if complete else values.astype("Int64")
    if cell_type == "boolean":
        return values.astype("bool") if complete else values.astype("boolean")
    return values
