"""The price of a transfer: the cheapest algorithm on this fabric, under this security mode."""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from rackcast.models.columns import Array, Columns
from rackcast.models.errors import InputError, suggest
from rackcast.models.network.collectives import routes
from rackcast.models.network.fabric import Fabric
from rackcast.models.network.phases import Load, Phase, Route
from rackcast.models.network.placement import Group
from rackcast.models.specs.scenario import Scenario
from rackcast.models.units import GB, US

# Pinned copies reach 51 of PCIe 5's 64 GB/s (copies.csv), and start in 2 us (confidential.csv).
HOST_LINK_EFFICIENCY = 0.8
HOST_COPY_LATENCY_S = 2 * US


@dataclass(frozen=True)
class Interconnect:
    """All that a transfer's price depends on, for one scenario or a table of them."""

    fabric: Fabric
    gpu: Columns

    @classmethod
    def of(cls, *scenarios: Scenario) -> Self:
        return cls(Fabric.of(*scenarios), Columns([scenario.hardware for scenario in scenarios]))


def _candidates(
    links: Interconnect, collective: str, size_bytes: Array, group: Group, algorithm: str
) -> list[Route]:
    candidates = routes(collective, size_bytes, group, links.fabric)
    if algorithm == "auto":
        return candidates
    forced = [Route(route.algorithm, route.phases) for route in candidates if route.algorithm == algorithm]
    if not forced:
        known = ["auto", *(route.algorithm for route in candidates)]
        raise InputError(f"{collective} has no algorithm {algorithm!r}. {suggest(algorithm, known)}")
    return forced


def transfer_time_s(
    links: Interconnect, collective: str, size_bytes: Array, group: Group, algorithm: str = "auto"
) -> Array:
    """Seconds for one collective or send, alone on its links. A group of one rank takes none."""
    candidates = _candidates(links, collective, size_bytes, group, algorithm)
    times_s = (np.where(route.usable, route.time_s, np.inf) for route in candidates if np.any(route.usable))
    return np.where(group.ranks > 1, reduce(np.minimum, times_s), 0.0)


def cheapest_route(
    links: Interconnect, collective: str, size_bytes: float, group: Group, algorithm: str = "auto"
) -> Route:
    """The route behind `transfer_time_s`, for one transfer."""
    if group.ranks <= 1:
        return Route("none", ())
    usable = [route for route in _candidates(links, collective, size_bytes, group, algorithm) if route.usable]
    return min(usable, key=lambda route: float(route.time_s))


def host_copy_route(links: Interconnect, size_bytes: Array) -> Route:
    """A copy between a GPU and host or second-tier memory, in one direction."""
    load = Load("host", size_bytes, links.gpu.host_link_gb_per_s * GB * HOST_LINK_EFFICIENCY)
    return Route("copy", (Phase("host_copy", "copy", 1, 1, HOST_COPY_LATENCY_S, (load,)),))


def host_copy_time_s(links: Interconnect, size_bytes: Array) -> Array:
    return np.where(size_bytes > 0, host_copy_route(links, size_bytes).time_s, 0.0)
