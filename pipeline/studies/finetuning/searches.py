"""The study's searches: each fine-tuning job, and each model's RL step. Prices come last."""

import json
from math import log2
from typing import Any

import numpy as np

from rackcast.models.blocks import parameter_count
from rackcast.models.parallel.runs import Runs
from rackcast.models.rl.evidence import RlEvidence
from rackcast.models.rl.search import RlSearch
from rackcast.models.rl.step import WholeStep
from rackcast.models.search.best import search
from rackcast.models.search.candidates import candidates
from rackcast.models.search.pricing import run_cost
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.evidence import evidence
from rackcast.models.units import BILLION, HOUR_S
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.output import plain
from rackcast.pipeline.rl.results import job_of
from rackcast.pipeline.search.display import plan_in_words
from rackcast.pipeline.studies.finetuning.tables import FOUND_JOBS, FOUND_RL_STEPS, JOBS, METHODS, RL_STEPS
from rackcast.pipeline.workflow.frames import only_columns
from rackcast.pipeline.workflow.study import Job, Row, Rows, shards_over, step

ONLY_THE_BEST = {"search.top": 1, "search.front_slowdown": 1}


def _best_job(scenario: Scenario) -> Row:
    """In HBM alone if it can be, since offloading depends on a host that the study only assumes."""
    in_hbm = search(scenario.changed(plan=scenario.plan.changed(offload="none"))).best
    if not (best := in_hbm or search(scenario).best):
        return {"fits": False, "offloads": False}
    winner = best[0]
    return {
        "fits": True,
        "offloads": not in_hbm,
        "plan": plan_in_words(winner.plan),
        "peak_memory_gib": winner.peak_memory_gib,
        "step_time_s": winner.step_time_s,
        "plan_json": json.dumps(plain(winner.plan)),
        "evidence": evidence(winner.scenario).level,
    }


def _job_at(experiment: Experiment, method: str, cluster: Row) -> Scenario:
    return experiment.scenario(ONLY_THE_BEST | {"workload": METHODS[method]} | cluster)


@step("analytical_runs", FOUND_JOBS, shards=shards_over("model", "topology.gpus"), uses=("scenario",))
def tune(job: Job) -> dict[str, Rows]:
    rows = []
    for method in METHODS:
        scenario = _job_at(job.experiment, method, {})
        case = {"model": scenario.model.name, "hardware": scenario.hardware.name, "method": method}
        rows.append(
            case | {"gpus": scenario.topology.gpus, "tokens": scenario.training.tokens} | _best_job(scenario)
        )
    return {FOUND_JOBS.name: only_columns(FOUND_JOBS, rows)}


def _step_row(one: WholeStep) -> Row:
    job, runs = one.job, one.trainer.runs
    parts_s = {name: phase.time_s for name, phase in one.phases.items()}
    return {
        "model": job.scenario.model.name,
        "gpus": job.gpus,
        "placement": job.placement,
        "generation_gpus": job.generation_gpus,
        "engine_tp": one.engine.deployment.tp,
        "plan": plan_in_words(runs.plan.row(0) | {"dp": runs.dp.item()}),
        "step_time_s": one.time_s,
        "generation_s": parts_s["generation"] - one.generation.tail_s,
        "tail_s": one.generation.tail_s,
        "scoring_s": parts_s["old_log_probs"] + parts_s["reference_log_probs"],
        "update_s": parts_s["update"],
        "handover_s": parts_s["weight_sync"] + parts_s["switch"],
        "energy_j": one.energy_j,
        "mean_tokens": job.settings.prompt_tokens + job.mean_answer_tokens,
        "evidence": RlEvidence.of(one).whole.level,
    }


def _rl_at(experiment: Experiment, cluster: Row) -> Scenario:
    params = experiment.params
    sizes = {"workload.global_batch": params.rl_answers, "workload.seq_len": params.rl_seq_len}
    return experiment.scenario({"workload": "rl", "software": params.rl_software} | sizes | cluster)


@step("analytical_runs", FOUND_RL_STEPS, shards=shards_over("model"), uses=("scenario", "params"))
def reinforce(job: Job) -> dict[str, Rows]:
    server = job.experiment.scenario({"topology.gpus": 1})
    wanted = parameter_count(server.model) / BILLION * job.experiment.params.rl_gpus_per_billion_parameters
    scenario = _rl_at(job.experiment, {"topology.gpus": max(2 ** round(log2(wanted)), server.gpus_per_node)})
    rl_job = job_of(scenario, job.experiment.config_dir)
    best: dict[str, WholeStep] = {}
    for one in RlSearch(rl_job).run(lambda share: None):
        best.setdefault(one.job.placement, one)
    return {FOUND_RL_STEPS.name: [_step_row(best[name]) for name in rl_job.loop.placements if name in best]}


def _job_price(experiment: Experiment, row: Row) -> Row:
    scenario = _job_at(experiment, row["method"], {"model": row["model"], "topology.gpus": row["gpus"]})
    (priced,) = candidates(
        Runs.of(scenario.changed(plan=scenario.plan.changed(**json.loads(row["plan_json"]))))
    )
    usd = priced.cost_usd_per_billion_tokens * row["tokens"] / BILLION
    return {"hours": priced.time_to_train_s / HOUR_S, "cost_usd": usd}


def _rl_price(experiment: Experiment, row: Row) -> Row:
    scenario = _rl_at(experiment, {"model": row["model"], "topology.gpus": row["gpus"]})
    runs = Runs.of(scenario.changed(workload=scenario.training.changed(seq_len=row["mean_tokens"])))
    cost = run_cost(runs, np.asarray(row["step_time_s"]), np.asarray(row["energy_j"]))
    return {"cost_usd_per_billion_tokens": float(cost.cost_usd_per_billion_tokens)}


@step(
    "analytical_runs",
    JOBS,
    RL_STEPS,
    reads=(FOUND_JOBS, FOUND_RL_STEPS),
    uses=("scenario", "cost", "model", "params"),
)
def price(job: Job) -> dict[str, Rows]:
    found: dict[str, Any] = {name: table.to_dict("records") for name, table in job.tables.items()}
    jobs = [row | _job_price(job.experiment, row) if row["fits"] else row for row in found[FOUND_JOBS.name]]
    models = job.experiment.axis("model")
    jobs.sort(key=lambda row: (models.index(row["model"]), list(METHODS).index(row["method"]), row["gpus"]))
    steps = [row | _rl_price(job.experiment, row) for row in found[FOUND_RL_STEPS.name]]
    return {JOBS.name: only_columns(JOBS, jobs), RL_STEPS.name: only_columns(RL_STEPS, steps)}
