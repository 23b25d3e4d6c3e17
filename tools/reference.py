"""Keeps results/reference, and the numbers that the docs quote from it. Run in the checkout."""

import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from rackcast.pipeline.workflow.layout import RESULTS
from rackcast.traces.outputs import write_text
from tools.doc_numbers import all_numbers
from tools.markers import with_numbers

REFERENCE = RESULTS / "reference"
# `all` puts each experiment's name before its files. The public traces need downloads, so they run apart.
PUBLIC_TRACES = "public_traces"
# Fits end at slightly different values on other processors. An error is a small difference of such values.
RELATIVE_TOLERANCE, ERROR_TOLERANCE, OTHER_TOLERANCE = 5e-3, 1e-3, 1e-6
MAX_TABLE_BYTES = 300_000
SPEED_PAGE = "docs/speed.md"  # the benchmarks write its numbers

Files = Mapping[str, Path]


def pages(checkout: Path) -> dict[Path, str]:
    paths = (checkout / "README.md", *sorted(checkout.glob("docs/**/*.md")))
    return {path: path.read_text(encoding="utf-8") for path in paths if path != checkout / SPEED_PAGE}


def changed_pages(checkout: Path) -> dict[Path, str]:
    """The new text of each page that numbers something other than the tracked tables say."""
    numbers = all_numbers(lambda name: pd.read_csv(checkout / REFERENCE / f"{name}.csv"))
    return {path: new for path, old in pages(checkout).items() if (new := with_numbers(old, numbers)) != old}


def files_of(checkout: Path, runs: Sequence[Path]) -> Files:
    """The runs' tables and figures by reference name. Those of a run that isn't given stay as tracked."""
    files = {path.name: path for path in (checkout / REFERENCE).glob("*")}
    for run in runs:
        is_public = run.name == PUBLIC_TRACES
        prefix = f"{PUBLIC_TRACES}_" if is_public else ""
        files = {name: path for name, path in files.items() if name.startswith(PUBLIC_TRACES) != is_public}
        files |= {
            prefix + path.name: path for part in ("figures", "tables") for path in (run / part).iterdir()
        }
    return files


def wanted_files(checkout: Path, files: Files) -> Files:
    """Each table that the docs number, each file that they show, and a shown figure's data if it is small."""
    wanted = {}

    def want(name: str) -> Path:
        if name not in files:
            raise FileNotFoundError(f"The docs need {name}, which the run doesn't have.")
        wanted[name] = files[name]
        return files[name]

    all_numbers(lambda name: pd.read_csv(want(f"{name}.csv")))
    for name in re.findall(r"results/reference/([\w-]+\.(?:png|csv))", "".join(pages(checkout).values())):
        data = want(name).with_suffix(".csv")
        if data.exists() and data.stat().st_size <= MAX_TABLE_BYTES:
            want(f"{Path(name).stem}.csv")
    return wanted


def stale_files(checkout: Path, *runs: Path) -> list[str]:
    """What `make reference` would change, beyond rounding. A figure is judged by its data."""
    wanted, folder = wanted_files(checkout, files_of(checkout, runs)), checkout / REFERENCE
    tracked = {path.name for path in folder.iterdir()}
    tables = (name for name in tracked & wanted.keys() if name.endswith(".csv"))
    changed = {name for name in tables if not same_numbers(folder / name, wanted[name])}
    return sorted(changed | (tracked ^ wanted.keys()))


def same_numbers(first: Path, second: Path) -> bool:
    old, new = pd.read_csv(first), pd.read_csv(second)
    numeric = old.select_dtypes("number").columns
    if old.shape != new.shape or not numeric.equals(new.select_dtypes("number").columns):
        return False
    floors = [ERROR_TOLERANCE if "error" in column else OTHER_TOLERANCE for column in numeric]
    return old.drop(columns=numeric).equals(new.drop(columns=numeric)) and np.allclose(
        old[numeric], new[numeric], rtol=RELATIVE_TOLERANCE, atol=np.array(floors), equal_nan=True
    )


def refresh(checkout: Path, *runs: Path) -> None:
    """Takes the tracked results from the runs, if any are given, and then rewrites the pages."""
    wanted, folder = wanted_files(checkout, files_of(checkout, runs)), checkout / REFERENCE
    for path in list(folder.iterdir()):
        if path.name not in wanted:
            path.unlink()
    for name, source in wanted.items():
        if source != folder / name:
            shutil.copyfile(source, folder / name)
    for path, text in changed_pages(checkout).items():
        write_text(path, text)


if __name__ == "__main__":
    refresh(Path(), *map(Path, sys.argv[1:]))
