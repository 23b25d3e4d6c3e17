"""The routes that a collective can take under a security mode."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rackcast.models.columns import Array, Columns
from rackcast.models.network.collectives import routes
from rackcast.models.network.fabric import Fabric
from rackcast.models.network.phases import Route
from rackcast.models.network.placement import Group
from rackcast.models.security.algorithms import confidential_routes
from rackcast.models.security.sealing import Ciphers, sealed
from rackcast.models.security.staging import staged
from rackcast.models.security.terms import Terms
from rackcast.models.specs.scenario import Scenario


def delayed(route: Route, delay_s: Array) -> Route:
    first, *rest = route.phases
    return replace(route, phases=(replace(first, latency_s=first.latency_s + delay_s), *rest))


def _protected_fabric(fabric: Fabric, terms: Columns) -> Fabric:
    wiring = fabric.wiring.with_values(
        scaleup_reduces=fabric.wiring.scaleup_reduces & terms.keeps_switch_reduction,
        scaleout_reduces=fabric.wiring.scaleout_reduces & ~terms.enabled,
    )
    return Fabric(
        wiring,
        fabric.up.with_values(efficiency=fabric.up.efficiency * terms.scaleup_efficiency),
        fabric.out.with_values(efficiency=fabric.out.efficiency * terms.scaleout_efficiency),
    )


@dataclass(frozen=True)
class Protection:
    """The security of one scenario, or of a table of them."""

    fabric: Fabric  # with the rates and the in-switch reduction that the mode leaves
    ciphers: Ciphers

    @classmethod
    def of(cls, fabric: Fabric, scenarios: Sequence[Scenario]) -> Self:
        terms = Columns([Terms.of(scenario) for scenario in scenarios])
        return cls(_protected_fabric(fabric, terms), Ciphers(terms, terms.sm_share))

    @property
    def terms(self) -> Columns:
        return self.ciphers.terms

    @property
    def adds_algorithms(self) -> bool:
        """Whether a route may be on offer that the plain library lacks for the same group."""
        terms = self.terms
        return bool(np.any(terms.secure_collectives | ~terms.has_peer_access))

    def offered_routes(self, collective: str, size_bytes: Array, group: Group) -> list[Route]:
        """The algorithms on offer, before any cipher's cost."""
        group = self._as_wired(group)
        offered = routes(collective, size_bytes, group, self.fabric)
        if np.any(self.terms.secure_collectives):
            allowed = self.terms.secure_collectives
            offered += confidential_routes(collective, size_bytes, group, self.fabric, allowed)
        return offered

    def protect(self, route: Route, size_bytes: Array, group: Group, eager: bool = True) -> Route:
        if np.any(self.terms.seals_on_gpu):
            route = sealed(route, size_bytes, self.ciphers)
        group = self._as_wired(group)
        if np.any(self.terms.stages_scaleout & (group.domains > 1)):
            route = staged(route, group, self.terms)
        return delayed(route, self.terms.collective_added_s) if eager else route

    def _as_wired(self, group: Group) -> Group:
        """Without peer access, every GPU is a domain of its own."""
        if np.all(self.terms.has_peer_access):
            return group
        return replace(group, domains=np.where(self.terms.has_peer_access, group.domains, group.ranks))
