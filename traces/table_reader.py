"""The one reader of tables: it finds the header and the rows, however the file was saved."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from itertools import combinations, islice
from pathlib import Path

import pandas as pd

from rackcast.models.errors import InputError, letters_of
from rackcast.traces.cells import Column, convert, number_style
from rackcast.traces.files import read_text

__all__ = ["Column", "Table", "has_columns", "lacks_at_most_one", "read_table", "table_from_rows"]

MAX_ROWS_ABOVE_HEADER = 50
_DELIMITERS = ",;\t"
_ROWS_PER_BLOCK = 100_000
_LINE = re.compile(r".*\n|.+")  # io.StringIO would copy the text at four bytes a character
_UNIT = re.compile(r"(.*?)\s*[\[(]([^\])]*)[\])]\s*", re.DOTALL)
_TOTALS = ("total", "totals", "sum", "grand total")
_key = lru_cache(maxsize=4096)(letters_of)

NumberedRow = tuple[int, list[str]]
Place = tuple[int, str]  # a column's position, and the unit in its header


@dataclass(frozen=True)
class Table:
    """A file's rows, typed and as written. Both frames are indexed by line number."""

    path: Path
    values: pd.DataFrame  # every declared column; one that the file lacks is blank
    cells: pd.DataFrame  # every column of the file, as text under its own header
    headers: dict[str, str]  # declared name -> the file's header, for those that it has
    problems: dict[int, str]  # line -> why that row can't be used
    columns: Sequence[Column] = ()

    @property
    def good(self) -> pd.DataFrame:
        """The typed rows without problems."""
        return self.values.drop(index=list(self.problems))

    def near_misses(self) -> list[str]:
        """Warnings for unread headers that look like an optional column that the file lacks."""
        absent = {
            _key(spelling): column.name
            for column in self.columns
            if column.name not in self.headers
            for spelling in (*column.aliases, column.stem, column.name)
        }
        spare = [header for header in self.cells if header not in self.headers.values()]
        nearest = {header: get_close_matches(_key(str(header)), absent, 1, 0.8) for header in spare}
        return [
            f"The column {header!r} is not read. If it is {absent[names[0]]}, rename it."
            for header, names in nearest.items()
            if names and not str(header).startswith("predicted_")
        ]

    def messages(self) -> list[str]:
        return [f"{self.path}, line {line}: {cause}." for line, cause in self.problems.items()]


@lru_cache(maxsize=1024)
def _header_keys(header: tuple[str, ...]) -> tuple[dict[str, list[Place]], dict[str, list[Place]]]:
    """Positions by whole name, and by the name before a unit in brackets."""
    plain: dict[str, list[Place]] = {}
    with_unit: dict[str, list[Place]] = {}
    for position, cell in enumerate(header):
        plain.setdefault(_key(cell), []).append((position, ""))
        if len(cell) < 200 and (match := _UNIT.fullmatch(cell)):
            with_unit.setdefault(_key(match[1]), []).append((position, match[2].strip()))
    return plain, with_unit


def _places(header: Sequence[str], columns: Sequence[Column]) -> dict[str, list[Place]]:
    """Where each declared column stands in the header, under the first of its names that is there."""
    plain, with_unit = _header_keys(tuple(header))
    places = {}
    for column in columns:
        for key in map(_key, (column.name, *column.aliases)):
            known_unit = [place for place in with_unit.get(key, []) if column.factor(place[1]) is not None]
            if found := known_unit or plain.get(key):
                places[column.name] = found
                break
        else:
            places |= _in_another_unit(plain, column)
    return places


def _in_another_unit(plain: dict[str, list[Place]], column: Column) -> dict[str, list[Place]]:
    """Finds `step_time_s` under "Step time (ms)" or `step_time_ms`."""
    units = column.units if column.stem != column.name else ()
    found = [(position, unit) for unit in units for position, _ in plain.get(_key(column.stem + unit), ())]
    return {column.name: found[:1]} if found else {}


def _split(text: str, delimiter: str) -> Iterator[NumberedRow]:
    reader = csv.reader(map(re.Match.group, _LINE.finditer(text)), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for row in reader:
        yield line, row
        line = reader.line_num + 1


def _find_header(text: str, columns: Sequence[Column]) -> tuple[str, int, list[str]]:
    """The delimiter, line and cells of the early row that names the most declared columns."""
    lines = text.split("\n", MAX_ROWS_ABOVE_HEADER + 1)[: MAX_ROWS_ABOVE_HEADER + 1]
    candidates = [
        (delimiter, number, next(_split(line[: csv.field_size_limit()], delimiter), (0, []))[1])
        for number, line in enumerate(lines, start=1)
        for delimiter in _DELIMITERS
        if delimiter in line or delimiter == ","
    ]
    return max(candidates, key=lambda candidate: len(_places(candidate[2], columns)))


def has_columns(text: str, columns: Sequence[Column]) -> bool:
    """Whether the start of a file has a header with every required column."""
    found = _places(_find_header(text, columns)[2], columns)
    return bool(found) and all(column.name in found for column in columns if column.required)


def lacks_at_most_one(text: str, columns: Sequence[Column]) -> bool:
    """Whether a header has all required columns but one, so that reading can name the one that is missing."""
    needed = [column for column in columns if column.required]
    return any(has_columns(text, some) for some in combinations(needed, len(needed) - 1))


def _locate(path: Path, header: NumberedRow, columns: Sequence[Column]) -> dict[str, Place]:
    line, names = header
    places = _places(names, columns)
    missing = [column.name for column in columns if column.required and column.name not in places]
    if not places:
        raise InputError(f"{path} has no header row with the columns {', '.join(missing)}.")
    if missing:
        used = {position for found in places.values() for position, _ in found}
        spare = [name.strip().lower() for position, name in enumerate(names) if position not in used]
        near = get_close_matches(missing[0], spare, n=1)
        fix = f"If {near[0]!r} is {missing[0]}, rename it" if near else "Add it"
        raise InputError(f"{path}, line {line}: the header has no column {', '.join(missing)}. {fix}.")
    for name, found in places.items():
        if len(found) > 1:
            raise InputError(f"{path}, line {line}: {len(found)} columns are named {name}. Keep one.")
    return {name: found[0] for name, found in places.items()}


def _data_rows(rows: Iterable[NumberedRow], names: list[str], torn: dict[int, str]) -> Iterator[NumberedRow]:
    """Rows cut to the header's width, without blanks, comments and repeats of the header."""
    width = len(names)
    for line, row in rows:
        if len(row) == width and row[0][:1].isdigit():  # most rows of a long file
            yield line, row
            continue
        if not "".join(row).strip():
            continue
        if row[0].strip("\ufeff ") == names[0] and [cell.strip() for cell in row[1:width]] == names[1:]:
            continue
        if len(row) < width and row[0].startswith(("#", "```")):
            continue
        if len(row) < width or (len(row) > width and "".join(row[width:]).strip()):
            torn[line] = f"the row has {len(row)} cells and the header has {width}. Repair or delete the row"
        yield line, row if len(row) == width else (row + [""] * width)[:width]


def _cell_frame(rows: Iterator[NumberedRow]) -> pd.DataFrame:
    """Built in blocks, because Arrow's strings take a fraction of the memory of Python's."""
    blocks = []
    while block := dict(islice(rows, _ROWS_PER_BLOCK)):
        blocks.append(pd.DataFrame(list(block.values()), index=list(block), dtype="str"))
    return pd.concat(blocks).rename_axis("line") if blocks else pd.DataFrame()


def table_from_rows(
    path: Path,
    header: NumberedRow,
    rows: Iterable[NumberedRow],
    columns: Sequence[Column],
    *,
    keep_bad_rows: bool = False,
    delimiter: str = ",",
) -> Table:
    """As `read_table`, for formats that split their own lines: give (line number, cells) pairs."""
    places = _locate(path, header, columns)
    names = [name.strip() for name in header[1]]
    while not names[-1]:
        names.pop()
    problems: dict[int, str] = {}
    cells = _cell_frame(_data_rows(rows, names, problems))
    if cells.empty:
        raise InputError(f"{path} has a header but no rows.")
    if str(cells.iloc[-1, 0]).strip().lower() in _TOTALS:
        problems[int(cells.index[-1])] = "this is a row of totals. Delete it"
    blank = pd.Series("", index=cells.index, dtype="str")
    texts = {name: cells[position].str.strip() for name, (position, _) in places.items()}
    numeric = [c.name for c in columns if c.type in ("integer", "number", "time") and c.name in texts]
    style = number_style([texts[name] for name in numeric], delimiter)
    values = {}
    for column in columns:
        text, (_, unit) = texts.get(column.name, blank), places.get(column.name, (0, ""))
        values[column.name], causes = convert(text, column, style, unit)
        for row in causes.nonzero()[0].tolist():
            shown = f" {text.iloc[row][:60]!r}" if text.iloc[row] else ""
            problems.setdefault(int(cells.index[row]), f"{column.name}{shown} {causes[row]}")
    headers = {name: names[position] for name, (position, _) in places.items()}
    problems = dict(sorted(problems.items()))
    table = Table(path, pd.DataFrame(values), cells.set_axis(names, axis=1), headers, problems, columns)
    if problems and not keep_bad_rows:
        others = f" {len(problems) - 1} more rows have problems." if len(problems) > 1 else ""
        raise InputError(table.messages()[0] + others)
    return table


def read_table(path: Path, columns: Sequence[Column], *, keep_bad_rows: bool = False) -> Table:
    """Read a comma-, semicolon- or tab-separated file, gzipped or not.

    A bad row raises `InputError`. With `keep_bad_rows` it stays, its bad cells blank, and is listed in
    `Table.problems`. Integer and boolean columns use pandas' nullable types only where they have blanks.
    """
    text = read_text(path)
    delimiter, line, names = _find_header(text, columns)
    body = "".join(text.split("\n", line)[line:])
    return table_from_rows(
        path,
        (line, names),
        _strict_rows(path, body, delimiter, line),
        columns,
        keep_bad_rows=keep_bad_rows,
        delimiter=delimiter,
    )


def _strict_rows(path: Path, body: str, delimiter: str, lines_above: int) -> Iterator[NumberedRow]:
    """Numbered rows. A quote left open would swallow the rows after it, so it is refused."""
    end_mark = "\0end"
    line, last_cell = 0, ""
    try:
        for line, row in _split(f"{body}\n{end_mark}", delimiter):
            last_cell = row[-1] if row else ""
            if not last_cell.endswith(end_mark):
                yield lines_above + line, row
    except csv.Error:
        line, last_cell = line + 1, ""
    if last_cell != end_mark:
        raise InputError(f"{path}, line {lines_above + line}: a quote is opened and never closed.")
