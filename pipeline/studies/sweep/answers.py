"""Answers a shard of points. A point that can't run keeps its row, with the reason."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from rackcast.models.errors import InputError
from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.commands.estimate import estimate_scenario
from rackcast.pipeline.studies.sweep.tables import (
    FIRST_ANSWER,
    POINTS,
    SERVING_ANSWERS,
    SERVING_POINTS,
    TRAINING_ANSWERS,
    axis_columns,
)
from rackcast.pipeline.workflow.study import Columns, Job, Rows

Answer = Mapping[str, Any]


def training_points(job: Job) -> dict[str, Rows]:
    answer = {"estimate": estimate_scenario, "search": _best_plan, "simulate": _simulated}
    return {POINTS.name: _rows(job, answer[job.experiment.params.command], TRAINING_ANSWERS)}


def serving_points(job: Job) -> dict[str, Rows]:
    from rackcast.pipeline.serving import search_serving, simulate_serving

    answer = search_serving if job.experiment.params.command == "search" else simulate_serving
    rows = _rows(job, lambda scenario: answer(scenario, job.experiment.config_dir), SERVING_ANSWERS)
    return {SERVING_POINTS.name: rows}


def _rows(job: Job, answer: Callable[[Scenario], Answer], columns: Columns) -> list[dict[str, Any]]:
    types = axis_columns(job.experiment)
    rows = []
    for point in job.experiment.grid.points(job.args["start"], job.args["stop"]):
        try:
            scenario = job.experiment.scenario(point)
            result = {"gpus": scenario.topology.gpus, **answer(scenario)}
            result[FIRST_ANSWER] = " ".join(f"{k}={_text(v)}" for k, v in (result.get("plan") or {}).items())
        except InputError as error:
            result = {"error": str(error)}
        axes = {key: _text(value) if types[key] is str else value for key, value in point.items()}
        rows.append({**axes, **{column: result.get(column) for column in columns}})
    return rows


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _best_plan(scenario: Scenario) -> Answer:
    from rackcast.pipeline.commands.search import search_scenario

    best = search_scenario(scenario)["best"]
    if not best:
        raise InputError("No plan fits in memory.")
    plan = best[0]["plan"]
    return {**estimate_scenario(scenario.changed(plan=plan)), "plan": plan}


def _simulated(scenario: Scenario) -> Answer:
    from rackcast.pipeline.commands.simulate import simulate_scenario

    return simulate_scenario(scenario)
