"""The policies side by side: against load, and at their smallest fleets."""

from math import nan

import pandas as pd

from rackcast.models.economics.ownership import gpu_hour_usd
from rackcast.models.serving.run import simulate
from rackcast.models.serving.sizing.sizer import Sizer
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.studies.serving.cases import Row, at_load, focus_shard, outcome, rate_per_s
from rackcast.pipeline.studies.serving.tables import FLEETS, LOADS, SIZED
from rackcast.pipeline.workflow.study import Job, Rows, Shard, shards_over, step


def _policies(experiment: Experiment) -> list[str]:
    """The baselines are always run."""
    return list(dict.fromkeys(("dedicated", "static", "elastic", *experiment.axis("serving_policy"))))


@step(
    "simulated_runs",
    LOADS,
    shards=shards_over("hardware", "topology.gpus"),
    uses=("scenario", "load", "serving_policy"),
)
def sweep_load(job: Job) -> dict[str, list[Row]]:
    rows = []
    for load in job.experiment.axis("load"):
        for policy in _policies(job.experiment):
            scenario, traffic = at_load(job.experiment, load, {**job.args, "serving_policy": policy})
            run = simulate(scenario, traffic)
            case = {"hardware": scenario.hardware.name, "policy": policy, "load": load}
            rows.append(case | {"rate_per_s": rate_per_s(traffic), "fits": not run.unplaced} | outcome(run))
    return {LOADS.name: rows}


def sizing_shards(experiment: Experiment) -> list[Shard]:
    return [
        focus_shard(experiment, f"{hardware}_{load:g}", {"hardware": hardware, "load": load})
        for hardware in experiment.axis("hardware")
        for load in experiment.params.sizing_loads
    ]


@step("simulated_runs", SIZED, shards=sizing_shards, uses=("scenario", "serving_policy"))
def size_fleets(job: Job) -> dict[str, list[Row]]:
    rows = []
    for policy in _policies(job.experiment):
        run = Sizer(*at_load(job.experiment, job.args["load"], {"serving_policy": policy})).size()
        size = {"gpus": run and run.cluster.gpus, "replicas": run and len(run.cluster.replicas)}
        rows.append({**job.args, "policy": policy, **size})
    return {SIZED.name: rows}


@step("analytical_runs", FLEETS, reads=(SIZED,), uses=("scenario", "cost", "hardware"))
def price_fleets(job: Job) -> dict[str, Rows]:
    def usd_per_hour(hardware: str, gpus: int) -> float:
        scenario = job.experiment.scenario({"hardware": hardware, "topology.gpus": gpus, "security": "none"})
        return gpus * float(gpu_hour_usd(scenario))

    sized = job.tables[SIZED.name]
    fleets = sized[["hardware", "gpus"]].itertuples(index=False)
    prices = [nan if pd.isna(gpus) else usd_per_hour(hardware, int(gpus)) for hardware, gpus in fleets]
    return {FLEETS.name: sized.assign(cost_usd_per_hour=prices)}
