"""Specs as table columns, so that one formula serves one scenario or thousands."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import is_dataclass
from functools import reduce
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]  # one value for each row of a table; NumPy's own scalar if all rows share it
Values: TypeAlias = Array | float  # the same, or a plain number
Rows: TypeAlias = Array | slice | list[int] | int

T = TypeVar("T")
Amounts = TypeVar("Amounts", bound="Additive")
# Up to this many possible values, marking each in a table is quicker than sorting the rows.
MOST_MARKED = 2**20


class Columns:
    """`Columns(gpus).hbm_gib` is each GPU's capacity, or a scalar if there is one GPU. None reads as NaN."""

    def __init__(self, specs: Sequence[object], **values: Array) -> None:
        self._specs = specs
        self._rows: Rows = slice(None)
        self._read: dict[str, Array] = {}  # from every spec; shared with the tables that are made from this
        self.__dict__.update(values)

    def __getattr__(self, name: str) -> Array:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._read:
            values = [getattr(spec, name) for spec in self._specs]
            self._read[name] = np.array([np.nan if value is None else value for value in values])
        self.__dict__[name] = self._read[name][0 if len(self._specs) == 1 else self._rows]
        return self.__dict__[name]

    def coded(self, name: str) -> tuple[list[Any], Array]:
        """A key's distinct values, and each row's place among them. Long strings are slow as a column."""
        if (key := f"_coded_{name}") not in self.__dict__:
            places: dict[Any, int] = {}
            codes = np.array([places.setdefault(getattr(spec, name), len(places)) for spec in self._specs])
            self.__dict__[key] = list(places), codes[0] if len(codes) == 1 else codes[self._rows]
        coded: tuple[list[Any], Array] = self.__dict__[key]
        return coded

    def _known(self) -> dict[str, Array]:
        return {name: value for name, value in self.__dict__.items() if not name.startswith("_")}

    def _derived(self, rows: Rows, values: Mapping[str, Array]) -> "Columns":
        derived = Columns(self._specs, **values)
        derived._rows, derived._read = rows, self._read
        return derived

    def with_values(self, **values: Array) -> "Columns":
        return self._derived(self._rows, self._known() | values)

    def borrowing(self, has: Array) -> "Columns":
        """With a copy of a row that `has` something in place of each row that lacks it."""
        if (key := f"_borrowing_{np.packbits(has).tobytes().hex()}") not in self.__dict__:
            self.__dict__[key] = self.at(np.where(has, np.arange(np.size(has)), np.argmax(has)))
        borrowed: Columns = self.__dict__[key]
        return borrowed

    def at(self, rows: Rows) -> "Columns":
        if len(self._specs) == 1:
            return self
        return self._derived(np.arange(len(self._specs))[self._rows][rows], take(self._known(), rows))


class Additive:
    """A dataclass of amounts: two add field by field, and one scales by a count."""

    # Makes `array * amounts` call __rmul__ instead of building an array of objects.
    __array_ufunc__ = None

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(operator.add, vars(self).values(), vars(other).values()))

    def __mul__(self, count: Values) -> Self:
        return type(self)(*[value * count for value in vars(self).values()])

    __rmul__ = __mul__


def in_any_row(values: Values) -> bool:
    """As `np.any`, whose overhead is most of the time on a short table."""
    return bool(np.count_nonzero(values) if isinstance(values, np.ndarray) else values)


def total(amounts: Iterable[T]) -> T:
    """`sum` of at least one amount, of any type that adds."""
    return reduce(operator.add, amounts)


def take(table: T, rows: Rows) -> T:
    """Those rows of every array in a nest of dataclasses, dicts and tuples. Scalars stay as they are."""
    if isinstance(rows, np.ndarray) and rows.dtype == bool:
        rows = np.flatnonzero(rows)
    node: Any = table
    if isinstance(node, np.ndarray):
        if node.ndim:
            # Indexing by an array is slower, and leaves a leading axis of stages innermost in memory.
            node = node.take(rows, axis=-1) if isinstance(rows, np.ndarray) else node[..., rows]
    elif isinstance(node, Columns):
        node = node.at(rows)
    elif isinstance(node, dict):
        node = {name: take(value, rows) for name, value in node.items()}
    elif isinstance(node, tuple):
        node = tuple(take(value, rows) for value in node)
    elif is_dataclass(node) and not isinstance(node, type):
        node = type(node)(**{name: take(getattr(node, name), rows) for name in node.__dataclass_fields__})
    taken: T = node
    return taken


def _ranks(key: Array, span: int) -> tuple[Array, int]:
    """Each row's place among the distinct values, all below `span`, and how many there are."""
    if span > min(MOST_MARKED, 64 * len(key)):
        values, ranks = np.unique(key, return_inverse=True)
        return ranks, len(values)
    is_used = np.zeros(span, bool)
    is_used[key] = True
    values, places = np.flatnonzero(is_used), np.empty(span, np.int64)
    places[values] = np.arange(len(values))
    return places.take(key), len(values)


def distinct_rows(columns: Sequence[Array]) -> tuple[Array, Array]:
    """The first row of each distinct combination of these columns, and each row's place among them."""
    key, span = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        if not len(column) or column.min() == column.max():
            continue
        if column.dtype.kind == "f":
            column = np.unique(column, return_inverse=True)[1]
        radix = int(column.max()) + 1
        if radix > 16:  # degrees are few, but far apart
            column, radix = _ranks(column, radix)
        if span * radix > MOST_MARKED:
            key, span = _ranks(key, span)
        key, span = key * radix + column, span * radix
    places, count = _ranks(key, span)
    first = np.full(count, len(key))
    np.minimum.at(first, places, np.arange(len(key)))
    return first, places


def by_row(columns: Mapping[str, Values], rows: int) -> list[dict[str, Any]]:
    """Each row's values, as Python's own numbers."""
    lists = [np.broadcast_to(column, rows).tolist() for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def look_up(table: Mapping[str, float], names: Array) -> Array:
    return np.select([names == name for name in table], list(table.values()))


def smooth_max(a: Values, b: Array) -> Array:
    """The 4-norm: the larger of two overlapped times, plus 19% where they are equal."""
    a_squared, b_squared = a * a, b * b
    return np.sqrt(np.sqrt(a_squared * a_squared + b_squared * b_squared))
