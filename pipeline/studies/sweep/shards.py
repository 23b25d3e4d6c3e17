"""The sweep's settings, and how its points are split into jobs."""

from itertools import islice
from typing import Literal

from pydantic import Field

from rackcast.models.errors import InputError
from rackcast.models.specs.base import Count, Spec
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.config.groups import DEFAULTS
from rackcast.pipeline.studies.sweep.tables import axis_columns
from rackcast.pipeline.workflow.study import Shard

# Several seconds of work each, since a job takes about one to start.
POINTS_PER_SHARD = {"estimate": 5000, "search": 4, "simulate": 4}
MAX_SHARDS = 10_000


class SweepParams(Spec):
    command: Literal["estimate", "search", "simulate"] = Field(
        "estimate", description="What answers at each point. After `search`, the best plan is estimated."
    )
    points_per_shard: Count | None = Field(
        None, description="The most points in a job; null takes 5000 estimates or 4 others."
    )


def _training_shards(experiment: Experiment, command: str) -> list[Shard]:
    return _shards(experiment) if experiment.params.command == command and not _is_serving(experiment) else []


def estimate_shards(experiment: Experiment) -> list[Shard]:
    return _training_shards(experiment, "estimate")


def simulate_shards(experiment: Experiment) -> list[Shard]:
    return _training_shards(experiment, "simulate")


def search_shards(experiment: Experiment) -> list[Shard]:
    return _training_shards(experiment, "search")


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
    blocks = list(islice(experiment.grid.blocks(size), MAX_SHARDS + 1))
    if len(blocks) > MAX_SHARDS:
        raise InputError(
            f"The sweep would take more than {MAX_SHARDS:,} jobs, which is the limit. "
            f"Set params.points_per_shard={-(-2 * experiment.grid.size // MAX_SHARDS)} or more."
        )
    as_text = [key for key, kind in axis_columns(experiment).items() if kind is str]
    names = ("_".join(str(values[0]) for values in axes.values()) for axes in blocks)
    return [Shard(name, {"as_text": as_text}, axes=axes) for name, axes in zip(names, blocks, strict=True)]
