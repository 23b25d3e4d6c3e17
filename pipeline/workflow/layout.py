"""Where a run's files go, and how they are named."""

import hashlib
import json
import re
from pathlib import Path

RESULTS = Path("results")
DOWNLOADS = RESULTS / "downloads"
INDEX = RESULTS / "index.html"
RESERVED_NAMES = ("reference", DOWNLOADS.name, INDEX.name)

# Inside a results folder.
WORK = ".work"  # each job's own output
PLAN = f"{WORK}/plan.json"
BAD_INPUT = f"{WORK}/bad_input.txt"  # the message of a job that stopped on bad input
RECEIPT = "receipt.json"  # in a job's folder
REPORT_FILES = ("report.html", "manifest.json", "config.yaml")
TABLE_SUFFIXES = (".parquet", ".csv")
FIGURE_SUFFIXES = (".png", ".pdf", ".csv")


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:16]


def slug(name: str) -> str:
    """A name that is safe in a path, a wildcard and a shell command, and as distinct as the one given."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[-60:]
    return name if safe == name else f"{safe.strip('_-')}-{digest(name)[:6]}"


def files_under(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
