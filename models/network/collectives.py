"""Collective algorithms: the bytes that each puts on each link, and the latency that it exposes.

Sizes follow nccl-tests: the whole buffer for all_gather and reduce_scatter, all that one rank sends for
all_to_all, and each rank's buffer otherwise.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.errors import InputError, suggest
from rackcast.models.network import channels
from rackcast.models.network.fabric import Fabric
from rackcast.models.network.phases import Load, Phase, Route, streaming_time_s
from rackcast.models.network.placement import Group
from rackcast.models.network.transfer import Transfer
from rackcast.models.units import US

# Assumed: posting to one more local peer costs this share of a ring step.
PEER_STEP_SHARE = 1 / 3

Phases = tuple[Phase, ...]


def _scatter_then_gather(phase: Phase) -> Phases:
    """An all-reduce's two halves. They are pipelined, so they share one launch and one fill."""
    if phase.collective != "all_reduce":
        return (phase,)
    loads = tuple(replace(load, size_bytes=load.size_bytes / 2) for load in phase.loads)
    half = replace(phase, steps=phase.steps / 2, latency_s=phase.latency_s / 2, loads=loads)
    return replace(half, collective="reduce_scatter"), replace(half, collective="all_gather")


def _ring(transfer: Transfer) -> Phases:
    """One ring through every rank. Its channels leave a domain through different NICs, so those add up."""
    group, fabric = transfer.group, transfer.fabric
    steps = transfer.passes * (group.ranks - 1)
    is_chain = transfer.collective in ("broadcast", "reduce")
    wire_bytes = transfer.size_bytes * (1 if is_chain else steps / group.ranks)
    loads = (
        transfer.scaleup(wire_bytes * (group.per_domain > 1), passes=2 if is_chain else transfer.passes),
        *transfer.scaleout(wire_bytes * transfer.crosses / group.per_domain),
    )
    streaming_s = streaming_time_s(loads)
    # Across domains every step waits for its slowest hop, and streaming hides part of that wait.
    network_s = np.hypot(steps * (fabric.out.hop_us * US), streaming_s) - streaming_s
    steps_s = np.where(transfer.crosses, network_s, steps * (fabric.up.hop_us * US))
    latency_s = transfer.launch_s + steps_s + transfer.protocol_s(streaming_s)
    return _scatter_then_gather(transfer.phase("ring", steps, latency_s, loads))


def _tree(transfer: Transfer, in_switch: bool = False) -> Phases:
    """All-reduce inside each domain, pipelined with a double binary tree over the domains on every rail."""
    group, size_bytes = transfer.group, transfer.size_bytes
    up, out, local = transfer.fabric.up, transfer.fabric.out, group.per_domain
    in_network = in_switch & transfer.fabric.wiring.scaleout_reduces
    depth: Array = np.where(in_network, transfer.crosses, np.ceil(np.log2(group.domains)))
    # Between two domains, or through a reducing switch, the data crosses once instead of twice.
    crossings = np.where(in_network, transfer.crosses, np.minimum(group.domains - 1, 2))
    local_bytes = size_bytes * (local > 1) * (1 + 1 / local if in_switch else 2)
    network_ratio = np.where(in_network, out.switch_ratio, out.direct_ratio)
    loads = (
        transfer.scaleup(local_bytes, up.switch_ratio if in_switch else 1.0),
        *transfer.scaleout(size_bytes * crossings / local, network_ratio),
    )
    local_steps = 2 if in_switch else 2 * (local - 1)
    # Around the switch's reduction, each GPU still scatters to and gathers from every other.
    local_us = up.switch_us + local * up.hop_us if in_switch else local_steps * up.hop_us
    hops_s = (local_us + 2 * depth * out.hop_us) * US
    overhead_s = (transfer.fill_s if in_switch else transfer.protocol_s)(streaming_time_s(loads), depth)
    latency_s = transfer.launch_s + hops_s + overhead_s
    return (transfer.phase("switch" if in_switch else "tree", local_steps + 2 * depth, latency_s, loads),)


def _in_switch(transfer: Transfer) -> Phases:
    return _tree(transfer, in_switch=True)


def _switch_reduces(transfer: Transfer) -> Array:
    wiring = transfer.fabric.wiring
    return (wiring.scaleup_reduces & (transfer.group.per_domain > 1)) | wiring.scaleout_reduces


def _doubling(transfer: Transfer) -> Phases:
    """A gather or scatter in log2(ranks) steps. NCCL offers it (as PAT) with one rank in each domain."""
    group, out = transfer.group, transfer.fabric.out
    steps = np.ceil(np.log2(group.ranks))
    wire_bytes = transfer.size_bytes * (1 - 1 / group.ranks)
    loads = (transfer.scaleup(0.0), *transfer.scaleout(wire_bytes, out.direct_ratio, _all_leave))
    latency_s = transfer.launch_s + steps * (out.hop_us * US) + transfer.fill_s(streaming_time_s(loads))
    return (transfer.phase("tree", steps, latency_s, loads),)


def _all_leave(blocks: Array) -> Array:
    return blocks > 1


def _direct(transfer: Transfer) -> Phases:
    """Every rank sends each peer its share."""
    group, fabric, passes = transfer.group, transfer.fabric, transfer.passes
    share_bytes = passes * transfer.size_bytes / group.ranks
    local_peers, remote_peers = group.per_domain - 1, group.ranks - group.per_domain
    peers = np.maximum(remote_peers, 1)

    def leaving(blocks: Array) -> Array:
        return group.ranks * (1 - 1 / blocks) / peers

    loads = (
        transfer.scaleup(share_bytes * local_peers, fabric.up.direct_ratio),
        *transfer.scaleout(share_bytes * remote_peers, fabric.out.direct_ratio, leaving, peers),
    )
    posting_us = (1 + local_peers * PEER_STEP_SHARE + remote_peers) * fabric.up.hop_us
    hops_s = (posting_us + transfer.crosses * fabric.out.hop_us) * (passes * US)
    latency_s = transfer.launch_s + hops_s + transfer.fill_s(streaming_time_s(loads))
    return _scatter_then_gather(transfer.phase("direct", passes, latency_s, loads))


def _is_on_mesh(transfer: Transfer) -> Array:
    return transfer.fabric.wiring.is_mesh & (transfer.group.domains == 1)


def _hierarchical(transfer: Transfer) -> Phases:
    """A ring inside each domain, and a ring over the domains on each rail for that rail's share."""
    group, fabric, collective = transfer.group, transfer.fabric, transfer.collective
    phases = _ring(Transfer(collective, transfer.size_bytes / group.per_domain, group.rail, fabric))
    if collective != "all_gather":
        phases = _ring(Transfer("reduce_scatter", transfer.size_bytes, group.local, fabric)) + phases
    if collective != "reduce_scatter":
        phases += _ring(Transfer("all_gather", transfer.size_bytes, group.local, fabric))
    return phases


def _splits_by_tier(transfer: Transfer) -> Array:
    """Measured gathers over 80 GPUs pay for every ring step: NCCL splits by tier only with SHARP."""
    return transfer.fabric.wiring.scaleout_reduces & transfer.crosses & (transfer.group.per_domain > 1)


def _send(transfer: Transfer) -> Phases:
    """Every rank sends to its neighbour; a hop that leaves the domain sets the time. Nothing has to fill."""
    group, fabric, size_bytes = transfer.group, transfer.fabric, transfer.size_bytes
    local_bytes_per_s = np.where(
        fabric.wiring.is_mesh,
        fabric.scaleup_bytes_per_s(2),
        fabric.scaleup_bytes_per_s(group.per_domain) * channels.scaleup_share(size_bytes, group.ranks),
    )
    loads = (
        Load("scaleup", size_bytes * (group.domains == 1), local_bytes_per_s),
        *transfer.scaleout(size_bytes * transfer.crosses, fabric.out.send_ratio, _all_leave, peers=1),
    )
    hop_us: Array = np.where(transfer.crosses, fabric.out.hop_us, fabric.up.hop_us)
    return (transfer.phase("send", 1, transfer.launch_s + hop_us * US, loads),)


class Algorithm(NamedTuple):
    name: str
    phases: Callable[[Transfer], Phases]
    is_offered: Callable[[Transfer], Array] = lambda _: True  # by the fabric and the library


_RING = Algorithm("ring", _ring)
_BY_TIER = Algorithm("hierarchical", _hierarchical, _splits_by_tier)
_ON_MESH = Algorithm("direct", _direct, _is_on_mesh)
_TREES = Algorithm("tree", _tree), Algorithm("in_switch", _in_switch, _switch_reduces)
_DOUBLING = Algorithm("tree", _doubling, lambda transfer: transfer.group.per_domain == 1)
ALGORITHMS: dict[str, tuple[Algorithm, ...]] = {
    "all_reduce": (_RING, *_TREES, _BY_TIER, _ON_MESH),
    "all_gather": (_RING, _DOUBLING, _BY_TIER, _ON_MESH),
    "reduce_scatter": (_RING, _DOUBLING, _BY_TIER, _ON_MESH),
    "all_to_all": (Algorithm("direct", _direct),),
    "send_recv": (Algorithm("direct", _send),),
    "broadcast": (_RING,),
    "reduce": (_RING,),
}


def ring_route(collective: str, size_bytes: Array, group: Group, fabric: Fabric) -> Route:
    return Route("ring", _ring(Transfer(collective, size_bytes, group, fabric)))


def direct_route(collective: str, size_bytes: Array, group: Group, fabric: Fabric) -> Route:
    return Route("direct", _direct(Transfer(collective, size_bytes, group, fabric)))


def routes(
    collective: str, size_bytes: Array, group: Group, fabric: Fabric, *, only_offered: bool = False
) -> list[Route]:
    """Every algorithm's route, or only those that some row can use. The first is always usable."""
    if collective not in ALGORITHMS:
        raise InputError(f"Unknown collective {collective!r}. {suggest(collective, ALGORITHMS)}")
    transfer = Transfer(collective, size_bytes, group, fabric)
    offers = ((algorithm, algorithm.is_offered(transfer)) for algorithm in ALGORITHMS[collective])
    return [
        Route(algorithm.name, algorithm.phases(transfer), usable)
        for algorithm, usable in offers
        if not only_offered or np.any(usable)
    ]
