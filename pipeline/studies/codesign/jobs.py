"""Training, RL and serving of current models, on the base system and after each upgrade."""

import json
from dataclasses import replace
from itertools import product

import pandas as pd

from rackcast.models.economics.ownership import capital_usd, gpu_hour_usd
from rackcast.models.rl.evidence import RlEvidence
from rackcast.models.rl.search import RlSearch
from rackcast.models.search import best
from rackcast.models.search.space import Space
from rackcast.models.serving.evidence import evidence as serving_evidence
from rackcast.models.serving.run import OfferedLoad, prepare, traffic_of
from rackcast.models.serving.sizing.candidates import Candidate
from rackcast.models.serving.sizing.survey import Survey, scenario_for
from rackcast.models.serving.tenants import workload_of
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.evidence import evidence
from rackcast.models.units import HOUR_S
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.rl.results import job_of
from rackcast.pipeline.search.display import plan_in_words
from rackcast.pipeline.studies.codesign import points
from rackcast.pipeline.studies.codesign.compare import ranked_upgrades
from rackcast.pipeline.studies.codesign.searches import EVERY_PLAN
from rackcast.pipeline.studies.codesign.tables import JOB_ROADMAP, JOB_RUNS
from rackcast.pipeline.workflow.frames import only_columns
from rackcast.pipeline.workflow.study import Job, Row, Rows, Shard, step

BASE = "base"
# A job describes itself, so the study's choices in these groups don't reach it.
OWN_GROUPS = ("workload", "plan", "software")
# So high a rate that whole replicas round nothing. Only each GPU's share of it is used.
STEADY_LOAD = {"rate_per_s": 10_000, "requests": 200, "arrival_cv": 0}


def _scenario(experiment: Experiment, settings: points.Settings) -> Scenario:
    choices = {k: v for k, v in experiment.choices.items() if k.partition(".")[0] not in OWN_GROUPS}
    wanted = {**EVERY_PLAN, "search.top": 1, **settings}
    return points.scenario_at(replace(experiment, choices=choices), wanted)


def shards(experiment: Experiment) -> list[Shard]:
    params, found = experiment.params, []
    system = {"hardware": experiment.axis("hardware")[0], "topology": params.base_topology}
    for (job, settings), model in product(params.jobs.items(), dict.fromkeys(params.job_models)):
        (precision,) = experiment.axis("workload.precision", default="bf16")
        if precision == "fp4" and settings.get("workload") == "serving":
            precision = "nvfp4"
        base = {"model": model, "workload.precision": precision, **system, **settings}
        runs = {BASE: base, **points.upgrades(experiment, base, _scenario(experiment, base))}
        found.append(Shard(f"{model}_{job}", {"job": job, "runs": list(runs.items())}))
    return found


def _train(scenario: Scenario) -> Row:
    space = Space.of(scenario)
    if not (space.any_plan() and (plans := best.search(scenario, space=space).best)):
        return {}
    return {
        "plan": plan_in_words(plans[0].plan),
        "tokens_per_s": plans[0].tokens_per_s,
        "typical_error": evidence(plans[0].scenario).typical_error,
    }


def _reinforce(scenario: Scenario, experiment: Experiment) -> Row:
    if not (steps := RlSearch(job_of(scenario, experiment.config_dir)).run(lambda share: None)):
        return {}
    one, runs = steps[0], steps[0].trainer.runs
    trainer = plan_in_words(runs.plan.row(0) | {"dp": runs.dp.item()})
    return {
        "plan": f"{trainer}; engine tp{one.engine.deployment.tp}",
        "tokens_per_s": one.tokens / one.time_s,
        "typical_error": RlEvidence.of(one).typical_error,
    }


def _mean_gpus(candidate: Candidate) -> float:
    return sum(pool.need.mean * pool.shard.gpus for pool in candidate.pools)


def _serve(scenario: Scenario) -> Row:
    """Output tokens, with every replica as full as its targets allow."""
    loaded = scenario.changed(workload=workload_of(scenario).changed(**STEADY_LOAD))
    traffic = traffic_of(loaded, {})
    requests = traffic.requests
    survey = Survey(loaded, traffic.services[0], [requests], lenders=False, is_free=True)
    if (winner := min(survey.candidates(), key=_mean_gpus, default=None)) is None:
        return {}
    per_gpu = int(requests.output_tokens.sum()) / requests.span_s / _mean_gpus(winner)
    # The error is that of one replica of each pool, at its share of the load.
    one = replace(
        winner.service,
        shard=winner.decode.shard,
        prefill_shard=winner.prefill.shard if winner.prefill else None,
        prefill_replicas=int(winner.prefill is not None),
        rate_per_s=STEADY_LOAD["rate_per_s"] / winner.decode.need.mean,
    )
    idle = prepare(scenario_for(loaded, one, False), OfferedLoad([one], requests))
    shards = (pool.shard for pool in winner.pools)
    return {
        "plan": "; prefill ".join(f"tp{s.tp} pp{s.pp} ep{s.ep} attention_dp{s.attention_dp}" for s in shards),
        "tokens_per_s": per_gpu * scenario.topology.gpus,
        "typical_error": serving_evidence(idle).typical_error,
    }


def _best(scenario: Scenario, experiment: Experiment) -> Row:
    """Empty where no plan fits, or meets the targets."""
    if scenario.workload.kind == "serving":
        return _serve(scenario)
    return _reinforce(scenario, experiment) if scenario.training.rl else _train(scenario)


@step("analytical_runs", JOB_RUNS, shards=shards, uses=("scenario",))
def run_jobs(job: Job) -> dict[str, Rows]:
    rows = [
        {"model": settings["model"], "job": job.args["job"], "series": name}
        | {"settings": points.key_of(settings)}
        | _best(_scenario(job.experiment, settings), job.experiment)
        for name, settings in job.args["runs"]
    ]
    return {JOB_RUNS.name: only_columns(JOB_RUNS, rows)}


@step("analytical_runs", JOB_ROADMAP, reads=(JOB_RUNS,))
def price_jobs(job: Job) -> dict[str, Rows]:
    runs = job.tables[JOB_RUNS.name]
    systems = [_scenario(job.experiment, json.loads(settings)) for settings in runs["settings"]]
    usd_per_s = pd.Series([one.topology.gpus * gpu_hour_usd(one) / HOUR_S for one in systems], runs.index)
    runs = runs.assign(
        case=runs["job"] + " of " + runs["model"],
        capital_usd=[capital_usd(one) for one in systems],
        cost_usd_per_billion_tokens=1e9 * usd_per_s / runs["tokens_per_s"],
    )
    is_base = runs["series"] == BASE
    return {JOB_ROADMAP.name: only_columns(JOB_ROADMAP, ranked_upgrades(runs[~is_base], runs[is_base]))}
