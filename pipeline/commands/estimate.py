"""Estimate one training plan: step time, memory, energy and cost."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.estimate_display import show_estimate
from rackcast.pipeline.estimating import estimator
from rackcast.pipeline.jobs import Files, add_job_arguments, each_job_point, showing_job
from rackcast.pipeline.report.answer.request import ReportRequest, add_report_argument
from rackcast.pipeline.sweep_display import show_sweep
from rackcast.pipeline.sweeps import Result, add_overrides
from rackcast.traces.outputs import protecting_inputs

SWEEP_COLUMNS = (
    "step_time_s",
    "tokens_per_s",
    "mfu",
    "peak_memory_gib",
    "fits",
    "fit_probability",
    "cost_usd_per_billion_tokens",
    "evidence",
)


def estimate_scenario(scenario: Scenario, config_dir: Path | str | None = None) -> Result:
    return estimator(config_dir)(scenario)


@protecting_inputs()
def estimate(
    *overrides: str | Mapping[str, Any],
    like: Files = None,
    launch: Path | str | None = None,
    report: Path | str | None = None,
    config_dir: Path | str | None = None,
) -> Result | list[Result]:
    """What `rackcast estimate --json` prints: one result, or a list of them for a sweep."""
    page = ReportRequest(report, ["estimate", *overrides], like=like, config_dir=config_dir)
    answer = page.watching(estimator(config_dir))
    return page.written(each_job_point(answer, overrides, config_dir, like, launch))


def add_arguments(parser: ArgumentParser) -> None:
    add_overrides(parser)
    add_job_arguments(parser)
    add_report_argument(parser)


def run(args: Namespace) -> Result | list[Result]:
    return estimate(
        *args.overrides, like=args.like, launch=args.launch, report=args.report, config_dir=args.config_dir
    )


@showing_job
def show(result: Result | list[Result], console: Console) -> None:
    if isinstance(result, list):
        show_sweep(result, console, SWEEP_COLUMNS)
    elif "rl" in result:
        from rackcast.pipeline.rl.display import show_step

        show_step(result, console)
    else:
        show_estimate(result, console)
