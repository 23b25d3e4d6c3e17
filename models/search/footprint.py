"""The least memory that any plan below a node needs."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from rackcast.models.columns import Array, take
from rackcast.models.parallel.plans import FULL, Level, Plans
from rackcast.models.parallel.runs import Runs
from rackcast.models.search.space import Space
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.memory import stage_memory, usable_bytes
from rackcast.models.training.stages import critical_stages
from rackcast.models.units import GIB

WANTED_ODDS = 0.9


@dataclass(frozen=True)
class Footprint:
    needed_bytes: Array
    reserved_bytes: Array  # with what the allocator caches
    pressure: Array  # need over capacity in the fuller tier: a plan fits up to 1


def most_fill(scenario: Scenario) -> float:
    """The share of usable HBM that a plan may need."""
    if (margin := scenario.search.memory_margin) is not None:
        return 1 - margin
    return scenario.calibration.trust.odds.fill_at(WANTED_ODDS)


def _with(plans: Plans, key: str, value: int) -> Plans:
    return replace(plans, **{key: np.full(len(plans), value)})


def _footprint(runs: Runs) -> tuple[Footprint, Array]:
    """Also the pressure that would be left if what is offloaded could be split freely between the tiers."""
    memory = stage_memory(runs, critical_stages(runs))
    needed_bytes = memory.needed_bytes
    offloaded_bytes = sum(memory.offloaded_bytes.values(), np.zeros_like(needed_bytes))
    hbm_bytes, tier_bytes = (
        np.maximum(usable_bytes(runs), 1) * most_fill(runs.scenarios[0]),
        np.maximum(runs.device.gpu.second_tier_gib * GIB, 1),
    )
    peak_bytes = needed_bytes.max(axis=0)
    pressure = np.maximum(peak_bytes / hbm_bytes, offloaded_bytes.max(axis=0) / tier_bytes)
    pooled = np.max(needed_bytes + offloaded_bytes, axis=0) / (hbm_bytes + tier_bytes)
    # A CPU optimizer keeps more on the host than it takes off the GPU, so the sum is no floor.
    pooled = pooled * ~runs.software.cpu_optimizer
    footprint = Footprint(peak_bytes, memory.reserved_bytes.max(axis=0), pressure)
    return footprint, np.maximum(peak_bytes / hbm_bytes, pooled)


def _under_any_offload(space: Space, runs: Runs, nodes: Plans, worth_knowing: float) -> Footprint:
    """The nodes offload all that they may, which needs the least HBM. If it overfills, less is tried."""
    full, pooled = _footprint(runs.with_plans(nodes))
    pressure = pooled.copy()
    unsure = (full.pressure > np.maximum(pooled, 1)) & (pooled <= worth_knowing)
    if unsure.any():
        choices = (_with(take(nodes, unsure), "offload", choice) for choice in space.choices["offload"])
        pressures = (_footprint(runs.with_plans(plans))[0].pressure for plans in choices)
        pressure[unsure] = reduce(np.minimum, pressures)
    return replace(full, pressure=pressure)


def least_footprint(space: Space, runs: Runs, level: Level, nodes: Plans, worth_knowing: float) -> Footprint:
    """Floors for each node, which may be loose above a pressure of `worth_knowing`. A plan's are exact."""
    return Footprint(
        *space.least(level, nodes, lambda x: vars(_as_placed(space, runs, level, x, worth_knowing)).values())
    )


def _as_placed(space: Space, runs: Runs, level: Level, nodes: Plans, worth_knowing: float) -> Footprint:
    may_offload = level < Level.OFFLOAD and len(space.choices["offload"]) > 1
    if may_offload:
        nodes = replace(nodes, offload=space.most_offloaded(level, nodes))
    may_recompute = level < Level.RECOMPUTE and len(space.choices["recompute"]) > 1
    if may_recompute:
        nodes = _with(nodes, "recompute", FULL)
    variants = [nodes]
    if level < Level.REPLICATION:
        # No ZeRO stage is always the leanest: the higher ones keep unsharded copies to work on.
        # Only stage 1 is never worse than stage 0.
        stages = space.choices["zero_stage"]
        variants = [_with(nodes, "zero_stage", stage) for stage in stages if stage or 1 not in stages]
        if 1 in space.choices["dp_shard"]:  # nor is sharding over all ranks always leaner than over none
            variants += [_with(plans, "dp_shard", 1) for plans in variants]
    if may_offload:
        footprints = [_under_any_offload(space, runs, plans, worth_knowing) for plans in variants]
    else:
        footprints = [_footprint(runs.with_plans(plans))[0] for plans in variants]
    columns = zip(*(vars(footprint).values() for footprint in footprints), strict=True)
    least = Footprint(*(reduce(np.minimum, column) for column in columns))
    # Recomputation needs the least, but leaves more in the allocator's cache.
    return replace(least, reserved_bytes=least.needed_bytes) if may_recompute else least
