"""Calls a rule's function on its settings and outputs, with all that it prints going to its log."""

import os
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from rackcast.models.errors import InputError
from rackcast.pipeline.process import collect_rarely
from rackcast.pipeline.workflow.layout import BAD_INPUT


def call(job: Any) -> None:
    with Path(job.log[0]).open("w") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    try:
        resolve_name(job.params.function)(job.params.settings, list(map(Path, job.output)))
    except InputError as error:
        Path(job.params.folder, BAD_INPUT).write_text(str(error), encoding="utf-8", errors="replace")
        sys.exit(str(error))


if __name__ == "__main__":
    collect_rarely()
    call(globals()["snakemake"])
    # One of Arrow's threads can abort Python's shutdown, which would fail a job whose outputs are whole.
    sys.stdout.flush()
    os._exit(0)
