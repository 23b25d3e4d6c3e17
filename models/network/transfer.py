"""What all algorithms share: the loads that a transfer's bytes put on each tier, and its fixed costs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rackcast.models.columns import Array, smooth_max
from rackcast.models.network import channels
from rackcast.models.network.fabric import Fabric
from rackcast.models.network.phases import Load, Pattern, Phase
from rackcast.models.network.placement import Group
from rackcast.models.units import US

# For a group under so many leaves or pods, the share of its NIC traffic that leaves them.
Leaving = Callable[[Array], Array]


@dataclass(frozen=True)
class Transfer:
    collective: str
    size_bytes: Array
    group: Group
    fabric: Fabric

    @cached_property
    def crosses(self) -> Array:
        return self.group.domains > 1

    @cached_property
    def launch_s(self) -> Array:
        up, out = self.fabric.up, self.fabric.out
        return up.launch_us * US + self.crosses * (up.proxy_ratio * out.launch_hops * out.hop_us * US)

    @property
    def passes(self) -> int:
        return 2 if self.collective == "all_reduce" else 1

    def scaleup(self, size_bytes: Array, ratio: Array = 1.0, passes: int = 2) -> Load:
        bytes_per_s = self.fabric.scaleup_bytes_per_s(self.group.per_domain, passes)
        return Load("scaleup", size_bytes, bytes_per_s * ratio)

    def scaleout(
        self, size_bytes: Array, ratio: Array = 1.0, leaving: Leaving | None = None, peers: Array = None
    ) -> tuple[Load, ...]:
        """The loads on the NIC and the tiers above it. By default, one hop leaves each leaf and each pod.

        With `peers`, the bytes go as sends to that many ranks, each on the channels that it is given.
        """
        group, wiring = self.group, self.fabric.wiring
        leaving = leaving or (lambda blocks: (blocks > 1) * blocks / group.domains)
        nic_bytes_per_s = bytes_per_s = self.fabric.scaleout_bytes_per_s * ratio
        if peers is not None:
            most_bytes_per_s = peers * channels.network_bytes_per_s(group, wiring.nic_bytes_per_s)
            nic_bytes_per_s = bytes_per_s / smooth_max(1.0, bytes_per_s / most_bytes_per_s)
        loads = [Load("scaleout", size_bytes, nic_bytes_per_s)]
        tiers = [("uplink", group.leaves, wiring.oversubscription)]
        if np.any(group.pods > 1):
            tiers.append(("spine", group.pods, wiring.oversubscription * wiring.spine_oversubscription))
        for link, blocks, oversubscription in tiers:
            sharing = oversubscription * group.active_share(self.fabric, link)
            loads.append(Load(link, size_bytes * leaving(blocks), bytes_per_s / sharing))
        return tuple(loads)

    def fill_s(self, streaming_s: Array, tree_depth: Array = None) -> Array:
        """Filling a pipeline of chunks. At the best chunk size that grows as a square root, up to a limit."""
        up, out = self.fabric.up, self.fabric.out
        hops = out.chunk_hops if tree_depth is None else out.tree_chunk_hops * tree_depth
        chunk_s = up.chunk_us * US + self.crosses * (hops * out.hop_us * US)
        root = np.sqrt(streaming_s / chunk_s)
        return 2 * chunk_s * root / (1 + root * (2 / up.fill_limit))

    def protocol_s(self, streaming_s: Array, tree_depth: Array = None) -> Array:
        """Inside a domain, NCCL's LL protocol sends a flag with every word instead of filling a pipeline."""
        flags_s = np.where(self.crosses, np.inf, streaming_s * (1 / self.fabric.up.flagged_ratio - 1))
        return np.minimum(flags_s, self.fill_s(streaming_s, tree_depth))

    def phase(self, pattern: Pattern, steps: Array, latency_s: Array, loads: tuple[Load, ...]) -> Phase:
        return Phase(self.collective, pattern, self.group.ranks, steps, latency_s, loads)
