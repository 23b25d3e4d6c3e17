"""The price of a transfer. The network offers routes, security adds to each, and the cheapest wins."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from rackcast.models.columns import Array, Columns, Values, in_any_row
from rackcast.models.errors import InputError, suggest
from rackcast.models.network.collectives import ALGORITHMS, routes, seal_once_routes
from rackcast.models.network.fabric import Fabric
from rackcast.models.network.routes import Group, Load, Phase, Route
from rackcast.models.security.protection import Protection, delayed, protected_copy
from rackcast.models.security.sealing import Ciphers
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
    protection: Protection | None = None  # None: every scenario has security=none

    @classmethod
    def of(cls, *scenarios: Scenario) -> Self:
        fabric = Fabric.of(*scenarios)
        is_secured = any(scenario.security.enabled for scenario in scenarios)
        protection = Protection.of(fabric, scenarios) if is_secured else None
        return cls(fabric, Columns([scenario.hardware for scenario in scenarios]), protection)

    @property
    def plain(self) -> Self:
        """The same links without security."""
        return replace(self, protection=None)

    @property
    def row_keys(self) -> list[Array]:
        """Integer columns that tell apart the rows of one scenario whose co-encryption shares differ."""
        shares = (
            (self.protection.ciphers.sm_share, self.protection.ciphers.keystream_share)
            if self.protection
            else ()
        )
        return [np.unique(share, return_inverse=True)[1] for share in shares if np.ndim(share)]

    @property
    def keystream_buffer_bytes(self) -> Values:
        """HBM that co-encryption sets aside."""
        return 0.0 if self.protection is None else self.protection.terms.keystream_buffer_bytes

    def with_ciphers(
        self, sm_share: Values, keystream_share: Values = 0.0, *, displaces_compute: bool = True
    ) -> Self:
        """Co-encryption on this share of the SMs, with keystream ready for this share of the cipher bytes."""
        if self.protection is None:
            return self
        ciphers = Ciphers(
            self.protection.terms,
            sm_share,
            keystream_share,
            is_settled=True,
            displaces_compute=displaces_compute,
        )
        return replace(self, protection=replace(self.protection, ciphers=ciphers))


def _usable(candidates: list[Route], collective: str, algorithm: str) -> list[Route]:
    if algorithm == "auto":
        return [route for route in candidates if in_any_row(route.usable)]
    forced = [Route(route.algorithm, route.phases) for route in candidates if route.algorithm == algorithm]
    if not forced:
        known = ["auto", *(route.algorithm for route in candidates)]
        raise InputError(f"{collective} has no algorithm {algorithm!r}. {suggest(algorithm, known)}")
    return forced


def secured_routes(protection: Protection, collective: str, size_bytes: Values, group: Group) -> list[Route]:
    """The routes on the links that a mode leaves, before any cipher's cost."""
    offered, adds = (
        routes(collective, size_bytes, group, protection.fabric),
        protection.terms.secure_collectives,
    )
    return (
        offered + seal_once_routes(collective, size_bytes, group, protection.fabric, adds)
        if in_any_row(adds)
        else offered
    )


def _candidates(
    links: Interconnect, collective: str, size_bytes: Values, group: Group, algorithm: str, eager: bool
) -> list[Route]:
    protection = links.protection
    if protection is None:
        offered = routes(collective, size_bytes, group, links.fabric, only_offered=algorithm == "auto")
        return _usable(offered, collective, algorithm)
    group = protection.as_wired(group)
    offered = _usable(secured_routes(protection, collective, size_bytes, group), collective, algorithm)
    return [protection.protect(route, size_bytes, group, eager) for route in offered]


def _floor_s(
    links: Interconnect, collective: str, size_bytes: Values, group: Group, algorithm: str
) -> Array | None:
    """A mode gets no credit for an algorithm that a plain library could have used too."""
    if links.protection is None or algorithm != "auto" or not links.protection.adds_algorithms:
        return None
    return transfer_time_s(links.plain, collective, size_bytes, group)


def _time_if_usable_s(route: Route) -> Array:
    return np.where(route.usable, route.time_s, np.inf)


def transfer_time_s(
    links: Interconnect,
    collective: str,
    size_bytes: Values,
    group: Group,
    algorithm: str = "auto",
    *,
    eager: bool = True,
) -> Array:
    """Seconds for one collective or send, alone on its links. A group of one rank takes none.

    `eager` is false inside a CUDA graph, where a security mode's overhead for each call is not paid.
    """
    if algorithm == "auto" and collective in ALGORITHMS and not in_any_row(group.ranks > 1):
        return np.zeros(np.broadcast(size_bytes, group.ranks).shape)
    candidates = _candidates(links, collective, size_bytes, group, algorithm, eager)
    time_s = reduce(np.minimum, map(_time_if_usable_s, candidates))
    floor_s = _floor_s(links, collective, size_bytes, group, algorithm)
    return np.where(group.ranks > 1, time_s if floor_s is None else np.maximum(time_s, floor_s), 0.0)


def cheapest_route(
    links: Interconnect, collective: str, size_bytes: float, group: Group, algorithm: str = "auto"
) -> Route:
    """The route behind `transfer_time_s`, for one transfer.

    Security adds loads on `cipher` (a GPU's cipher engine), `sms` (whole-GPU seconds that compute loses),
    `bounce` (the CPU thread behind a GPU's bounce buffer) and `host_cipher` (its CPU core for the network).
    """
    if group.ranks <= 1:
        return Route("none", ())
    candidates = _candidates(links, collective, size_bytes, group, algorithm, eager=True)
    route = min(candidates, key=lambda route: float(route.time_s))
    floor_s = _floor_s(links, collective, size_bytes, group, algorithm)
    return route if floor_s is None else delayed(route, np.maximum(floor_s - route.time_s, 0.0))


class LinkUse(NamedTuple):
    size_bytes: Values  # that each GPU seals and opens
    time_s: Values
    busy_share: Values  # of the transfer's time


def link_use(links: Interconnect, link: str, collective: str, size_bytes: Array, group: Group) -> LinkUse:
    """What the cheapest route asks of one kind of link."""
    best_s: Values = np.inf
    used_bytes: Values = 0.0
    busy_s: Values = 0.0
    for route in _candidates(links, collective, size_bytes, group, "auto", eager=True):
        loads = [load for phase in route.phases for load in phase.loads if load.link == link]
        time_s = _time_if_usable_s(route)
        is_best = (time_s < best_s) & (group.ranks > 1)
        best_s = np.minimum(best_s, time_s)
        used_bytes = np.where(is_best, sum(load.size_bytes for load in loads), used_bytes)
        busy_s = np.where(is_best, sum(load.time_s for load in loads), busy_s)
    return LinkUse(used_bytes, busy_s, busy_s / best_s)


def cipher_use(links: Interconnect, collective: str, size_bytes: Array, group: Group) -> LinkUse:
    """The GPU's own cipher work."""
    return link_use(links, "cipher", collective, size_bytes, group)


def sm_contention(links: Interconnect, collective: str, size_bytes: Array, group: Group) -> Values:
    """The seconds that compute loses to the GPU's ciphers, for each second that this transfer overlaps it."""
    ciphers = links.protection.ciphers if links.protection else None
    if ciphers is None or not (ciphers.displaces_compute and in_any_row(ciphers.terms.seals_on_gpu)):
        return 0.0
    use = cipher_use(links, collective, size_bytes, group)
    return ciphers.taken_share(use.size_bytes) * use.busy_share


def host_copy_route(links: Interconnect, size_bytes: Values) -> Route:
    """A copy between a GPU and host or second-tier memory, in one direction."""
    load = Load("host", size_bytes, links.gpu.host_link_gb_per_s * GB * HOST_LINK_EFFICIENCY)
    copy = Phase("host_copy", "copy", 1, 1, HOST_COPY_LATENCY_S, (load,))
    return Route(
        "copy", (copy if links.protection is None else protected_copy(copy, links.protection.terms),)
    )


def host_copy_time_s(links: Interconnect, size_bytes: Values) -> Array:
    return np.where(size_bytes > 0, host_copy_route(links, size_bytes).time_s, 0.0)


def host_copies_share_a_thread(links: Interconnect) -> Array | np.bool_:
    """Whether copies to and from the host take turns, and block their caller, instead of running duplex."""
    return np.False_ if links.protection is None else links.protection.terms.bounces


def transfers_share_a_cipher(links: Interconnect) -> Array | np.bool_:
    """Whether all of a GPU's transfers pass through one cipher, so that none can hide behind another."""
    terms = links.protection.terms if links.protection else None
    return np.False_ if terms is None else terms.seals_on_gpu | ~terms.has_peer_access


def launch_added_s(links: Interconnect) -> Values:
    """What security adds to the CPU time of a kernel launch. A collective's overhead already includes it."""
    return 0.0 if links.protection is None else links.protection.terms.launch_added_s
