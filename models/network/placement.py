"""Where the ranks of a group sit. GPUs are numbered by domain, and domains by leaf switch."""

from dataclasses import dataclass

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.network.fabric import Fabric


@dataclass(frozen=True)
class Group:
    """The ranks of one collective. Groups of the same kind run at once, each on its own GPUs' ports."""

    ranks: Array
    domains: Array  # scale-up domains that it spans
    leaves: Array  # leaf switches (or rail pods) that it spans

    @property
    def per_domain(self) -> Array:
        return self.ranks / self.domains


def _blocks_spanned(ranks: Array, stride: Array, block_gpus: Array) -> Array:
    return np.ceil(ranks / np.maximum(block_gpus // stride, 1))


def place(fabric: Fabric, ranks: Array, stride: Array = 1) -> Group:
    """The worst placed of the groups that take every `stride`-th GPU."""
    wiring = fabric.wiring
    domains = _blocks_spanned(ranks, stride, wiring.scaleup_domain)
    # Servers are filled, so TP4 on servers of six splits some groups. A rack leaves GPUs spare instead.
    straddles = (
        (wiring.scaleup_domain % (ranks * stride) != 0)
        & (wiring.scaleup_domain <= wiring.gpus_per_node)
        & (wiring.gpus > wiring.scaleup_domain)
    )
    domains = np.minimum(np.maximum(domains, 1 + straddles), ranks)
    leaves = np.minimum(_blocks_spanned(ranks, stride, wiring.leaf_gpus), domains)
    return Group(ranks, domains, leaves)


def place_pair(fabric: Fabric, ranks: Array, stride: Array) -> Group:
    """The two neighbours that are furthest apart in such a group, for a send."""
    group = place(fabric, ranks, stride)
    return Group(np.minimum(ranks, 2), np.minimum(group.domains, 2), np.minimum(group.leaves, 2))
