"""Differences between two configs, and between two versions of a table."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from rackcast.pipeline.output import plain


def config_differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each dotted key whose values differ. A whole block that only one has is one difference."""
    return list(_differences(first, second, ""))


def _differences(first: Any, second: Any, key: str) -> Iterator[dict[str, Any]]:
    if not (isinstance(first, Mapping) and isinstance(second, Mapping)):
        if first != second:
            sides = ["(present)" if isinstance(side, Mapping) else side for side in (first, second)]
            yield {"key": key, "first": sides[0], "second": sides[1]}
    elif key.startswith(("experiments", "definitions.")) and _is_renamed(first, second):
        yield from _differences(*first.values(), *second.values(), key)  # type: ignore[call-arg]
    else:
        for name in {**first, **second}:
            yield from _differences(first.get(name), second.get(name), f"{key}.{name}" if key else name)


def _is_renamed(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """One GPU in place of another is best shown value by value."""
    blocks = all(isinstance(value, Mapping) for value in (*first.values(), *second.values()))
    return len(first) == len(second) == 1 and blocks and first.keys() != second.keys()


def table_differences(first: pd.DataFrame | None, second: pd.DataFrame | None) -> dict[str, Any]:
    """Row counts, and for each column that differs its largest change among the rows that match up."""
    rows = [None if frame is None else len(frame) for frame in (first, second)]
    if first is None or second is None:
        return {"identical": False, "rows": rows, "rows_matched": 0, "columns_in_one": [], "columns": []}
    is_identical = first.equals(second)
    in_one = sorted(set(first.columns) ^ set(second.columns))
    first, second = _matched(first, second)
    changes = (_column_change(first[name], second[name]) for name in first.columns if name in second)
    return {
        "identical": is_identical,
        "rows": rows,
        "rows_matched": len(first),
        "columns_in_one": in_one,
        "columns": [change for change in changes if change],
    }


def _matched(first: pd.DataFrame, second: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Pairs rows by the columns before the first decimal one, which say what a row is about.

    A column with no value in common, such as the GPU of two runs on different GPUs, is compared instead.
    """
    shared = [name for name in first.columns if name in second]
    leading = list(takewhile(lambda name: first[name].dtype.kind != "f", shared))
    keys: list[str] = []
    for name in leading or shared[:1]:
        if set(first[name].astype(str)) & set(second[name].astype(str)):
            keys.append(name)
        if keys and not any(frame.duplicated(keys).any() for frame in (first, second)):
            break
    first, second = (frame.set_axis(_row_names(frame, keys)) for frame in (first, second))
    common = first.index.intersection(second.index, sort=False)
    return first.loc[common], second.loc[common]


def _row_names(frame: pd.DataFrame, keys: list[str]) -> pd.Index:
    names = pd.Series([" ".join(map(str, row)) for row in frame[keys].to_numpy(object)], dtype=str)
    repeat = names.groupby(names).cumcount()
    return pd.Index(
        names.where((repeat == 0) & (names != ""), (names + " #" + (repeat + 1).astype(str)).str.strip())
    )


def _column_change(first: pd.Series, second: pd.Series) -> dict[str, Any] | None:
    old, new = (column.astype(object).where(column.notna(), None).to_numpy() for column in (first, second))
    differs = np.flatnonzero(old != new)
    if not len(differs):
        return None
    at, change = differs[0], None
    if first.dtype.kind in "iuf" and second.dtype.kind in "iuf":
        with np.errstate(divide="ignore", invalid="ignore"):
            changes = (new[differs].astype(float) / old[differs].astype(float) - 1) * 100
        largest = np.nan_to_num(np.abs(changes), nan=-1).argmax()
        at, change = differs[largest], changes[largest]
    example = {"at": first.index[at], "first": old[at], "second": new[at]}
    return dict(
        plain(
            {
                "column": first.name,
                "rows_differing": len(differs),
                "largest_change_percent": change,
                **example,
            }
        )
    )
