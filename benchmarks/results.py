"""The tracked tables in results/benchmarks, which the docs quote. A benchmark replaces only its own rows."""

import csv
import os
import platform
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.timing import ROOT

FOLDER = ROOT / "results" / "benchmarks"


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}"


def cells(row: Any) -> dict[str, object]:
    fields = asdict(row) | {"met": row.met}
    return {
        key: float(f"{value:.4g}") if isinstance(value, float) else value for key, value in fields.items()
    }


def load(table: str) -> list[dict[str, str]]:
    path = FOLDER / f"{table}.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def save(table: str, benchmark: str, rows: Sequence[Any], order: Sequence[str]) -> None:
    """`order` names the table's benchmarks. The rows of any other are dropped."""
    new = [{"benchmark": benchmark, **cells(row), "machine": machine()} for row in rows]
    kept = [row for row in load(table) if row["benchmark"] in order and row["benchmark"] != benchmark]
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / f"{table}.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(new[0]), extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(kept + new, key=lambda row: order.index(row["benchmark"])))
