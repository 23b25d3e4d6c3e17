"""Collective algorithms: the bytes that each puts on each link, and the latency that it exposes.

Sizes follow nccl-tests: the whole buffer for all_gather and reduce_scatter, all that one rank sends for
all_to_all, and each rank's buffer otherwise.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.errors import InputError, suggest
from rackcast.models.network.fabric import Fabric
from rackcast.models.network.phases import Load, Pattern, Phase, Route, streaming_time_s
from rackcast.models.network.placement import Group
from rackcast.models.units import MIB, US

# Assumed: posting to one more local peer costs this share of a ring step.
PEER_STEP_SHARE = 1 / 3
# From NCCL's tuning model (nccl_constants.csv): an in-switch reduction's set-up, and one channel's share
# of a GPU's NVLink rate.
SWITCH_LATENCY_US = 25
CHANNEL_SHARE = 1 / 18
# NCCL shares 32 channels among the peers of a send, and adds more only when each would carry over 16 MiB.
SEND_CHANNELS, SEND_CHANNEL_BYTES = 32, 16 * MIB


@dataclass(frozen=True)
class _Transfer:
    collective: str
    size_bytes: Array
    group: Group
    fabric: Fabric

    @property
    def crosses(self) -> Array:
        return self.group.domains > 1

    @property
    def launch_s(self) -> Array:
        out = self.fabric.out
        return (self.fabric.up.launch_us + self.crosses * out.launch_hops * out.hop_us) * US

    def loads(
        self,
        scaleup_bytes: Array,
        scaleout_bytes: Array,
        *,
        scaleup_ratio: Array = 1.0,
        scaleout_ratio: Array = 1.0,
        leaving_share: Array = None,
    ) -> tuple[Load, ...]:
        """`leaving_share` of the NIC's bytes also cross the spine: by default, one hop for each leaf."""
        group, fabric = self.group, self.fabric
        if leaving_share is None:
            leaving_share = (group.leaves > 1) * group.leaves / group.domains
        nic_bytes_per_s = fabric.scaleout_bytes_per_s * scaleout_ratio
        return (
            Load("scaleup", scaleup_bytes, fabric.scaleup_bytes_per_s(group.per_domain) * scaleup_ratio),
            Load("scaleout", scaleout_bytes, nic_bytes_per_s),
            Load("uplink", scaleout_bytes * leaving_share, nic_bytes_per_s / fabric.wiring.oversubscription),
        )

    def fill_s(self, streaming_s: Array, tree_depth: Array = None) -> Array:
        """Filling a pipeline of chunks. At the best chunk size that grows as a square root, up to a limit."""
        up, out = self.fabric.up, self.fabric.out
        hops = out.chunk_hops if tree_depth is None else out.tree_chunk_hops * tree_depth
        chunk_s = (up.chunk_us + self.crosses * hops * out.hop_us) * US
        root = np.sqrt(streaming_s / chunk_s)
        return 2 * chunk_s * root / (1 + 2 * root / up.fill_limit)

    def phase(self, pattern: Pattern, steps: Array, latency_s: Array, loads: tuple[Load, ...]) -> Phase:
        return Phase(self.collective, pattern, self.group.ranks, steps, latency_s, loads)


def _scatter_then_gather(phase: Phase) -> tuple[Phase, ...]:
    """An all-reduce's two halves. They are pipelined, so they share one launch and one fill."""
    if phase.collective != "all_reduce":
        return (phase,)
    loads = tuple(replace(load, size_bytes=load.size_bytes / 2) for load in phase.loads)
    half = replace(phase, steps=phase.steps / 2, latency_s=phase.latency_s / 2, loads=loads)
    return replace(half, collective="reduce_scatter"), replace(half, collective="all_gather")


def _passes(transfer: _Transfer) -> int:
    return 2 if transfer.collective == "all_reduce" else 1


def _ring(transfer: _Transfer) -> Route:
    """One ring through every rank. Its channels leave a domain through different NICs, so those add up."""
    group, fabric = transfer.group, transfer.fabric
    steps = _passes(transfer) * (group.ranks - 1)
    is_chain = transfer.collective in ("broadcast", "reduce")
    wire_bytes = transfer.size_bytes * (1 if is_chain else steps / group.ranks)
    loads = transfer.loads(
        wire_bytes * (group.per_domain > 1), wire_bytes * transfer.crosses / group.per_domain
    )
    streaming_s = streaming_time_s(loads)
    # Across domains every step waits for its slowest hop, and streaming hides part of that wait.
    network_s = np.hypot(steps * fabric.out.hop_us * US, streaming_s) - streaming_s
    steps_s = np.where(transfer.crosses, network_s, steps * fabric.up.hop_us * US)
    latency_s = transfer.launch_s + steps_s + transfer.fill_s(streaming_s)
    return Route("ring", _scatter_then_gather(transfer.phase("ring", steps, latency_s, loads)))


def _tree(transfer: _Transfer, in_switch: bool = False) -> Route:
    """All-reduce inside each domain, pipelined with a double binary tree over the domains on every rail."""
    group, fabric, size_bytes = transfer.group, transfer.fabric, transfer.size_bytes
    local = group.per_domain
    in_network = in_switch & fabric.wiring.scaleout_reduces
    depth: Array = np.where(in_network, transfer.crosses, np.ceil(np.log2(group.domains)))
    # Between two domains, or through a reducing switch, the data crosses once instead of twice.
    crossings = np.where(in_network, transfer.crosses, np.minimum(group.domains - 1, 2))
    loads = transfer.loads(
        size_bytes * (local > 1) * (1 + 1 / local if in_switch else 2),
        size_bytes * crossings / local,
        scaleup_ratio=fabric.up.switch_ratio if in_switch else 1.0,
        scaleout_ratio=np.where(in_network, fabric.out.switch_ratio, fabric.out.direct_ratio),
    )
    local_steps = 2 if in_switch else 2 * (local - 1)
    local_us = SWITCH_LATENCY_US if in_switch else local_steps * fabric.up.hop_us
    hops_s = (local_us + 2 * depth * fabric.out.hop_us) * US
    latency_s = transfer.launch_s + hops_s + transfer.fill_s(streaming_time_s(loads), depth)
    phase = transfer.phase("switch" if in_switch else "tree", local_steps + 2 * depth, latency_s, loads)
    if in_switch:
        return Route("in_switch", (phase,), (fabric.wiring.scaleup_reduces & (local > 1)) | in_network)
    return Route("tree", (phase,))


def _in_switch(transfer: _Transfer) -> Route:
    return _tree(transfer, in_switch=True)


def _doubling(transfer: _Transfer) -> Route:
    """A gather or scatter in log2(ranks) steps. NCCL offers it (as PAT) with one rank in each domain."""
    group, fabric = transfer.group, transfer.fabric
    steps = np.ceil(np.log2(group.ranks))
    wire_bytes = transfer.size_bytes * (1 - 1 / group.ranks)
    loads = transfer.loads(
        0.0, wire_bytes, scaleout_ratio=fabric.out.direct_ratio, leaving_share=group.leaves > 1
    )
    latency_s = transfer.launch_s + steps * fabric.out.hop_us * US + transfer.fill_s(streaming_time_s(loads))
    return Route("tree", (transfer.phase("tree", steps, latency_s, loads),), group.per_domain == 1)


def _direct(transfer: _Transfer) -> Route:
    """Every rank sends each peer its share. The libraries gather and reduce this way only on a mesh."""
    group, fabric = transfer.group, transfer.fabric
    passes = _passes(transfer)
    share_bytes = passes * transfer.size_bytes / group.ranks
    local_peers, remote_peers = group.per_domain - 1, group.ranks - group.per_domain
    loads = transfer.loads(
        share_bytes * local_peers,
        share_bytes * remote_peers,
        scaleup_ratio=fabric.up.direct_ratio,
        scaleout_ratio=fabric.out.direct_ratio,
        leaving_share=group.ranks * (1 - 1 / group.leaves) / np.maximum(remote_peers, 1),
    )
    posting_us = (1 + local_peers * PEER_STEP_SHARE + remote_peers) * fabric.up.hop_us
    hops_s = passes * (posting_us + transfer.crosses * fabric.out.hop_us) * US
    latency_s = transfer.launch_s + hops_s + transfer.fill_s(streaming_time_s(loads))
    usable = (transfer.collective == "all_to_all") | (fabric.wiring.is_mesh & (group.domains == 1))
    return Route("direct", _scatter_then_gather(transfer.phase("direct", passes, latency_s, loads)), usable)


def _hierarchical(transfer: _Transfer) -> Route:
    """A ring inside each domain, and a ring over the domains on each rail for that rail's share."""
    group, fabric, collective = transfer.group, transfer.fabric, transfer.collective
    local = Group(group.per_domain, np.int64(1), np.int64(1))
    rail = Group(group.domains, group.domains, group.leaves)
    phases = _ring(_Transfer(collective, transfer.size_bytes / group.per_domain, rail, fabric)).phases
    if collective != "all_gather":
        phases = _ring(_Transfer("reduce_scatter", transfer.size_bytes, local, fabric)).phases + phases
    if collective != "reduce_scatter":
        phases += _ring(_Transfer("all_gather", transfer.size_bytes, local, fabric)).phases
    # Measured gathers over 80 GPUs pay for every ring step: NCCL splits them by tier only with SHARP.
    offered = (collective == "all_reduce") | fabric.wiring.scaleout_reduces
    return Route("hierarchical", phases, transfer.crosses & (group.per_domain > 1) & offered)


def _send(transfer: _Transfer) -> Route:
    """Every rank sends to its neighbour; a hop that leaves the domain sets the time."""
    fabric, crosses = transfer.fabric, transfer.crosses
    scaleup, *network = transfer.loads(
        transfer.size_bytes * (transfer.group.domains == 1),
        transfer.size_bytes * crosses,
        scaleout_ratio=fabric.out.send_ratio,
        leaving_share=transfer.group.leaves > 1,
    )
    channels = np.maximum(SEND_CHANNELS / transfer.group.ranks, transfer.size_bytes / SEND_CHANNEL_BYTES)
    is_mesh = fabric.wiring.is_mesh
    link_share = np.where(is_mesh, 1.0, np.minimum(channels * CHANNEL_SHARE, 1))
    link_bytes_per_s = np.where(is_mesh, fabric.scaleup_bytes_per_s(2), scaleup.bytes_per_s)
    loads = (replace(scaleup, bytes_per_s=link_bytes_per_s * link_share), *network)
    hop_us: Array = np.where(crosses, fabric.out.hop_us, fabric.up.hop_us)
    latency_s = transfer.launch_s + hop_us * US + transfer.fill_s(streaming_time_s(loads))
    return Route("direct", (transfer.phase("send", 1, latency_s, loads),))


ALGORITHMS: dict[str, tuple[Callable[[_Transfer], Route], ...]] = {
    "all_reduce": (_ring, _tree, _in_switch, _hierarchical, _direct),
    "all_gather": (_ring, _doubling, _hierarchical, _direct),
    "reduce_scatter": (_ring, _doubling, _hierarchical, _direct),
    "all_to_all": (_direct,),
    "send_recv": (_send,),
    "broadcast": (_ring,),
    "reduce": (_ring,),
}


def ring_route(collective: str, size_bytes: Array, group: Group, fabric: Fabric) -> Route:
    return _ring(_Transfer(collective, size_bytes, group, fabric))


def direct_route(collective: str, size_bytes: Array, group: Group, fabric: Fabric) -> Route:
    return _direct(_Transfer(collective, size_bytes, group, fabric))


def routes(collective: str, size_bytes: Array, group: Group, fabric: Fabric) -> list[Route]:
    """Every algorithm's route. The first is always usable."""
    if collective not in ALGORITHMS:
        raise InputError(f"Unknown collective {collective!r}. {suggest(collective, ALGORITHMS)}")
    transfer = _Transfer(collective, size_bytes, group, fabric)
    return [algorithm(transfer) for algorithm in ALGORITHMS[collective]]
