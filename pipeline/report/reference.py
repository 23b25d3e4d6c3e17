"""Keeps results/reference, the tracked results that the docs show. Run in the checkout, after `snakemake`."""

import re
import shutil
from pathlib import Path

import pandas as pd

from rackcast.pipeline.workflow.layout import RESULTS

REFERENCE = RESULTS / "reference"
# Fits end at slightly different values on other processors.
RELATIVE_TOLERANCE = 5e-3
MAX_TABLE_BYTES = 300_000


def shown_in_docs(checkout: Path) -> set[str]:
    """The names of the files that the README and the docs link to."""
    pages = (
        page.read_text(encoding="utf-8") for page in (checkout / "README.md", *checkout.glob("docs/*.md"))
    )
    return {name for page in pages for name in re.findall(r"results/reference/([\w-]+\.(?:png|csv))", page)}


def wanted_files(checkout: Path, run: Path) -> dict[str, Path]:
    """Each file that the docs show, and the data of each such figure if it is small, with its source."""
    sources = {path.name: path for folder in ("tables", "figures") for path in (run / folder).iterdir()}
    shown = shown_in_docs(checkout)
    if missing := shown - sources.keys():
        raise FileNotFoundError(f"The docs show {', '.join(sorted(missing))}, which {run} doesn't have.")
    data = (sources[name].with_suffix(".csv") for name in shown)
    return {name: sources[name] for name in shown} | {
        p.name: p for p in data if p.stat().st_size <= MAX_TABLE_BYTES
    }


def stale_files(checkout: Path, run: Path) -> list[str]:
    """What `make reference` would change, beyond rounding. A figure is judged by its data."""
    wanted, folder = wanted_files(checkout, run), checkout / REFERENCE
    tracked = {path.name for path in folder.iterdir()}
    tables = (name for name in tracked & wanted.keys() if name.endswith(".csv"))
    changed = {name for name in tables if not same_numbers(folder / name, wanted[name])}
    return sorted(changed | (tracked ^ wanted.keys()))


def same_numbers(first: Path, second: Path) -> bool:
    try:
        pd.testing.assert_frame_equal(
            pd.read_csv(first), pd.read_csv(second), check_dtype=False, rtol=RELATIVE_TOLERANCE, atol=1e-6
        )
    except AssertionError:
        return False
    return True


def refresh(checkout: Path, run: Path) -> None:
    wanted, folder = wanted_files(checkout, run), checkout / REFERENCE
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, source in wanted.items():
        shutil.copyfile(source, folder / name)


if __name__ == "__main__":
    refresh(Path(), RESULTS / "all")
