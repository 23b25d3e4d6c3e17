"""Reprice recorded collectives through the cost model: other links, another mode, or more ranks."""

import re

import numpy as np

from rackcast.models.errors import InputError
from rackcast.models.network.placement import Group, place
from rackcast.models.simulation.replay.kernel_prices import BYTES_LADDER, size_that_takes
from rackcast.models.simulation.replay.matching import Meetings
from rackcast.models.simulation.replay.recording import UNKNOWN, Exchange, Floats, ProcessGroup
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.security import Security
from rackcast.models.transfers import Interconnect, transfer_time_s

# As Megatron, torchtitan's device mesh and Rackcast's simulator describe their groups.
_DATA_PARALLEL = re.compile(r"data_parallel|fsdp|(^|[_ ])e?dp($|[_ ])", re.IGNORECASE)
_UNDESCRIBED = ("", "undefined", "default_pg")


def _links(scenario: Scenario) -> Interconnect:
    rate, gpu, topology = scenario.replay.link_rate, scenario.hardware, scenario.topology
    mesh, nic = (value and value * rate for value in (gpu.mesh_link_gb_per_s, topology.nic_gbps_per_gpu))
    return Interconnect.of(
        scenario.changed(
            hardware=gpu.changed(scaleup_gb_per_s=gpu.scaleup_gb_per_s * rate, mesh_link_gb_per_s=mesh),
            topology=topology.changed(nic_gbps_per_gpu=nic),
        )
    )


def growing_groups(meetings: Meetings, recorded: Scenario, scenario: Scenario) -> tuple[ProcessGroup, ...]:
    """The data-parallel groups, if the scenario has another number of GPUs than the recording."""
    then, now = recorded.topology.gpus, scenario.topology.gpus
    if then == now:
        return ()
    groups, named = meetings.groups, scenario.replay.data_parallel_groups
    if named:
        found = [group for group in groups if group.name in named or group.description in named]
    else:
        found = [group for group in groups if _DATA_PARALLEL.search(group.description)]
        found = found or [
            group for group in groups if group.size == then and group.description in _UNDESCRIBED
        ]
    if not found:
        known = ", ".join(sorted({f"{group.name} ({group.description})" for group in groups})) or "none"
        raise InputError(
            f"topology.gpus={now} changes the number of data-parallel ranks, but the trace shows no such "
            f"group. Name it with replay.data_parallel_groups. Its groups are: {known}."
        )
    for group in found:
        if group.size * now % then:
            replica = then // group.size
            raise InputError(f"topology.gpus={now} must be a multiple of {replica}, the GPUs of one replica.")
    return tuple(found)


def _placed(links: Interconnect, group: ProcessGroup, size: int) -> Group:
    if size != len(group.ranks):
        stride = abs(group.ranks[1] - group.ranks[0]) if len(group.ranks) > 1 else 1
        return place(links.fabric, size, max(stride, 1))
    wiring = links.fabric.wiring
    blocks = (wiring.scaleup_domain, wiring.leaf_gpus)
    domains, leaves = (len({rank // int(block) for rank in group.ranks}) for block in blocks)
    return Group(size, domains, min(leaves, domains))


def _price_s(links: Interconnect, exchange: Exchange, sizes: Floats, group: Group) -> Floats:
    """A kernel that names no collective is priced as an all-reduce."""
    if exchange is Exchange.SEND_RECV:
        group = Group(2, min(group.domains, 2), min(group.leaves, 2))
    collective = "all_reduce" if exchange is Exchange.OTHER else exchange.name.lower()
    return np.asarray(transfer_time_s(links, collective, sizes, group)) + np.zeros_like(sizes)


def transfer_times_s(meetings: Meetings, recorded: Scenario, scenario: Scenario) -> tuple[Floats, Floats]:
    """Each meeting's transfer time under the scenario, and its size.

    Links and ranks scale the recorded time by the ratio of the model's prices. A security mode then adds
    its modelled cost, since whatever slowed the recorded transfer doesn't also slow a cipher.
    """
    rows = meetings.rows
    times_s, sizes = rows["transfer_s"].copy(), rows["size_bytes"].astype(float)
    growing = growing_groups(meetings, recorded, scenario)
    then, now = _links(recorded), _links(scenario)
    adds_security = scenario.security.enabled and not recorded.security.enabled
    plain = _links(scenario.changed(security=Security())) if adds_security else now
    for code, index in sorted(set(rows[["exchange", "group"]].tolist())):
        exchange, group = Exchange(code), meetings.groups[index]
        if group.size < 2:
            continue
        own = (rows["exchange"] == code) & (rows["group"] == index)
        growth = scenario.topology.gpus / recorded.topology.gpus if group in growing else 1
        placed_then, placed_now = (
            _placed(then, group, group.size),
            _placed(now, group, round(group.size * growth)),
        )
        unsized = own & (rows["size_bytes"] == UNKNOWN)
        ladder_s = _price_s(then, exchange, BYTES_LADDER, placed_then)
        sizes[unsized] = size_that_takes(times_s[unsized], ladder_s)
        plain_s, now_s = (_price_s(links, exchange, sizes[own], placed_now) for links in (plain, now))
        times_s[own] = times_s[own] * (plain_s / _price_s(then, exchange, sizes[own], placed_then)) + (
            now_s - plain_s
        )
    return np.maximum(times_s, 0) * (not scenario.replay.free_communication), np.maximum(sizes, 0)
