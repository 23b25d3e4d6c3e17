"""The directed links between a GPU and each tier of memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, Self

from rackcast.models.columns import Values
from rackcast.models.network.routes import Group
from rackcast.models.security.terms import Terms
from rackcast.models.specs.scenario import Scenario
from rackcast.models.transfers import (
    Interconnect,
    host_copies_share_a_thread,
    host_copy_time_s,
    transfer_time_s,
)
from rackcast.models.units import GB, GIB, MIB

HOST = -1  # as a source or destination: the other end's own host
DISK = -2  # likewise the disks of its node, which reach only the host's memory
DISK_LATENCY_S = 1e-3  # assumed: to look blocks up, open their files and begin to read
HOST_MEMORY_BYTES_PER_S = 400 * GB  # assumed: two DDR5 sockets

Tier = Literal["peer", "host", "remote", "disk"]
# A kind of link and the GPU, or for host memory and disks the node, that it belongs to.
Link = tuple[str, int]
_TIER_OF: dict[str, Tier] = {"scaleup": "peer", "copy": "host", "nic": "remote", "disk": "disk"}


class Price(NamedTuple):
    latency_s: float
    bytes_per_s: float

    @classmethod
    def of(cls, time_s: Callable[[Values], Values]) -> Self:
        """The line through a transfer's prices at the sizes of a small KV cache and of a large layer."""
        small_s, large_s = float(time_s(MIB)), float(time_s(GIB))
        bytes_per_s = (GIB - MIB) / (large_s - small_s)
        return cls(max(small_s - MIB / bytes_per_s, 0.0), bytes_per_s)

    def time_s(self, size_bytes: float) -> float:
        return self.latency_s + size_bytes / self.bytes_per_s


@dataclass(frozen=True)
class Paths:
    prices: dict[Tier, Price]  # of an uncontended copy; a tier that can't be reached is absent
    gpus_per_node: int
    scaleup_domain: int
    duplex_host: bool = True  # false where one CPU thread encrypts both directions

    @classmethod
    def of(cls, scenario: Scenario) -> Self:
        links = Interconnect.of(scenario)
        send_s = partial(transfer_time_s, links, "send_recv", eager=False)
        prices: dict[Tier, Price] = {"host": Price.of(partial(host_copy_time_s, links))}
        if Terms.of(scenario).has_peer_access:
            prices["peer"] = Price.of(partial(send_s, group=Group(2, 1, 1)))
            prices["remote"] = Price.of(partial(send_s, group=Group(2, 2, 1)))
        if (policy := scenario.serving_policy).disk_cache_gib:
            prices["disk"] = Price(DISK_LATENCY_S, policy.disk_gb_per_s * GB)
        wiring, is_duplex = links.fabric.wiring, not host_copies_share_a_thread(links)
        return cls(prices, int(wiring.gpus_per_node), int(wiring.scaleup_domain), is_duplex)

    def tier(self, source: int, destination: int) -> Tier:
        if HOST in (source, destination):
            return "host"
        if DISK in (source, destination):
            return "disk"
        return "peer" if source // self.scaleup_domain == destination // self.scaleup_domain else "remote"

    def price(self, source: int, destination: int) -> Price:
        return self.prices[self.tier(source, destination)]

    def links(self, source: int, destination: int) -> tuple[Link, ...]:
        if HOST in (source, destination):
            gpu, way = (destination, "in") if source == HOST else (source, "out")
            copier = f"copy_{way}" if self.duplex_host else "copy_both"
            return ("host_memory", gpu // self.gpus_per_node), (f"pcie_{way}", gpu), (copier, gpu)
        if DISK in (source, destination):
            node = max(source, destination) // self.gpus_per_node
            return ("host_memory", node), ("disk", node)
        if self.tier(source, destination) == "peer":
            return ("scaleup_out", source), ("scaleup_in", destination)
        return ("pcie_out", source), ("nic_out", source), ("nic_in", destination), ("pcie_in", destination)

    def capacity_bytes_per_s(self, link: Link) -> float:
        """`copy` is whatever drives host copies, which under encryption is far slower than PCIe."""
        kind = link[0].partition("_")[0]
        if kind == "host":
            return HOST_MEMORY_BYTES_PER_S
        if kind == "pcie":  # the NIC sits behind it too
            return max(price.bytes_per_s for tier, price in self.prices.items() if tier in ("host", "remote"))
        return self.prices[_TIER_OF[kind]].bytes_per_s
