"""Confidential-aware collectives: scatter straight to the owner, and seal a gathered shard only once."""

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.network.collectives import routes
from rackcast.models.network.fabric import Fabric
from rackcast.models.network.phases import Phase, Route
from rackcast.models.network.placement import Group
from rackcast.models.security.cipher_work import SEAL_ONCE

_HALVES = ("reduce_scatter", "all_gather")


def _by_algorithm(candidates: list[Route]) -> dict[str, tuple[Phase, ...]]:
    return {route.algorithm: route.phases for route in candidates}


def _direct_then_ring(phases: dict[str, tuple[Phase, ...]]) -> tuple[Phase, ...]:
    """The direct algorithm's scatter and the ring's gather, of those that the collective has."""
    scatters = (phase for phase in phases["direct"] if phase.collective == "reduce_scatter")
    gathers = (phase for phase in phases["ring"] if phase.collective == "all_gather")
    return (*scatters, *gathers)


def _by_tier(collective: str, size_bytes: Array, group: Group, fabric: Fabric) -> tuple[Phase, ...]:
    def tier(part: str, part_bytes: Array, ranks: Group) -> tuple[Phase, ...]:
        return _direct_then_ring(_by_algorithm(routes(part, part_bytes, ranks, fabric)))

    local = Group(group.per_domain, np.int64(1), np.int64(1))
    rail = Group(group.domains, group.domains, group.leaves)
    scatter, gather = (
        tier(half, size_bytes, local) if collective in (half, "all_reduce") else () for half in _HALVES
    )
    return (*scatter, *tier(collective, size_bytes / group.per_domain, rail), *gather)


def confidential_routes(
    plain: list[Route], collective: str, size_bytes: Array, group: Group, fabric: Fabric, offered: Array
) -> list[Route]:
    """What `secure_collectives` adds to the library's own routes, in the rows where it is `offered`."""
    if collective not in ("all_reduce", *_HALVES):
        return []
    phases = _by_algorithm(plain)
    added = []
    if collective != "reduce_scatter":
        added.append(Route(f"ring_{SEAL_ONCE}", phases["ring"], offered))
    if collective != "all_gather":
        added.append(Route(f"direct_{SEAL_ONCE}", _direct_then_ring(phases), offered))
    spans_tiers = offered & (group.domains > 1) & (group.per_domain > 1)
    if np.any(spans_tiers):
        added.append(
            Route(f"hierarchical_{SEAL_ONCE}", _by_tier(collective, size_bytes, group, fabric), spans_tiers)
        )
    return added
