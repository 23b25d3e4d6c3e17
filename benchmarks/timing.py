"""The CPU time and peak memory of whole processes.

A child's peak memory starts at its parent's, so nothing that the timing process imports may be large.
"""

import json
import os
import shlex
import subprocess
import sys
import time
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
SCRIPTS = ROOT / "benchmarks"
RELEASE = "eddfb97"
# Idle BLAS threads spin, which would charge both sides for the machine's number of cores.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
MAXRSS_PER_MIB = 2**20 if sys.platform == "darwin" else 2**10


@dataclass(frozen=True, order=True)
class Timed:
    cpu_s: float  # with its children's
    wall_s: float
    peak_mib: float  # of the largest process
    printed: str

    @property
    def result(self) -> Any:
        return json.loads(self.printed)


@dataclass(frozen=True)
class Command:
    arguments: tuple[object, ...]
    path: Path | None = None  # for PYTHONPATH

    def timed(self, folder: Path) -> Timed:
        arguments, started_s = list(map(str, self.arguments)), time.perf_counter()
        environment = os.environ | ONE_THREAD | {"PYTHONPATH": str(self.path or "")}
        with TemporaryFile("w+") as printed, TemporaryFile("w+") as log:
            child = subprocess.Popen(arguments, cwd=folder, env=environment, stdout=printed, stderr=log)
            _, child.returncode, usage = os.wait4(child.pid, 0)
            printed.seek(0), log.seek(0)
            if child.returncode:
                raise ChildProcessError(f"{shlex.join(arguments)} failed:\n{log.read()[-3000:]}")
            cpu_s, wall_s = usage.ru_utime + usage.ru_stime, time.perf_counter() - started_s
            return Timed(cpu_s, wall_s, usage.ru_maxrss / MAXRSS_PER_MIB, printed.read())


def least(commands: Mapping[str, Command], folder: Path, rounds: int) -> dict[str, Timed]:
    """Each command's quickest run. They take turns, so that a busy moment hits them alike."""
    turns = [{name: command.timed(folder) for name, command in commands.items()} for _ in range(rounds)]
    return {name: min(turn[name] for turn in turns) for name in commands}


def rackcast(line: str, *paths: Path, checkout: Path = ROOT) -> Command:
    """The checkout's own `rackcast` command, in this environment."""
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    module, function = project["scripts"]["rackcast"].split(":")
    script = f"import sys; from {module} import {function}; sys.exit({function}())"
    return Command((sys.executable, "-c", script, *line.split(), *paths), checkout / "src")


def work(script: str, *arguments: object) -> Command:
    """A script of benchmarks/work, for what no command does."""
    return Command((sys.executable, SCRIPTS / "work" / script, *arguments), ROOT / "src")


@cache
def release() -> Path:
    """The last release's checkout, exported from this repository's history."""
    folder = ROOT / "build" / f"release-{RELEASE}"
    if not folder.exists():
        (partial := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        archive = partial.with_suffix(".tar")
        subprocess.run(["git", "archive", "--output", archive, RELEASE], cwd=ROOT, check=True)
        subprocess.run(["tar", "-xf", archive, "-C", partial], check=True)
        archive.unlink()
        partial.rename(folder)
    return folder
