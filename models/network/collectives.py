"""Collective algorithms: the bytes that each puts on each link, and the latency that it exposes.

Sizes follow nccl-tests: the whole buffer for all_gather and reduce_scatter, all that one rank sends for
all_to_all, and each rank's buffer otherwise.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rackcast.models.columns import Array, Values, in_any_row, smooth_max
from rackcast.models.errors import InputError, suggest
from rackcast.models.network.fabric import Fabric
from rackcast.models.network.routes import Group, Load, Pattern, Phase, Route, streaming_time_s
from rackcast.models.units import GB, MIB, US

# The channels that NCCL 2.29 gives one peer are what limits a send.
# One channel's share of a GPU's NVLink rate (nccl_constants.csv).
SCALEUP_CHANNEL_SHARE = 1 / 18
# The peers in a domain share 32 channels, and one gets more only when each would carry over 16 MiB.
SCALEUP_CHANNELS, SCALEUP_CHANNEL_BYTES = 32, 16 * MIB
# NCCL_P2P_PER_CHANNEL_NET_BW: what NCCL expects of one channel to a peer across the network.
NETWORK_CHANNEL_BYTES_PER_S = 14 * GB
# A communicator has four channels for each 400 Gb/s NIC in use, up to four NICs. Each serves eight peers.
CHANNELS_PER_NIC, POOLED_NICS, PEERS_PER_CHANNEL = 4, 4, 8


def scaleup_share(size_bytes: Values, ranks: Values) -> Array:
    """The share of a switched scale-up port that one send can fill."""
    channels = np.maximum(SCALEUP_CHANNELS / ranks, size_bytes / SCALEUP_CHANNEL_BYTES)
    return np.minimum(channels * SCALEUP_CHANNEL_SHARE, 1)


def network_bytes_per_s(group: Group, nic_bytes_per_s: Array) -> Array:
    """The most that the channels to one remote peer carry.

    A peer gets enough to fill the NIC, halved until all ranks fit the communicator's channels at once.
    """
    wanted = np.exp2(np.ceil(np.log2(nic_bytes_per_s / NETWORK_CHANNEL_BYTES_PER_S)))
    nics = np.minimum(np.exp2(np.ceil(np.log2(group.per_domain))), POOLED_NICS)
    pool = np.maximum(wanted, CHANNELS_PER_NIC) * nics
    fitting = np.exp2(np.floor(np.log2(pool / np.ceil(group.ranks / PEERS_PER_CHANNEL))))
    return np.maximum(np.minimum(wanted, fitting), 1) * NETWORK_CHANNEL_BYTES_PER_S


# For a group under so many leaves or pods, the share of its NIC traffic that leaves them.
Leaving = Callable[[Values], Values]


@dataclass(frozen=True)
class Transfer:
    collective: str
    size_bytes: Values
    group: Group
    fabric: Fabric

    @cached_property
    def crosses(self) -> Values:
        return self.group.domains > 1

    @cached_property
    def launch_s(self) -> Array:
        up, out = self.fabric.up, self.fabric.out
        return up.launch_us * US + self.crosses * (up.proxy_ratio * out.launch_hops * out.hop_us * US)

    @property
    def passes(self) -> int:
        return 2 if self.collective == "all_reduce" else 1

    def scaleup(self, size_bytes: Values, ratio: Values = 1.0, passes: int = 2) -> Load:
        bytes_per_s = self.fabric.scaleup_bytes_per_s(self.group.per_domain, passes)
        return Load("scaleup", size_bytes, bytes_per_s * ratio)

    def scaleout(
        self,
        size_bytes: Values,
        ratio: Values = 1.0,
        leaving: Leaving | None = None,
        peers: Values | None = None,
    ) -> tuple[Load, ...]:
        """The loads on the NIC and the tiers above it. By default, one hop leaves each leaf and each pod.

        With `peers`, the bytes go as sends to that many ranks, each on the channels that it is given.
        """
        group, wiring = self.group, self.fabric.wiring
        leaving = leaving or (lambda blocks: (blocks > 1) * blocks / group.domains)
        nic_bytes_per_s = bytes_per_s = self.fabric.scaleout_bytes_per_s * ratio
        if peers is not None:
            most_bytes_per_s = peers * network_bytes_per_s(group, wiring.nic_bytes_per_s)
            nic_bytes_per_s = bytes_per_s / smooth_max(1.0, bytes_per_s / most_bytes_per_s)
        loads = [Load("scaleout", size_bytes, nic_bytes_per_s)]
        tiers = [("uplink", group.leaves, wiring.oversubscription)]
        if in_any_row(group.pods > 1):
            tiers.append(("spine", group.pods, wiring.oversubscription * wiring.spine_oversubscription))
        for link, blocks, oversubscription in tiers:
            sharing = oversubscription * group.active_share(self.fabric, link)
            loads.append(Load(link, size_bytes * leaving(blocks), bytes_per_s / sharing))
        return tuple(loads)

    def fill_s(self, streaming_s: Array, tree_depth: Values | None = None) -> Array:
        """Seconds to fill a pipeline of chunks: as the square root of streaming time, up to a limit."""
        up, out = self.fabric.up, self.fabric.out
        hops = out.chunk_hops if tree_depth is None else out.tree_chunk_hops * tree_depth
        chunk_s = up.chunk_us * US + self.crosses * (hops * out.hop_us * US)
        root = np.sqrt(streaming_s / chunk_s)
        return 2 * chunk_s * root / (1 + root * (2 / up.fill_limit))

    def protocol_s(self, streaming_s: Array, tree_depth: Values | None = None) -> Array:
        """The lesser of the pipeline's fill and, inside a domain, the cost of the LL protocol's flags."""
        flags_s = np.where(self.crosses, np.inf, streaming_s * (1 / self.fabric.up.flagged_ratio - 1))
        return np.minimum(flags_s, self.fill_s(streaming_s, tree_depth))

    def phase(self, pattern: Pattern, steps: Values, latency_s: Array, loads: tuple[Load, ...]) -> Phase:
        return Phase(self.collective, pattern, self.group.ranks, steps, latency_s, loads)


# Assumed: posting to one more local peer costs this share of a ring step.
PEER_STEP_SHARE = 1 / 3

SEAL_ONCE = "seal_once"  # how the name of an algorithm ends if its gathers forward ciphertext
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


def _all_leave(blocks: Values) -> Values:
    return blocks > 1


def _direct(transfer: Transfer) -> Phases:
    """Every rank sends each peer its share."""
    group, fabric, passes = transfer.group, transfer.fabric, transfer.passes
    share_bytes = passes * transfer.size_bytes / group.ranks
    local_peers, remote_peers = group.per_domain - 1, group.ranks - group.per_domain
    peers = np.maximum(remote_peers, 1)

    def leaving(blocks: Values) -> Values:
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
    """Whether NCCL runs the hierarchical algorithm. Measured gathers show that it does so only with SHARP."""
    return transfer.fabric.wiring.scaleout_reduces & transfer.crosses & (transfer.group.per_domain > 1)


def _send(transfer: Transfer) -> Phases:
    """Each rank's send to its neighbour. A hop that leaves the domain sets the time."""
    group, fabric, size_bytes = transfer.group, transfer.fabric, transfer.size_bytes
    local_bytes_per_s = np.where(
        fabric.wiring.is_mesh,
        fabric.scaleup_bytes_per_s(2),
        fabric.scaleup_bytes_per_s(group.per_domain) * scaleup_share(size_bytes, group.ranks),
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
    is_offered: Callable[[Transfer], Values] = lambda _: True  # by the fabric and the library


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


def routes(
    collective: str, size_bytes: Values, group: Group, fabric: Fabric, *, only_offered: bool = False
) -> list[Route]:
    """Every algorithm's route, or only those that some row can use. The first is always usable."""
    if collective not in ALGORITHMS:
        raise InputError(f"Unknown collective {collective!r}. {suggest(collective, ALGORITHMS)}")
    transfer = Transfer(collective, size_bytes, group, fabric)
    offers = ((algorithm, algorithm.is_offered(transfer)) for algorithm in ALGORITHMS[collective])
    return [
        Route(algorithm.name, algorithm.phases(transfer), usable)
        for algorithm, usable in offers
        if not only_offered or in_any_row(usable)
    ]


def _direct_then_ring(collective: str, size_bytes: Values, group: Group, fabric: Fabric) -> Phases:
    """The direct algorithm's scatter and the ring's gather, of those that the collective has."""
    transfer = Transfer(collective, size_bytes, group, fabric)
    scatter = () if collective == "all_gather" else _direct(transfer)[:1]
    gather = () if collective == "reduce_scatter" else _ring(transfer)[-1:]
    return scatter + gather


def _seal_once_by_tier(collective: str, size_bytes: Values, group: Group, fabric: Fabric) -> Phases:
    local, rail = group.local, group.rail
    phases = _direct_then_ring(collective, size_bytes / group.per_domain, rail, fabric)
    if collective != "all_gather":
        phases = _direct_then_ring("reduce_scatter", size_bytes, local, fabric) + phases
    if collective != "reduce_scatter":
        phases += _direct_then_ring("all_gather", size_bytes, local, fabric)
    return phases


def seal_once_routes(
    collective: str, size_bytes: Values, group: Group, fabric: Fabric, offered: Array
) -> list[Route]:
    """Routes that scatter straight to the owner and encrypt a gathered shard once, in the `offered` rows."""
    if collective not in ("all_reduce", "reduce_scatter", "all_gather"):
        return []
    arguments = collective, size_bytes, group, fabric
    added = []
    if collective != "reduce_scatter":
        added.append(Route(f"ring_{SEAL_ONCE}", _ring(Transfer(*arguments)), offered))
    if collective != "all_gather":
        added.append(Route(f"direct_{SEAL_ONCE}", _direct_then_ring(*arguments), offered))
    spans_tiers = offered & (group.domains > 1) & (group.per_domain > 1)
    if in_any_row(spans_tiers):
        added.append(Route(f"hierarchical_{SEAL_ONCE}", _seal_once_by_tier(*arguments), spans_tiers))
    return added
