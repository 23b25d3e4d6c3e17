"""Writes the tables of docs/speed.md from those in results/benchmarks."""

from collections.abc import Callable, Mapping

from benchmarks import results
from benchmarks.timing import ROOT
from tools.markers import markdown_table, with_numbers

PAGE = ROOT / "docs" / "speed.md"
Cells = Mapping[str, str]


def figure(value: str | float, unit: str = "") -> str:
    if value == "":
        return ""
    number = float(value)
    return f"{number:,.0f}{unit}" if number >= 100 else f"{number:.3g}{unit}"


def verdict(row: Cells) -> str:
    return {"True": "met", "False": "**missed**", "": ""}[row["met"]]


def beside(row: Cells) -> str:
    if not row["peer_cpu_s"]:
        return row["peer"] and f"{row['peer']}: not run"
    ratio = float(row["peer_cpu_s"]) / float(row["cpu_s"])
    return f"{row['peer']} {figure(row['peer_cpu_s'], ' s')} ({figure(ratio)}x)"


def speed(row: Cells) -> dict[str, str]:
    memory = row["target_mib"] and f" and {figure(row['target_mib'], ' MiB')}"
    return {
        "Work": row["work"],
        "Rackcast": figure(row["cpu_s"], " s") or figure(row["wall_s"], " s of wall time"),
        "MiB": figure(row["peak_mib"]),
        "Release": figure(row["release_cpu_s"], " s"),
        "Peer, and its time over Rackcast's": beside(row),
        "Target": row["target_s"] and f"{figure(row['target_s'], ' s')}{memory}: {verdict(row)}",
        "Note": row["note"],
    }


def scaling(row: Cells) -> dict[str, str]:
    return {
        "Work": f"{int(row['size']):,} {row['work']}",
        "Seconds": f"{figure(row['cpu_s'])} to {figure(row['tenfold_cpu_s'])}",
        "MiB": f"{figure(row['peak_mib'])} to {figure(row['tenfold_peak_mib'])}",
        "Target": verdict(row),
    }


def accuracy(row: Cells) -> dict[str, str]:
    return {
        "Median error in": row["work"],
        "Runs that both answer": f"{row['runs']} of {row['measured_runs']}",
        "Rackcast": f"{float(row['error']):.1%}",
        "aiconfigurator": f"{float(row['peer_error']):.1%}",
        "Target": verdict(row),
    }


SHOWN: dict[str, Callable[[Cells], dict[str, str]]] = {
    show.__name__: show for show in (speed, scaling, accuracy)
}


def current_text() -> str:
    tables = {name: results.load(name) for name in SHOWN}
    machines = sorted({row["machine"] for rows in tables.values() for row in rows})
    numbers = {"machine": f"Measured on {' and '.join(machines)}." if machines else "Not measured yet."}
    for name, rows in tables.items():
        shown = list(map(SHOWN[name], rows))
        lines = [list(row.values()) for row in shown]
        numbers[f"{name}_table"] = markdown_table(list(shown[0]), lines) if shown else "Not measured yet."
    return with_numbers(PAGE.read_text(encoding="utf-8"), numbers)
