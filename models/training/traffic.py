"""The bytes that all of a step's transfers put on one kind of link."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from rackcast.models.columns import Array, Values
from rackcast.models.parallel.mesh import place
from rackcast.models.parallel.runs import Runs
from rackcast.models.training import data_parallel, parameters
from rackcast.models.training.layers import layer_costs
from rackcast.models.training.pipeline import send_bytes
from rackcast.models.training.stages import critical_stages
from rackcast.models.transfers import link_use


def _layer_bytes(link: str, runs: Runs) -> dict[str, Values]:
    layers = layer_costs(runs)
    # Calls of one priced collective share its arrays, in every kind of layer.
    priced = {id(x.time_s): x for layer in layers.values() for x in layer.exchanges}
    each = {key: link_use(runs.links, link, x.collective, x.size_bytes, x.group) for key, x in priced.items()}
    return {
        kind: sum(
            (x.forward_calls + x.backward_calls) * each[id(x.time_s)].size_bytes for x in layer.exchanges
        )
        for kind, layer in layers.items()
    }


@cache
def _of_layers(link: str) -> Callable[[Runs], dict[str, Values]]:
    """One function for each link, as `per_distinct` remembers what a function reads."""
    return partial(_layer_bytes, link)


def stage_link_bytes(runs: Runs, link: str) -> Array:
    """On a GPU of the busiest stage: what its `cipher` seals and opens, or its `scaleout` link sends."""
    links, plan, stages = runs.links, runs.plan, critical_stages(runs)
    microbatch_bytes = (
        2
        * plan.vpp
        * link_use(links, link, "send_recv", send_bytes(runs), runs.mesh.neighbours("pp")).size_bytes
    )
    for kind, size_bytes in runs.per_distinct(_of_layers(link)).items():
        microbatch_bytes = microbatch_bytes + stages.counts[kind] * size_bytes

    held, sync_bytes = parameters.on_stages(runs, stages), 0.0
    forward_gathers, backward_gathers, reductions = data_parallel.sweeps(runs)
    for axis in data_parallel.synced_axes(held):
        sync = data_parallel.sync(runs, axis, held, stages.layers)
        gather, scatter, reduce = (
            sync.calls * link_use(links, link, collective, size_bytes, sync.group).size_bytes
            for collective, size_bytes in (
                ("all_gather", sync.gather_bytes),
                ("reduce_scatter", sync.reduce_bytes),
                ("all_reduce", sync.reduce_bytes),
            )
        )
        gathers = (plan.zero_stage > 0) * (forward_gathers + backward_gathers)
        reduction = np.where(data_parallel.scatters(runs), scatter, reduce)
        if np.any(sync.replica_bytes):
            replicas = place(links.fabric, *runs.mesh.sharding(axis)[1])
            across = link_use(links, link, "all_reduce", sync.replica_bytes, replicas)
            reduction = reduction + sync.calls * across.size_bytes
        sync_bytes = sync_bytes + gathers * gather + reductions * reduction
    return np.max(runs.microbatches * microbatch_bytes + sync_bytes, axis=0)
