"""Training end to end: the best plan without security under each mode, and the best plan under it."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from rackcast.models.parallel.runs import Runs
from rackcast.models.search.best import search
from rackcast.models.search.candidates import Candidate, candidates
from rackcast.models.security.support import security_evidence
from rackcast.models.simulation.step import simulate_step
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.memory import peak_memory
from rackcast.models.training.secured import tuned
from rackcast.models.units import BILLION
from rackcast.pipeline.studies.confidential import tables as t
from rackcast.pipeline.studies.confidential.cases import is_supported, secured_scenarios
from rackcast.pipeline.studies.confidential.switches import saving_rows, sensitivity_rows, switch_rows
from rackcast.pipeline.workflow.study import Job, Row, Rows, shards_over, step

CASES = shards_over("hardware", "topology.gpus", "model")
_EVERY_CASE = ("scenario", "hardware", "model", "security")
_MAP_AXES = ("params.engine_gb_per_s", "params.sm_shares")
_ONLY_THE_BEST = {"search.top": 1, "search.front_slowdown": 1, "search.tie_share": 0}


def _best(scenario: Scenario) -> Candidate | None:
    return next(iter(search(scenario).best), None)


def _with_plan(scenario: Scenario, plan: Mapping[str, Any]) -> Scenario:
    return scenario.changed(plan=scenario.plan.changed(**plan))


def _estimated(scenario: Scenario, plan: Mapping[str, Any]) -> Candidate:
    return candidates(Runs.of(_with_plan(scenario, plan)))[0]


def _cost_usd(priced: Candidate) -> float:
    return priced.cost_usd_per_billion_tokens * priced.searched.training.tokens / BILLION


def _overrides(plan: Mapping[str, Any]) -> str:
    return " ".join(f"plan.{key}={value}".lower().replace(" ", "") for key, value in plan.items())


def _plan_text(plan: Mapping[str, Any]) -> str:
    words = [f"{key}{plan[key]}" for key in ("dp", "tp", "pp", "vpp", "cp", "ep", "etp") if plan[key] > 1]
    words += [f"zero{plan['zero_stage']}", f"micro_batch={plan['micro_batch']}"]
    unusual = (key for key in ("recompute", "offload", "bucket_mib") if plan[key] not in ("none", "auto"))
    return " ".join([*words, *(f"{key}={plan[key]}".removesuffix(".0") for key in unusual)])


def _added_s(secure: Candidate, plain: Candidate) -> Row:
    added = {name: secure.breakdown_s[name] - plain.breakdown_s[name] for name in plain.breakdown_s}
    grouped = {part: sum(added.pop(name) for name in names) for part, names in t.PARTS.items()}
    return {f"added_{part}_s": value for part, value in (grouped | {"other": sum(added.values())}).items()}


def _end_to_end_row(same: Candidate, best: Candidate | None, plain: Candidate) -> Row:
    security = same.searched.security
    return {
        "security": security.name,
        "ships": security.traits.ships,
        "evidence": security_evidence(same.searched),
        "fits": bool(peak_memory(Runs.of(same.searched)).fits.all()),
        "step_time_s": same.step_time_s,
        "slowdown": same.step_time_s / plain.step_time_s,
        "added_cost_usd": _cost_usd(same) - _cost_usd(plain),
        **_added_s(same, plain),
        "replanned_step_time_s": best and best.step_time_s,
        "replanned_slowdown": best and best.step_time_s / plain.step_time_s,
        "replanned_added_cost_usd": best and _cost_usd(best) - _cost_usd(plain),
        "replanned_cost_usd_per_billion_tokens": best and best.cost_usd_per_billion_tokens,
    }


def _plan_row(best: Candidate, same: Candidate, plain: Candidate) -> Row:
    security, protection = best.searched.security, tuned(Runs.of(best.scenario)).links.protection
    return {
        "security": security.name,
        "plan": _plan_text(best.plan),
        "sm_share": np.asarray(protection.ciphers.sm_share).item()
        if protection and security.idle_sms
        else None,
        "slowdown": best.step_time_s / plain.step_time_s,
        "gain": 1 - best.step_time_s / same.step_time_s,
    }


@step("analytical_runs", t.FOUND, t.PLANS, shards=CASES, uses=("scenario", "security"))
def train_secured(job: Job) -> dict[str, Rows]:
    """One model on one cluster: the best plan without security, and under each mode."""
    experiment, hardware, gpus = job.experiment, job.args["hardware"], job.args["topology.gpus"]
    case, found, plans = {"cluster": f"{gpus} x {hardware}", "model": job.args["model"]}, [], []

    def record(mode: str, best: Candidate | None, slowdown: float) -> None:
        searched = {"security": mode, "plan": json.dumps(best and best.plan), "slowdown": slowdown}
        found.append(case | {"hardware": hardware, "gpus": gpus} | searched)

    record("none", plain := _best(experiment.scenario(_ONLY_THE_BEST, {"security": "none"})), 1.0)
    if plain is None:
        return {t.FOUND.name: found}
    plans.append(_plan_row(plain, plain, plain))
    for scenario in secured_scenarios(experiment, _ONLY_THE_BEST):
        same, best = _estimated(scenario, plain.plan), _best(scenario)
        record(scenario.security.name, best, same.step_time_s / plain.step_time_s)
        plans += [_plan_row(best, same, plain)] if best else []
    return {t.FOUND.name: found, t.PLANS.name: [case | row for row in plans]}


def _found(job: Job) -> Iterator[tuple[Row, Row, Row | None, float]]:
    """Each search's case, settings, best plan and slowdown. Each case starts with security off."""
    for row in job.tables[t.FOUND.name].to_dict("records"):
        point = {key: row[key] for key in ("hardware", "model", "security")} | {"topology.gpus": row["gpus"]}
        case = {"cluster": row["cluster"], "model": row["model"]}
        yield case, point, json.loads(row["plan"]), row["slowdown"]


@step("analytical_runs", t.BASELINES, t.END_TO_END, reads=(t.FOUND,), uses=(*_EVERY_CASE, "cost"))
def price_secured(job: Job) -> dict[str, Rows]:
    """The plans that were found, at this run's prices."""
    baselines, secured = [], []
    for case, point, plan, _ in _found(job):
        scenario = job.experiment.scenario(point)
        best = _estimated(scenario, plan) if plan else None
        if not scenario.security.enabled:
            plain = best
            priced = {"step_time_s": best and best.step_time_s, "cost_usd": best and _cost_usd(best)}
            baselines.append(case | priced | {"overrides": _overrides(plan or {})})
        elif plain:
            secured.append(case | _end_to_end_row(_estimated(scenario, plain.plan), best, plain))
    return {t.BASELINES.name: baselines, t.END_TO_END.name: secured}


def _encrypted(job: Job, point: Row, plan: Row, changes: Mapping[str, Any]) -> Scenario:
    return _with_plan(job.experiment.scenario(point, {"security": "link_gcm"}, changes), plan)


@step(
    "analytical_runs", t.SWITCHES, t.SAVINGS, t.SENSITIVITY, reads=(t.FOUND,), uses=(*_EVERY_CASE, *_MAP_AXES)
)
def co_encrypt(job: Job) -> dict[str, Rows]:
    """What co-encryption saves, with the plan that is best without security."""
    switches, savings, varied = [], [], []
    for case, point, plan, _ in _found(job):
        if plan and point["security"] == "none":
            encrypted = partial(_encrypted, job, point, plan)
            if is_supported(encrypted({})):
                switches += [case | row for row in switch_rows(encrypted)]
                savings += [case | row for row in saving_rows(encrypted, job.experiment.params)]
                varied += [case | row for row in sensitivity_rows(encrypted, job.experiment.params)]
    return {t.SWITCHES.name: switches, t.SAVINGS.name: savings, t.SENSITIVITY.name: varied}


@step(
    "simulated_runs",
    t.SIMULATED,
    reads=(t.FOUND,),
    shards=CASES,
    uses=("scenario", "security"),
    reads_own_shard=True,
)
def simulate_secured(job: Job) -> dict[str, Rows]:
    """The plan that is best without security, in the event simulator under each mode."""
    (case, plain, plan, _), *secured = _found(job)
    if plan is None:
        return {}
    plain_s, rows = simulate_step(_with_plan(job.experiment.scenario(plain), plan)).step_time_s, []
    for _, point, _, estimated in secured:
        scenario = _with_plan(job.experiment.scenario(point), plan)
        mode = {"security": scenario.security.name, "evidence": security_evidence(scenario)}
        simulated = simulate_step(scenario).step_time_s / plain_s
        rows.append(case | mode | {"estimated_slowdown": estimated, "simulated_slowdown": simulated})
    return {t.SIMULATED.name: rows}
