"""The study's searches, and then the price of each winner. A new price repeats only the second."""

import json
from typing import Any

import numpy as np

from rackcast.models.economics.parts import bill_of_materials
from rackcast.models.parallel.runs import Runs
from rackcast.models.search import best
from rackcast.models.search.candidates import candidates
from rackcast.models.search.space import Space
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.evidence import evidence
from rackcast.pipeline.search.display import plan_in_words
from rackcast.pipeline.studies.codesign import points
from rackcast.pipeline.studies.codesign.tables import NEAR_BEST, PLANS, SEARCHES
from rackcast.pipeline.workflow.study import Job, Row, step

RANKS_KEPT = 16
# Future systems get future software, and the ranking is of plans, not of layouts.
EVERY_PLAN = {
    "search.launchable": False,
    "search.memory_margin": 0,
    "search.one_per_layout": False,
    "search.tie_share": 0,
    "search.front_slowdown": 1,
}
FIGURES = (
    "tokens_per_s",
    "mfu",
    "time_limit",
    "step_time_s",
    "peak_memory_gib",
    "goodput",
    "time_to_train_s",
    "cost_usd_per_billion_tokens",
)


def _losses(found: best.Found) -> list[Row]:
    ranks = np.unique(np.geomspace(1, len(found.best), RANKS_KEPT).round().astype(int))
    rates = np.array([plan.tokens_per_s for plan in found.best])
    return [{"rank": rank, "loss_percent": 100 * (1 - rates[rank - 1] / rates[0])} for rank in ranks]


@step("analytical_runs", PLANS, NEAR_BEST, shards=points.shards, uses=("scenario",))
def search(job: Job) -> dict[str, list[Row]]:
    plans, losses = [], []
    found: best.Found | None = None
    for settings, ranked in job.args["searches"]:
        top = job.experiment.params.near_best_plans if ranked else 1
        scenario = points.scenario_at(job.experiment, settings | EVERY_PLAN | {"search.top": top})
        is_same_space = found and found.space.identity == Space.identity_of(scenario)
        space = found.space if found and is_same_space else Space.of(scenario)
        # A batch can be too small for the largest clusters. Those points stay blank.
        found = best.search(scenario, found, space=space) if space.any_plan() else None
        winner = found.best[0].plan if found and found.best else None
        plans.append({"settings": points.key_of(settings), "plan": json.dumps(winner)})
        if ranked and found and winner:
            losses += [ranked | loss for loss in _losses(found)]
    return {PLANS.name: plans, NEAR_BEST.name: losses}


def _system(scenario: Scenario) -> Row:
    parts = bill_of_materials(scenario)
    capital_usd = sum(part.usd for part in parts.values())
    return {
        "hardware": scenario.hardware.name,
        "topology": scenario.topology.name,
        "gpus": scenario.topology.gpus,
        "capital_usd": capital_usd,
        "network_usd": capital_usd - parts["gpus"].usd - parts["servers"].usd,
        "scaleout_switches": parts["scaleout_switches"].count,
        "optics": parts["scaleout_optics"].count + parts["scaleup_optics"].count,
    }


def _winner(scenario: Scenario, plan: dict[str, Any] | None) -> Row:
    if plan is None:
        return dict.fromkeys(("plan", "typical_error", *FIGURES))
    (priced,) = candidates(Runs.of(scenario.changed(plan=scenario.plan.changed(**plan))))
    figures = {name: getattr(priced, name) for name in FIGURES}
    return {"plan": plan_in_words(plan), "typical_error": evidence(priced.scenario).typical_error, **figures}


@step("analytical_runs", SEARCHES, reads=(PLANS,))
def price(job: Job) -> dict[str, list[Row]]:
    plans, rows = job.tables[PLANS.name].set_index("settings")["plan"], []
    for uses in points.searches(job.experiment):
        settings = uses[0]["settings"]
        scenario = points.scenario_at(job.experiment, settings | EVERY_PLAN)
        winner = _winner(scenario, json.loads(plans[points.key_of(settings)]))
        result = {"model": settings["model"], **_system(scenario), **winner}
        rows += [{key: use[key] for key in ("case", "question", "series", "x")} | result for use in uses]
    return {SEARCHES.name: rows}
