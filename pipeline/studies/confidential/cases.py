"""What the study's steps share: which modes a cluster can run, and a plan's price."""

from collections.abc import Iterator, Mapping
from typing import Any

from rackcast.models.errors import InputError
from rackcast.models.security.support import check_supported
from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.workflow.study import Shard

Row = dict[str, Any]
CLUSTER_KEYS = ("hardware", "topology.gpus")


def cluster_name(point: Mapping[str, Any]) -> str:
    return f"{point['topology.gpus']} x {point['hardware']}"


def cluster_shards(experiment: Experiment) -> list[Shard]:
    points = {cluster_name(point): point for point in experiment.points(*CLUSTER_KEYS)}
    return [Shard(name, point) for name, point in points.items()]


def is_supported(scenario: Scenario) -> bool:
    try:
        check_supported(scenario)
    except InputError:
        return False
    return True


def secured_scenarios(experiment: Experiment, *changes: str | Mapping[str, Any]) -> Iterator[Scenario]:
    """A scenario for each mode of the experiment that this cluster can run."""
    scenarios = (experiment.scenario(*changes, {"security": mode}) for mode in experiment.axis("security"))
    return (scenario for scenario in scenarios if scenario.security.enabled and is_supported(scenario))
