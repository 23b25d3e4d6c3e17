"""A command's `--report`. It is quick to import, as most commands write no page."""

import json
import shlex
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from rackcast.models.errors import InputError
from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.batches import Batched
from rackcast.pipeline.output import plain
from rackcast.pipeline.sweeps import Result
from rackcast.traces.outputs import check_output, write_text

Answer = Callable[[Scenario], Result]
_SCENARIO = "_scenario"  # carries each point's scenario to the page, and is never returned


def add_report_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--report", metavar="FILE", help="write one HTML page about this answer")


def _typed(arguments: Iterable[str | Mapping[str, Any]]) -> Iterable[str]:
    for argument in arguments:
        if isinstance(argument, str):
            yield argument
            continue
        for key, value in plain(argument).items():
            yield f"{key}={value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"


def _options(options: Mapping[str, Any]) -> Iterable[str]:
    for name, given in options.items():
        for value in [given] if isinstance(given, str | Path) else given or ():
            yield f"--{name.replace('_', '-')}={value}"


class ReportRequest:
    def __init__(
        self,
        path: Path | str | None,
        arguments: Iterable[str | Mapping[str, Any]],
        timeline: Path | str | None = None,
        **options: Any,
    ) -> None:
        """`arguments` and `options` make the command that repeats the answer."""
        self._path = None if path is None else Path(path).expanduser()
        if self._path:
            check_output(self._path)  # before the work, which may be long
            if timeline and Path(timeline).expanduser().resolve() == self._path.resolve():
                raise InputError(f"--report and --timeline both name {path}. Give each a file of its own.")
            self._command = shlex.join(["rackcast", *_typed(arguments), *_options(options)])

    def watching(self, answer: Answer) -> Answer:
        if not self._path:
            return answer
        return Batched.of(answer).then(lambda scenario, result: result | {_SCENARIO: scenario})

    def written(self, result: Result | list[Result]) -> Result | list[Result]:
        """The result of the watched answers, once its page is written."""
        if self._path:
            from rackcast.pipeline.report.answer.page import page_html

            points = result if isinstance(result, list) else [result]
            scenarios = [point.pop(_SCENARIO, None) for point in points]
            write_text(self._path, page_html(plain(points), scenarios, self._command))
        return result
