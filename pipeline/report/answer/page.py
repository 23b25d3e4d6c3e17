"""Chooses the page for an answer, and fills it."""

from collections.abc import Callable
from importlib.metadata import version

from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.output import readable
from rackcast.pipeline.report.answer import sweep
from rackcast.pipeline.report.answer.parts import Rows, Sheet, percent_along, tick_text
from rackcast.pipeline.report.answer.replay import replay_sheet
from rackcast.pipeline.report.answer.serving import serving_sheet
from rackcast.pipeline.report.answer.training import training_sheet
from rackcast.pipeline.report.pages import render
from rackcast.pipeline.sweeps import Result

EVIDENCE = {
    "validated": "Measured runs cover this job.",
    "extrapolated": "This job lies beyond the measured runs.",
    "modelled": "Its hardware has been measured, but not all of its features.",
    "projected": "No measurement covers part of this job.",
}


def _filled_columns(rows: Rows) -> dict[str, bool]:
    """Each column that has a value, and whether it holds numbers."""
    cells = {name: [row[name] for row in rows if row[name] is not None] for name in rows[0]}
    return {
        name: not isinstance(some[0], str) or some[0].endswith("%") for name, some in cells.items() if some
    }


def _from_files(like: Result) -> list[str]:
    """What `--like` had to assume, and how the job really ran."""
    notes = list(like.get("assumed", ()))
    if like.get("unmodelled"):
        notes.append(f"Not modelled, and may affect speed: {', '.join(like['unmodelled'])}.")
    if (measured := like.get("measured")) and measured["step_time_s"]:
        times = (readable(measured[key]) for key in ("step_time_s", "predicted_step_time_s"))
        notes.append("Your log measures {} s a step, for which we predict {} s.".format(*times))
    return notes


def page_html(points: list[Result], scenarios: list[Scenario | None], command: str) -> str:
    """A point of a sweep that can't run has no scenario."""
    sheet_of: Callable[[Result, Scenario, bool], Sheet]
    if any("replayed_s" in point for point in points):
        sheet_of, view = replay_sheet, sweep.REPLAY
    elif any(scenario and scenario.workload.kind == "serving" for scenario in scenarios):
        sheet_of, view = serving_sheet, sweep.SERVING
    else:
        sheet_of, view = training_sheet, sweep.TRAINING
    best, is_sweep = sweep.best_point(points, scenarios, view), "point" in points[0]
    result, scenario = points[best], scenarios[best]
    assert scenario is not None, "a sweep in which no point can run is an error"
    sheet = sheet_of(result, scenario, not is_sweep)
    if is_sweep:
        sweep.add_sweep(sheet, points, best, view)
    nearest = [
        {"Run": run["run_id"], "Job": run["about"], "Our error": f"{run['predicted_over_measured'] - 1:+.0%}"}
        for run in result.get("nearest_runs", ())
    ]
    warnings = (warning for point in (result, *points) for warning in point.get("warnings", ()))
    return render(
        "answer.html",
        sheet=sheet,
        evidence=result.get("evidence"),
        evidence_text=EVIDENCE.get(result.get("evidence", "")),
        ttft_evidence=result.get("ttft_evidence"),
        typical_error=result.get("typical_error"),
        nearest=nearest,
        warnings=list(dict.fromkeys([*_from_files(result.get("like", {})), *warnings])),
        command=command,
        overrides=result.get("overrides"),
        version=version("rackcast"),
        columns_of=_filled_columns,
        along=percent_along,
        tick_text=tick_text,
    )
