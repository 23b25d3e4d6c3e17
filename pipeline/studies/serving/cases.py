"""The scenarios that the study's steps have in common."""

from collections.abc import Mapping
from typing import Any

from rackcast.models.errors import InputError
from rackcast.models.serving.run import OfferedLoad, ServingRun, simulate
from rackcast.models.serving.summary import summarise
from rackcast.models.serving.tenants import workload_of
from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.config.scenarios import build_scenario
from rackcast.pipeline.serving import load_traffic
from rackcast.pipeline.studies.serving.tables import OUTCOME
from rackcast.pipeline.workflow.study import Shard

Row = dict[str, Any]
# What a step's jobs use, if they run the focus cluster or only fixed cases.
FOCUS_USES, FIXED_USES = ("scenario", "params.focus_load"), ("calibration", "seed")


def focus(experiment: Experiment) -> Row:
    """The cluster of the figures that show one case."""
    return {
        "hardware": experiment.axis("hardware")[0],
        "topology.gpus": experiment.axis("topology.gpus")[-1],
        "security": "none",
    }


def focus_shard(experiment: Experiment, name: str = "", args: Row | None = None) -> Shard:
    """A job that is given only the focus cluster, or the one that `args` makes of it."""
    cluster = focus(experiment) | (args or {})
    return Shard(name, args or {}, axes={key: [cluster[key]] for key in ("hardware", "topology.gpus")})


def one_focus_shard(experiment: Experiment) -> list[Shard]:
    return [focus_shard(experiment)]


def at_load(experiment: Experiment, load: float, changes: Mapping[str, Any]) -> tuple[Scenario, OfferedLoad]:
    """The focus cluster with `changes`, and its traffic at `load` times the workload's own rate."""
    scenario = experiment.scenario(focus(experiment) | dict(changes))
    workload = workload_of(scenario)
    if workload.concurrency or workload.offline:
        raise InputError(
            "experiment=serving varies the rate, so it can't take workload.concurrency or offline."
        )
    traffic, _ = load_traffic(scenario, experiment.catalogue)
    own_per_s = rate_per_s(traffic) if workload.trace else sum(one.rate_per_s for one in traffic.services)
    scenario = scenario.changed(workload=workload.changed(rate_per_s=load * own_per_s))
    return scenario, load_traffic(scenario, experiment.catalogue)[0]


def fixed_case(experiment: Experiment, policy: str, settings: Row) -> Scenario:
    """On two H100s unless it says otherwise, whatever the study's own cluster and tenants."""
    assert experiment.catalogue
    shared = {key: value for key, value in experiment.choices.items() if key in FIXED_USES}
    base = {"workload": "serving", "topology.gpus": 2, "serving_policy": policy}
    return build_scenario(shared | base | settings, experiment.catalogue)


def run_of(scenario: Scenario, experiment: Experiment) -> ServingRun:
    return simulate(scenario, load_traffic(scenario, experiment.catalogue)[0])


def rate_per_s(traffic: OfferedLoad) -> float:
    return len(traffic.requests) / traffic.requests.span_s if traffic.requests.span_s else float("nan")


def outcome(run: ServingRun) -> Row:
    summary = summarise(run)
    return {key: summary[key] for key in OUTCOME}
