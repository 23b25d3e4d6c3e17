"""Reprice recorded collectives through the cost model: other links, another mode, or more ranks."""

import re
from typing import NamedTuple

import numpy as np

from rackcast.models.errors import InputError
from rackcast.models.network.placement import Group, place
from rackcast.models.simulation.replay.kernel_prices import BYTES_LADDER, size_that_takes
from rackcast.models.simulation.replay.matching import Meetings
from rackcast.models.simulation.replay.recording import UNKNOWN, Exchange, Floats, ProcessGroup
from rackcast.models.specs.scenario import Scenario
from rackcast.models.transfers import Interconnect, cheapest_route, transfer_time_s

# As Megatron, torchtitan's device mesh and Rackcast's simulator describe their groups.
_DATA_PARALLEL = re.compile(r"data_parallel|fsdp|(^|[_ ])e?dp($|[_ ])", re.IGNORECASE)
_CIPHERS = ("cipher", "bounce", "host_cipher")
_UNDESCRIBED = ("", "undefined", "default_pg")


class TransferPrices(NamedTuple):
    """One value for each meeting."""

    time_s: Floats
    size_bytes: Floats
    sm_s: Floats  # whole-GPU seconds that co-encryption takes
    cipher_share: Floats  # of its time, for which it holds each member's cipher


def scaled_links(scenario: Scenario) -> Interconnect:
    """The scenario's links, at `replay.link_rate`."""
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


def _placed(links: Interconnect, exchange: Exchange, group: ProcessGroup, size: int) -> Group:
    if size == len(group.ranks):
        blocks = (links.fabric.wiring.scaleup_domain, links.fabric.wiring.leaf_gpus)
        domains, leaves = (len({rank // int(block) for rank in group.ranks}) for block in blocks)
        placed = Group(size, domains, min(leaves, domains))
    else:
        stride = abs(group.ranks[1] - group.ranks[0]) if len(group.ranks) > 1 else 1
        placed = place(links.fabric, size, max(stride, 1))
    if exchange is Exchange.SEND_RECV:
        return Group(min(size, 2), min(placed.domains, 2), min(placed.leaves, 2))
    return placed


def _cipher_shares(
    links: Interconnect, collective: str, size_bytes: float, group: Group
) -> tuple[float, float]:
    """The shares of a transfer's time for which it takes all SMs, and its busiest cipher."""
    route = cheapest_route(links, collective, size_bytes, group)
    loads = [load for phase in route.phases for load in phase.loads]
    busy_s = {
        link: sum(float(load.time_s) for load in loads if load.link == link) for link in ("sms", *_CIPHERS)
    }
    time_s = float(route.time_s) or 1.0
    return busy_s["sms"] / time_s, min(max(busy_s[link] for link in _CIPHERS) / time_s, 1.0)


def transfer_prices(
    meetings: Meetings, recorded: Scenario, scenario: Scenario, now: Interconnect
) -> TransferPrices:
    """Links and ranks scale the recorded time by the ratio of the model's prices.

    A security mode then adds its modelled cost, slowed at most as a job usually slows a transfer. Whatever
    held up a recorded transfer beyond that, such as a late peer, doesn't also slow a cipher.
    """
    rows = meetings.rows
    times_s, sizes, sm_s = rows["transfer_s"].copy(), rows["size_bytes"].astype(float), np.zeros(len(rows))
    cipher_share = np.zeros(len(rows))
    growing = growing_groups(meetings, recorded, scenario)
    software = scenario.software
    usual_slowdown = scenario.calibration.software.profile(software.name, software.family).transfer_slowdown
    then = scaled_links(recorded)
    adds_security = scenario.security.enabled and not recorded.security.enabled
    alike = now.plain if adds_security else now
    for code, index in sorted(set(rows[["exchange", "group"]].tolist())):
        exchange, group = Exchange(code), meetings.groups[index]
        if group.size < 2:
            continue
        # A kernel that names no collective is priced as an all-reduce.
        collective = (exchange or Exchange.ALL_REDUCE).name.lower()
        size = (
            group.size * scenario.topology.gpus // recorded.topology.gpus if group in growing else group.size
        )
        placed_then, placed_now = (
            _placed(then, exchange, group, group.size),
            _placed(now, exchange, group, size),
        )
        own = (rows["exchange"] == code) & (rows["group"] == index)
        unsized = own & (rows["size_bytes"] == UNKNOWN)
        ladder_s = transfer_time_s(then, collective, BYTES_LADDER, placed_then)
        # A duration may be mostly waiting, so the group's largest recorded size bounds the guess.
        largest = rows["size_bytes"][rows["group"] == index].max()
        sizes[unsized] = np.minimum(
            size_that_takes(times_s[unsized], ladder_s), largest if largest > 0 else np.inf
        )
        then_s = transfer_time_s(then, collective, sizes[own], placed_then)
        alike_s, now_s = (
            transfer_time_s(links, collective, sizes[own], placed_now) for links in (alike, now)
        )
        slowdown = np.clip(times_s[own] / then_s, 1, max(usual_slowdown, 1))
        times_s[own] = times_s[own] * (alike_s / then_s) + (now_s - alike_s) * slowdown
        if adds_security:
            sm_share, cipher_share[own] = _cipher_shares(now, collective, sizes[own].max(), placed_now)
            sm_s[own] = now_s * sm_share
    paid = not scenario.replay.free_communication
    return TransferPrices(np.maximum(times_s, 0) * paid, np.maximum(sizes, 0), sm_s * paid, cipher_share)
