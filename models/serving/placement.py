"""Which GPUs each replica starts on."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count

from rackcast.models.errors import InputError
from rackcast.models.serving.deployment import Deployment
from rackcast.models.specs.serving import ServingPolicy

MOST_LOAD = 0.85  # assumed
# Weights are offloaded from the start until this share of a pool is left for KV (assumed).
LEAST_KV_SHARE = 0.02

Placed = tuple[Deployment, range]


@dataclass
class Placement:
    placed: list[Placed] = field(default_factory=list)
    unplaced: list[Deployment] = field(default_factory=list)  # a replica each, for which no GPUs had room
    spares: list[Deployment] = field(default_factory=list)  # they find GPUs when autoscaling starts them


@dataclass
class _Usage:
    compute: float = 0.0
    weight_bytes: int = 0
    demand_bytes: float = 0.0
    tenants: list[int] = field(default_factory=list)


def groups(gpus: int, tp: int) -> list[range]:
    """Aligned, so that any two groups are either apart or one inside the other."""
    return [range(first, first + tp) for first in range(0, gpus - tp + 1, tp)]


def place(usable: Mapping[Deployment, int], policy: ServingPolicy, gpus: int) -> Placement:
    """`usable` has each pool of replicas, with the room on its GPUs. Those that share GPUs have the same."""
    most, least = policy.autoscale.max_replicas, policy.autoscale.min_replicas
    if policy.layout == "dedicated":
        return _dedicate(
            [one for one in usable for _ in range(most or one.service.replicas)], policy, gpus, usable
        )
    replicas = [one for one in usable for _ in range(max(one.service.replicas, least))]
    placement = _share(replicas, policy, gpus, usable)
    counts = Counter(deployment for deployment, _ in placement.placed)
    placement.spares = [one for one, placed in counts.items() for _ in range(placed, most or 0)]
    return placement


def _share(
    replicas: list[Deployment], policy: ServingPolicy, gpus: int, usable: Mapping[Deployment, int]
) -> Placement:
    widths, usable_bytes = sorted({deployment.gpus for deployment in usable}), min(usable.values())
    if any(wide % narrow for narrow in widths for wide in widths if narrow < wide):
        raise InputError(
            f"Replicas with tp of {widths} can't share GPUs. Make each tp divide the larger ones."
        )
    if not policy.coordinated:
        return _colocate(replicas, policy, gpus, usable_bytes)
    replicas.sort(key=lambda one: (-one.gpus, -(one.weight_bytes + one.kv_demand_bytes)))
    placement = _colocate(replicas, policy, gpus, usable_bytes)
    if not placement.unplaced:
        return placement
    # Where some must be left out, let it be the least used.
    return _colocate(sorted(replicas, key=lambda one: -one.compute_load), policy, gpus, usable_bytes)


def _colocate(replicas: list[Deployment], policy: ServingPolicy, gpus: int, usable_bytes: int) -> Placement:
    usage, placement, turn = [_Usage() for _ in range(gpus)], Placement(), count()
    packs = bool(policy.autoscale.max_replicas)
    for deployment in replicas:
        candidates = groups(gpus, deployment.gpus)
        if not policy.coordinated and candidates:
            first = next(turn) % len(candidates)
            candidates = candidates[first:] + candidates[:first]
        roomy = [group for group in candidates if _has_room(usage, group, deployment, usable_bytes)]
        # Sleeping needs a shared pool to wake into; streaming needs only a GPU of its own.
        overflowing = [
            group
            for group in candidates
            if policy.offload != "none"
            and (policy.shared_pool or not any(usage[gpu].tenants for gpu in group))
        ]
        if not (candidates := roomy or overflowing):
            placement.unplaced.append(deployment)
            continue
        if policy.coordinated:
            candidates.sort(key=lambda group: _crowding(usage, group, deployment, usable_bytes, packs))
        placement.placed.append((deployment, candidates[0]))
        for gpu in candidates[0]:
            usage[gpu].compute += deployment.compute_load
            usage[gpu].weight_bytes += deployment.weight_bytes
            usage[gpu].demand_bytes += deployment.weight_bytes + deployment.kv_demand_bytes
            usage[gpu].tenants.append(deployment.tenant)
    return placement


def _dedicate(
    replicas: list[Deployment], policy: ServingPolicy, gpus: int, usable: Mapping[Deployment, int]
) -> Placement:
    placement, first = Placement(), 0
    for deployment in sorted(replicas, key=lambda one: (-one.gpus, -one.compute_load)):
        loads = deployment.weight_bytes < usable[deployment] or policy.offload != "none"
        if loads and first + deployment.gpus <= gpus:
            placement.placed.append((deployment, range(first, first := first + deployment.gpus)))
        else:
            placement.unplaced.append(deployment)
    return placement


def _has_room(usage: list[_Usage], group: range, deployment: Deployment, usable_bytes: int) -> bool:
    room_bytes = (1 - LEAST_KV_SHARE) * usable_bytes - deployment.weight_bytes
    return all(usage[gpu].weight_bytes <= room_bytes for gpu in group)


def _crowding(
    usage: list[_Usage], group: range, deployment: Deployment, usable_bytes: int, packs: bool
) -> tuple[int, bool, int, float]:
    """Lower is better: apart from the tenant's other replicas, under the load limit, and least loaded.

    Where unused GPUs cost nothing it `packs`, and takes new ones only when the others are full.
    """
    compute = max(usage[gpu].compute for gpu in group) + deployment.compute_load
    demand_bytes = (
        max(usage[gpu].demand_bytes for gpu in group) + deployment.weight_bytes + deployment.kv_demand_bytes
    )
    siblings = usage[group[0]].tenants.count(deployment.tenant)
    is_full = compute > MOST_LOAD or (packs and demand_bytes > usable_bytes)
    opened = sum(not usage[gpu].tenants for gpu in group) if packs and not is_full else 0
    return siblings, is_full, opened, max(compute, demand_bytes / usable_bytes)
