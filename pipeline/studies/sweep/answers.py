"""Answers a shard of points. A point that can't run keeps its row, with the reason."""

import json
import shlex
from collections.abc import Callable
from functools import partial
from typing import Any

from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.batches import Batched
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.config.grid import Point
from rackcast.pipeline.config.overrides import parse_overrides
from rackcast.pipeline.estimating import estimator
from rackcast.pipeline.output import readable
from rackcast.pipeline.studies.sweep.tables import (
    FIRST_ANSWER,
    PLAN_ANSWERS,
    PLANS,
    POINTS,
    SERVING_ANSWERS,
    SERVING_POINTS,
    TRAINING_ANSWERS,
    axis_columns,
)
from rackcast.pipeline.workflow.study import Columns, Job, Rows

Answer = dict[str, Any]


def training_points(job: Job) -> dict[str, Rows]:
    is_simulated = job.experiment.params.command == "simulate"
    answer = partial(_simulated, job.experiment) if is_simulated else _estimator(job.experiment)
    return {POINTS.name: _rows(job, answer, TRAINING_ANSWERS)}


def best_plans(job: Job) -> dict[str, Rows]:
    return {PLANS.name: _rows(job, partial(_best_plan, job.experiment), PLAN_ANSWERS)}


def planned_points(job: Job) -> dict[str, Rows]:
    """Each point's best plan, estimated at this experiment's prices."""
    found = iter(
        job.tables[PLANS.name].fillna({"overrides": "", "warnings": "", "error": ""}).to_dict("records")
    )

    def answer(point: Point) -> Answer:
        searched = next(found)
        if not searched["overrides"]:
            return {"error": searched["error"]} if searched["error"] else {"fits": False}
        best = _estimator(job.experiment)(point | parse_overrides(shlex.split(searched["overrides"])))
        warnings = list(dict.fromkeys([*searched["warnings"].splitlines(), *best["warnings"]]))
        return {**best, FIRST_ANSWER: searched["overrides"].replace("plan.", ""), "warnings": warnings}

    return {POINTS.name: _rows(job, answer, TRAINING_ANSWERS)}


def serving_points(job: Job) -> dict[str, Rows]:
    return {SERVING_POINTS.name: _rows(job, partial(_served, job.experiment), SERVING_ANSWERS)}


def _rows(job: Job, answer: Callable[[Point], Answer], columns: Columns) -> list[dict[str, Any]]:
    as_text = job.args.get(
        "as_text", [key for key, kind in axis_columns(job.experiment).items() if kind is str]
    )
    rows = []
    points = list(job.experiment.grid.points())
    for point, result in zip(points, Batched.of(answer).each(points), strict=True):
        result = {**result, "warnings": "\n".join(result.get("warnings", ())) or None}
        axes = {key: _text(value) if key in as_text else value for key, value in point.items()}
        rows.append({**axes, **{column: result.get(column) for column in columns}})
    return rows


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _described(scenario: Scenario, result: Answer) -> Answer:
    low_s, high_s = result.get("step_time_interval_s") or (None, None)
    return {"gpus": scenario.topology.gpus, "step_time_low_s": low_s, "step_time_high_s": high_s, **result}


def _estimator(experiment: Experiment) -> Batched[Point]:
    return estimator(experiment.config_dir).then(_described).after(experiment.scenario)


def _best_plan(experiment: Experiment, point: Point) -> Answer:
    from rackcast.pipeline.commands.search import search_scenario

    # Only the winner is kept, and the search is quicker for knowing that.
    found = search_scenario(
        experiment.scenario(point | {"search.top": 1, "search.front_slowdown": 1}), experiment.config_dir
    )
    return found if found["best"] else {"error": found["reason"]} if found.get("budget_options") else {}


def _simulated(experiment: Experiment, point: Point) -> Answer:
    from rackcast.pipeline.commands.simulate import simulate_scenario

    scenario = experiment.scenario(point)
    return _described(scenario, simulate_scenario(scenario, None, experiment.config_dir))


def _served(experiment: Experiment, point: Point) -> Answer:
    from rackcast.pipeline.search.fleet import search_serving
    from rackcast.pipeline.serving import simulate_serving

    scenario = experiment.scenario(point)
    answer = search_serving if experiment.params.command == "search" else simulate_serving
    result = _described(scenario, answer(scenario, experiment.catalogue))
    low, high = result.get("output_tokens_per_s_interval") or (None, None)
    return {
        "fits": result.get("feasible"),
        "output_tokens_per_s_low": low,
        "output_tokens_per_s_high": high,
        **result,
        FIRST_ANSWER: readable(result["plan"]) if result.get("plan") else None,
    }
