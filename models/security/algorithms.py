"""Confidential-aware collectives: scatter straight to the owner, and seal a gathered shard only once."""

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.network.collectives import direct_route, ring_route
from rackcast.models.network.fabric import Fabric
from rackcast.models.network.phases import Phase, Route
from rackcast.models.network.placement import Group
from rackcast.models.security.cipher_work import SEAL_ONCE


def _direct_then_ring(collective: str, size_bytes: Array, group: Group, fabric: Fabric) -> tuple[Phase, ...]:
    """The direct algorithm's scatter and the ring's gather, of those that the collective has."""
    arguments = collective, size_bytes, group, fabric
    scatter = () if collective == "all_gather" else direct_route(*arguments).phases[:1]
    gather = () if collective == "reduce_scatter" else ring_route(*arguments).phases[-1:]
    return scatter + gather


def _by_tier(collective: str, size_bytes: Array, group: Group, fabric: Fabric) -> tuple[Phase, ...]:
    local, rail = group.local, group.rail
    phases = _direct_then_ring(collective, size_bytes / group.per_domain, rail, fabric)
    if collective != "all_gather":
        phases = _direct_then_ring("reduce_scatter", size_bytes, local, fabric) + phases
    if collective != "reduce_scatter":
        phases += _direct_then_ring("all_gather", size_bytes, local, fabric)
    return phases


def confidential_routes(
    collective: str, size_bytes: Array, group: Group, fabric: Fabric, offered: Array
) -> list[Route]:
    """What `secure_collectives` adds to the library's own routes, in the rows where it is `offered`."""
    if collective not in ("all_reduce", "reduce_scatter", "all_gather"):
        return []
    arguments = collective, size_bytes, group, fabric
    added = []
    if collective != "reduce_scatter":
        added.append(Route(f"ring_{SEAL_ONCE}", ring_route(*arguments).phases, offered))
    if collective != "all_gather":
        added.append(Route(f"direct_{SEAL_ONCE}", _direct_then_ring(*arguments), offered))
    spans_tiers = offered & (group.domains > 1) & (group.per_domain > 1)
    if np.any(spans_tiers):
        added.append(Route(f"hierarchical_{SEAL_ONCE}", _by_tier(*arguments), spans_tiers))
    return added
