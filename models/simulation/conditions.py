"""How each GPU differs from a healthy one: its clock, and the scenario's faults."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from rackcast.models.errors import InputError
from rackcast.models.simulation.graph import Floats
from rackcast.models.simulation.layout import Layout
from rackcast.models.specs.scenario import Scenario


@dataclass(frozen=True)
class Conditions:
    """One entry for each global rank; 1 is healthy."""

    clock_ratio: Floats
    kernel_speed: Floats
    expert_load: Floats
    link_speed: Floats  # of the link that `degraded_link` names
    degraded_link: str

    @classmethod
    def of(cls, scenario: Scenario, layout: Layout, clock_ratio: ArrayLike) -> Self:
        faults, gpus = scenario.faults, scenario.topology.gpus
        for key in ("slow_gpu", "degraded_gpu"):
            if (rank := max(getattr(faults, key), default=0)) >= gpus:
                raise InputError(
                    f"faults.{key} names rank {rank}, but topology.gpus={gpus}. "
                    f"Use a rank from 0 to {gpus - 1}."
                )
        rank = np.arange(gpus)
        owner = layout.pools[faults.degraded_link].of_rank if faults.degraded_link in layout.pools else rank
        is_degraded = np.isin(owner, owner[list(faults.degraded_gpu)])
        return cls(
            clock_ratio=np.broadcast_to(np.asarray(clock_ratio, np.float64), gpus),
            kernel_speed=np.where(np.isin(rank, faults.slow_gpu), faults.slow_gpu_speed, 1.0),
            expert_load=_expert_load(scenario, layout),
            link_speed=np.where(is_degraded, faults.degraded_link_speed, 1.0),
            degraded_link=faults.degraded_link,
        )

    @property
    def traits(self) -> list[ArrayLike]:
        return [self.clock_ratio, self.kernel_speed, self.expert_load, self.link_speed]


def _expert_load(scenario: Scenario, layout: Layout) -> Floats:
    """The first rank of each expert group takes `routing_skew` shares, and the others split the rest."""
    skew, model, rank = scenario.faults.routing_skew, scenario.model, np.arange(scenario.topology.gpus)
    if skew == 1:
        return np.ones(len(rank))
    if not model.moe_layers or layout.axes["ep"].ranks == 1:
        raise InputError(
            f"faults.routing_skew={skew:g} needs a mixture of experts with plan.ep of 2 or more. "
            "Choose those, or remove the key."
        )
    axis = layout.axes["ep"]
    # A token visits an expert at most once.
    most = min(axis.ranks, model.experts / model.top_k)
    if skew > most:
        raise InputError(
            f"faults.routing_skew={skew:g} gives one rank more tokens than the router can send it. "
            f"Use at most {most:g}."
        )
    return np.where(axis.first_member(rank) == rank, skew, (axis.ranks - skew) / (axis.ranks - 1))
