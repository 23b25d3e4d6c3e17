"""Runs one task of a plan: `python -m rackcast.pipeline.workflow.job FOLDER RULE/NAME`."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from rackcast.models.errors import InputError
from rackcast.pipeline.workflow import layout

# Imported by name, so that a job loads only the libraries that it needs.
_RUNNERS = {
    "download": "rackcast.pipeline.workflow.download:run_download",
    "tables": "rackcast.pipeline.workflow.tables:join_parts",
    "figures": "rackcast.pipeline.figures.drawing:run_figure",
    "report": "rackcast.pipeline.report.writing:write_report",
}
_STEP_RUNNER = "rackcast.pipeline.workflow.steps:run_step"


def run_task(plan: Mapping[str, Any], key: str) -> None:
    rule = key.partition("/")[0]
    task = {"rule": rule, **plan["tasks"][key]}
    resolve_name(_RUNNERS.get(rule, _STEP_RUNNER))(task, plan)


def main(folder: str, key: str) -> int:
    try:
        run_task(json.loads(Path(folder, layout.PLAN).read_bytes()), key)
    except InputError as error:
        print(error, file=sys.stderr)
        Path(folder, layout.BAD_INPUT).write_text(str(error), encoding="utf-8")
        return 2
    print(f"{key}: done")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
