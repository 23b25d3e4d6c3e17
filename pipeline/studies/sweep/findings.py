"""What any sweep shows: its best points, what each axis is worth, and the points that can't run."""

from collections.abc import Iterator

import pandas as pd

from rackcast.pipeline.output import readable
from rackcast.pipeline.studies.sweep.tables import FIRST_ANSWER, POINTS, SERVING_POINTS, usable, varied_axes
from rackcast.pipeline.workflow.study import Basis, Finding, Tables

# Column, whether more is better, what its best point is called, and its unit.
Goal = tuple[str, bool, str, str]
TRAINING_GOALS: list[Goal] = [
    ("tokens_per_s", True, "Fastest", "tokens/s"),
    ("cost_usd_per_billion_tokens", False, "Cheapest", "USD per billion tokens"),
    ("tokens_per_joule", True, "Least energy", "tokens/J"),
]
SERVING_GOALS: list[Goal] = [
    ("output_tokens_per_s", True, "Most throughput", "output tokens/s"),
    ("ttft_p99_ms", False, "Quickest first token", "ms at the 99th percentile"),
    ("gpus", False, "Smallest fleet", "GPUs"),
]
POWER_LIMIT = "hardware.power_limit_w"
MOST_POINTS_STATED = 4


def training_findings(tables: Tables) -> list[Finding]:
    points = tables[POINTS.name]
    return [*_confidential(usable(points), varied_axes(points)), *_findings(points, TRAINING_GOALS)]


def serving_findings(tables: Tables) -> list[Finding]:
    return _findings(tables[SERVING_POINTS.name], SERVING_GOALS)


def _findings(points: pd.DataFrame, goals: list[Goal]) -> list[Finding]:
    axes, good = varied_axes(points), usable(points)
    distinct = [goal for goal in goals if good[goal[0]].nunique() > (len(good) > 1 and goal != goals[0])]
    best = [_best(good, axes, goal) for goal in distinct]
    return [
        *best,
        *_fastest_plan(good, goals[0][0]),
        *_effects(good, axes, goals[0][0]),
        *_left_out(points, good),
    ]


def _basis(points: pd.DataFrame) -> Basis:
    if "evidence" not in points:
        return "simulated"
    return "projected" if (points["evidence"] == "projected").any() else "modelled"


def _best(points: pd.DataFrame, axes: list[str], goal: Goal) -> Finding:
    column, more_is_better, name, unit = goal
    best = points.sort_values(column, ascending=not more_is_better, kind="stable").head(1)
    row = best.astype(object).iloc[0]
    where = f", at {readable(dict(row[axes]))}" if axes else ""
    return Finding(f"{name}: {readable(row[column])} {unit}{where}.", _basis(best), headline=True)


def _confidential(points: pd.DataFrame, axes: list[str]) -> Iterator[Finding]:
    """The best points are never the protected ones, so those are stated too: at the lowest power limit."""
    if "security" not in axes or "none" not in set(points["security"]):
        return
    points = points[points["security"] != "none"]
    if POWER_LIMIT in axes:
        points = points[points[POWER_LIMIT] == points[POWER_LIMIT].min()]
    for row in points.to_dict("records") if len(points) <= MOST_POINTS_STATED else ():
        answers = (
            f"{readable(row[goal])} {unit}" for goal, _, _, unit in TRAINING_GOALS if pd.notna(row[goal])
        )
        plan = f" Its best plan is `{row[FIRST_ANSWER]}`." if pd.notna(row[FIRST_ANSWER]) else ""
        text = f"At {readable({axis: row[axis] for axis in axes})}: {', '.join(answers)}.{plan}"
        yield Finding(text, _basis(pd.DataFrame([row])), headline=True)


def _fastest_plan(points: pd.DataFrame, column: str) -> Iterator[Finding]:
    best = (
        points.dropna(subset=[FIRST_ANSWER, column])
        .sort_values(column, ascending=False, kind="stable")
        .head(1)
    )
    for plan in best[FIRST_ANSWER]:
        yield Finding(f"The plan with the most throughput is `{plan}`.", _basis(best))


def _effects(points: pd.DataFrame, axes: list[str], column: str) -> Iterator[Finding]:
    """Each axis's last value against its first, between points that differ in nothing else."""
    for axis in axes:
        values = points[axis].unique()
        if len(values) < 2:
            continue
        ends = [points[points[axis] == value].assign(_all=0) for value in (values[0], values[-1])]
        pairs = ends[0].merge(ends[1], on=["_all", *(other for other in axes if other != axis)])
        ratios = (pairs[f"{column}_y"] / pairs[f"{column}_x"]).dropna()
        if len(ratios):
            span = " to ".join(dict.fromkeys(f"{ratio:.2f}" for ratio in (ratios.min(), ratios.max())))
            text = (
                f"{axis}={readable(values[-1])} gives {span} times the throughput of {readable(values[0])}."
            )
            yield Finding(text, _basis(pd.concat(ends)), headline=True)


def _left_out(points: pd.DataFrame, good: pd.DataFrame) -> Iterator[Finding]:
    errors = points["error"].dropna()
    total = f"of {len(points):,} points"
    if too_large := len(points) - len(good) - len(errors):
        yield Finding(f"{too_large:,} {total} don't fit in memory.", _basis(points), headline=True)
    if len(errors):
        yield Finding(
            f"{len(errors):,} {total} can't run. The first: {errors.iloc[0]}", "modelled", headline=True
        )
