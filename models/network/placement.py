"""Where the ranks of a group sit. GPUs are numbered by domain, domains by leaf switch, and leaves by pod."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.network.fabric import Fabric


@dataclass(frozen=True)
class Group:
    """The ranks of one collective. Groups of the same kind run at once, each on its own GPUs' ports."""

    ranks: Array
    domains: Array  # scale-up domains that it spans
    leaves: Array  # leaf switches that it spans; the leaves of all rails of the same servers count as one
    pods: Array = 1  # sets of leaves under the same spine switches
    abreast: Array = inf  # neighbouring GPUs that send the same way at once: in a pipeline, one stage

    @cached_property
    def per_domain(self) -> Array:
        return self.ranks / self.domains

    @property
    def local(self) -> "Group":
        """Its ranks in one domain."""
        return Group(self.per_domain, np.int64(1), np.int64(1))

    @property
    def rail(self) -> "Group":
        """One of its ranks from each domain."""
        return Group(self.domains, self.domains, self.leaves, self.pods)

    def pair(self, abreast: Array = inf) -> "Group":
        """The two neighbours that are furthest apart, for a send."""
        ranks, domains, leaves, pods = (
            np.minimum(count, 2) for count in (self.ranks, self.domains, self.leaves, self.pods)
        )
        return Group(ranks, domains, leaves, pods, abreast)

    def active_share(self, fabric: Fabric, link: str) -> Array:
        """The share of the GPUs behind a leaf's `uplink` or a pod's `spine` that use it at once."""
        behind_gpus = fabric.wiring.leaf_gpus if link == "uplink" else fabric.wiring.pod_gpus
        return np.minimum(self.abreast / behind_gpus, 1)


def _blocks_spanned(ranks: Array, stride: Array, block_gpus: Array) -> Array:
    return np.ceil(ranks / np.maximum(block_gpus // stride, 1))


def _pods_spanned(fabric: Fabric, ranks: Array, stride: Array, domains: Array) -> Array:
    wiring = fabric.wiring
    has_pods = wiring.gpus > wiring.pod_gpus
    if not np.any(has_pods):
        return 1
    straddles = has_pods & (wiring.pod_gpus % (ranks * stride) != 0)
    return np.minimum(np.maximum(_blocks_spanned(ranks, stride, wiring.pod_gpus), 1 + straddles), domains)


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
    pods = _pods_spanned(fabric, ranks, stride, domains)
    leaves = np.maximum(np.minimum(_blocks_spanned(ranks, stride, wiring.leaf_gpus), domains), pods)
    return Group(ranks, domains, leaves, pods)


def place_pair(fabric: Fabric, ranks: Array, stride: Array) -> Group:
    """A send between neighbours in such a group. The `stride` GPUs that lie side by side send together."""
    return place(fabric, ranks, stride).pair(abreast=stride)


def place_members(fabric: Fabric, members: Collection[int], domain_gpus: int | None = None) -> Group:
    """Where these global ranks sit. `domain_gpus` is for domains that aren't filled."""
    wiring = fabric.wiring
    sizes = domain_gpus or wiring.scaleup_domain, wiring.leaf_gpus, wiring.pod_gpus
    spans = [len({rank // gpus for rank in members}) for gpus in map(int, sizes)]
    return Group(*np.minimum.accumulate([len(members), *spans]))
