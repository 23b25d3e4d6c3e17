"""Named axes of ranks over the fabric. GPUs are numbered by domain, domains by leaf, and leaves by pod."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from math import lcm
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rackcast.models.columns import Array, Values, in_any_row
from rackcast.models.network.fabric import Fabric
from rackcast.models.network.routes import Group
from rackcast.models.parallel.plans import ALL_RANKS, Plans


class Axis(NamedTuple):
    """One way of grouping the ranks: every `stride`-th one, `ranks` at a time."""

    ranks: Values
    stride: Values

    def first_member(self, rank: ArrayLike) -> NDArray[np.int32]:
        ranks = np.asarray(rank, np.int32)
        return np.asarray(ranks - ranks // self.stride % self.ranks * self.stride, np.int32)

    def members(self, rank: int) -> NDArray[np.int32]:
        return np.asarray(self.first_member(rank) + self.stride * np.arange(int(self.ranks)), np.int32)


# From a plan and the GPU count. Ranks are ordered tp, cp, dp, pp; for experts, etp, ep, expert_dp, pp.
AXES: dict[str, Callable[[Plans, Array], Axis]] = {
    "tp": lambda plan, _: Axis(plan.tp, 1),
    "cp": lambda plan, _: Axis(plan.cp, plan.tp),
    "dp": lambda plan, gpus: Axis(gpus // (plan.tp * plan.pp), plan.tp),  # CP ranks hold the same weights too
    "etp": lambda plan, _: Axis(plan.etp, 1),
    "ep": lambda plan, _: Axis(plan.ep, plan.etp),
    "expert_dp": lambda plan, gpus: Axis(gpus // (plan.etp * plan.ep * plan.pp), plan.etp * plan.ep),
    "pp": lambda plan, gpus: Axis(plan.pp, gpus // plan.pp),
    "gpu": lambda *_: Axis(1, 1),
}
EXPERT_AXES = ("etp", "ep", "expert_dp")


@dataclass(frozen=True)
class Mesh:
    fabric: Fabric
    plan: Plans

    def axis(self, name: str) -> Axis:
        return AXES[name](self.plan, self.fabric.wiring.gpus)

    def group(self, name: str) -> Group:
        """The tiers that the worst placed group of this axis crosses."""
        return place(self.fabric, *self.axis(name))

    def sharding(self, name: str) -> tuple[Axis, Axis]:
        """`dp` or `expert_dp`, as the ranks that share one copy of the state, and those copies."""
        ranks, stride = self.axis(name)
        # Expert parallelism takes its ranks out of the shard group.
        shards = np.gcd(np.maximum(self.plan.dp_shard * self.plan.tp // stride, 1), ranks)
        shards = np.where((self.plan.dp_shard == ALL_RANKS) | (self.plan.zero_stage == 0), ranks, shards)
        return Axis(shards, stride), Axis(ranks // shards, stride * shards)

    def neighbours(self, name: str) -> Group:
        """The tiers that a send to the next rank of this axis crosses."""
        return place_pair(self.fabric, *self.axis(name))

    def single_axes(self, has_experts: bool) -> dict[str, Axis]:
        """The axes of a table of one plan, as plain integers."""
        names = (name for name in AXES if has_experts or name not in EXPERT_AXES)
        axes = {name: self.axis(name) for name in names}
        for name in ("dp", "expert_dp")[: 1 + has_experts]:
            if (split := self.sharding(name))[1].ranks > 1:
                axes |= dict(zip(hsdp_axes(name), split, strict=True))
        return {name: Axis(*(np.asarray(count).item() for count in axis)) for name, axis in axes.items()}


def hsdp_axes(name: str) -> tuple[str, str]:
    """The names of the two axes that `Mesh.sharding` makes of one."""
    return f"{name}_shard", f"{name}_replica"


def _blocks_spanned(ranks: Values, stride: Values, block_gpus: Array) -> Array:
    return np.ceil(ranks / np.maximum(block_gpus // stride, 1))


def _pods_spanned(fabric: Fabric, ranks: Values, stride: Values, domains: Array) -> Values:
    wiring = fabric.wiring
    has_pods = wiring.gpus > wiring.pod_gpus
    if not in_any_row(has_pods):
        return 1
    straddles = has_pods & (wiring.pod_gpus % (ranks * stride) != 0)
    return np.minimum(np.maximum(_blocks_spanned(ranks, stride, wiring.pod_gpus), 1 + straddles), domains)


def place(fabric: Fabric, ranks: Values, stride: Values = 1) -> Group:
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


def place_pair(fabric: Fabric, ranks: Values, stride: Values) -> Group:
    """A send between neighbours in such a group. The `stride` GPUs that lie side by side send together."""
    return place(fabric, ranks, stride).pair(abreast=stride)


def place_members(fabric: Fabric, members: Collection[int], domain_gpus: int | None = None) -> Group:
    """Where these global ranks sit. `domain_gpus` is for domains that aren't filled."""
    wiring = fabric.wiring
    sizes = domain_gpus or wiring.scaleup_domain, wiring.leaf_gpus, wiring.pod_gpus
    spans = [len({rank // gpus for rank in members}) for gpus in map(int, sizes)]
    return Group(*np.minimum.accumulate([len(members), *spans]))


def used_in_domain(fabric: Fabric, axes: Collection[Axis]) -> int:
    """The GPUs in use in each domain. A rack leaves some spare rather than split a group."""
    wiring, unit = fabric.wiring, 1
    if not wiring.gpus_per_node < (domain_gpus := int(wiring.scaleup_domain)) < wiring.gpus:
        return domain_gpus
    for extent in sorted(int(axis.ranks * axis.stride) for axis in axes):
        if lcm(unit, extent) <= domain_gpus:
            unit = lcm(unit, extent)
    return domain_gpus // unit * unit
