"""The GPUs that are paid for. Under autoscaling, a GPU counts while any replica on it is not off."""

import numpy as np

from rackcast.models.serving.engine.replica import Replica
from rackcast.models.serving.run import ServingRun


def mean_gpus(run: ServingRun, replicas: list[Replica] | None = None) -> float:
    """Over the whole run; of these replicas, or of the cluster."""
    if not (run.cluster.autoscaler and run.log.scalings and run.duration_s):
        return run.cluster.gpus if replicas is None else sum(len(one.gpus) for one in replicas)
    if replicas is None:
        billed = run.cluster.autoscaler.lodging.billed_gpus
        return float(np.diff([*billed, run.duration_s]) @ list(billed.values()) / run.duration_s)
    own = {one.index for one in replicas}
    changes = (one for one in run.log.scalings if one.replica in own)
    return sum(one.added_gpus * (1 - one.time_s / run.duration_s) for one in changes)


def most_gpus(run: ServingRun) -> int:
    scaler = run.cluster.autoscaler
    return max(scaler.lodging.billed_gpus.values() if scaler else (), default=run.cluster.gpus)
