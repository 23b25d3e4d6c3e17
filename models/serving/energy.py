"""What a run's GPUs drew, from the kernels and transfers in each stretch of iterations."""

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.kernels import KernelCost
from rackcast.models.power.steady import Machines, SteadyState
from rackcast.models.serving import costs
from rackcast.models.serving.deployment import Deployment
from rackcast.models.serving.engine.log import Stretches
from rackcast.models.serving.run import Run

# Bounds the memory of the tables, whatever the length of the run.
STRETCHES_AT_ONCE = 16_384


def energy_fields(run: Run, output_tokens: int) -> dict[str, float | None]:
    """Idle GPUs count too: with an engine loaded, they stay at their highest clock."""
    waiting_w = float(Machines.of([run.scenario]).chip.waiting_w)
    gpu_s = run.cluster.gpus * run.duration_s
    energy_j = waiting_w * gpu_s
    for deployment in run.deployments:
        own = np.flatnonzero(run.stretch_tenant == deployment.tenant)
        for first in range(0, len(own), STRETCHES_AT_ONCE):
            rows = Stretches(*(column[own[first : first + STRETCHES_AT_ONCE]] for column in run.stretches))
            energy_j += deployment.tp * float(
                (working_power_w(run, deployment, rows) - waiting_w) @ rows.busy_s
            )
    return {
        "energy_j": energy_j,
        "energy_per_token_j": energy_j / output_tokens if output_tokens else None,
        "mean_power_w": energy_j / gpu_s if gpu_s else waiting_w,
    }


def working_power_w(run: Run, deployment: Deployment, rows: Stretches) -> Array:
    """Of one rank during each stretch. The lender's side of streaming is charged to the borrower."""
    work, prices = deployment.costs.work_in(rows), run.cluster.context.links.paths.prices
    kernels = KernelCost(
        time_s=work[costs.DENSE] + work[costs.EXPERT] + work[costs.ATTENTION],
        compute_s=work[costs.COMPUTE_S],
        memory_s=work[costs.MEMORY_S],
        flops=work[costs.FLOPS],
        hbm_bytes=work[costs.HBM_BYTES] + 2 * rows.streamed_bytes,
    )
    streaming_s = 2 * rows.streamed_bytes / prices.get("peer", prices["host"]).bytes_per_s
    latency_scale = deployment.costs.fit.collective_latency_scale
    link_s = work[costs.COLLECTIVE_LATENCY] * latency_scale + work[costs.STREAMING_S] + streaming_s
    machines = Machines.of([run.scenario], deployment.service.shard.weight_element_bytes)
    return SteadyState(machines, kernels, link_s, rows.busy_s - work[costs.THROTTLE_S]).mean_power_w(
        rows.busy_s
    )
