"""The sweep's settings, and how its points are split into jobs."""

from typing import Literal

from pydantic import Field

from rackcast.models.errors import InputError
from rackcast.models.specs.base import Count, Spec
from rackcast.pipeline.config.catalogue import DEFAULTS
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.workflow.study import Shard

# Several seconds of work each, since a job takes about one to start.
POINTS_PER_SHARD = {"estimate": 500, "search": 4, "simulate": 4}
MAX_SHARDS = 10_000


class SweepParams(Spec):
    command: Literal["estimate", "search", "simulate"] = Field(
        "estimate", description="What answers at each point. After `search`, the best plan is estimated."
    )
    points_per_shard: Count | None = Field(
        None, description="Points in a job; null takes 500 estimates or 4 others."
    )


def analytical_shards(experiment: Experiment) -> list[Shard]:
    is_analytical = not _is_serving(experiment) and experiment.params.command != "simulate"
    return _shards(experiment) if is_analytical else []


def simulated_shards(experiment: Experiment) -> list[Shard]:
    is_simulated = not _is_serving(experiment) and experiment.params.command == "simulate"
    return _shards(experiment) if is_simulated else []


def serving_shards(experiment: Experiment) -> list[Shard]:
    if not _is_serving(experiment):
        return []
    if experiment.params.command == "estimate":
        raise InputError(
            "A serving workload is simulated. Add params.command=simulate, or params.command=search."
        )
    return _shards(experiment)


def _is_serving(experiment: Experiment) -> bool:
    assert experiment.catalogue is not None
    workloads = experiment.axis("workload", DEFAULTS["workload"])
    kinds = {experiment.catalogue.definition("workload", name).get("kind") for name in workloads}
    if len(kinds) > 1:
        raise InputError(f"workload={','.join(workloads)} mixes training and serving. Run each by itself.")
    return kinds == {"serving"}


def _shards(experiment: Experiment) -> list[Shard]:
    size = experiment.params.points_per_shard or POINTS_PER_SHARD[experiment.params.command]
    starts = range(0, experiment.grid.size, size)
    if len(starts) > MAX_SHARDS:
        raise InputError(
            f"The sweep would take {len(starts):,} jobs, and the limit is {MAX_SHARDS:,}. "
            f"Set params.points_per_shard={-(-experiment.grid.size // MAX_SHARDS)} or more."
        )
    return [Shard(f"from{start}", {"start": start, "stop": start + size}) for start in starts]
