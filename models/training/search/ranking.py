"""The search's usual goal: the best plans that fit, and the time-memory front."""

from dataclasses import dataclass, replace

import numpy as np

from rackcast.models.columns import Array, take
from rackcast.models.training.memory import peak_memory
from rackcast.models.training.plans import Plans
from rackcast.models.training.runs import Runs
from rackcast.models.training.search import pricing
from rackcast.models.training.search.footprint import least_footprint
from rackcast.models.training.search.leaders import ROUNDING, Leaders, Priced
from rackcast.models.training.search.space import Level, Space
from rackcast.models.training.search.walk import Bounds


@dataclass
class Counts:
    plans_costed: int = 0
    plans_feasible: int = 0
    families_bounded: int = 0


class Ranking:
    def __init__(self, space: Space, runs: Runs) -> None:
        self._space, self._runs = space, runs
        settings = runs.scenarios[0].search
        count = max(settings.top, settings.rerank)
        self.leaders = Leaders(count, settings.front_slowdown, take(space.layouts, slice(0)))
        self.counts = Counts()

    def consider(self, plans: Plans) -> Bounds:
        """Price whole plans, and keep those that lead. The result bounds them with fewer overlaps too."""
        runs = self._runs.with_plans(plans)
        powered, memory = pricing.powered_step(runs), peak_memory(runs)
        time_s = powered.step.time_s
        score = pricing.score(runs, time_s, powered.energy_j)
        self.leaders.offer(take(Priced(plans, score, time_s, memory.reserved_bytes), memory.fits))
        self.counts.plans_costed += len(plans)
        self.counts.plans_feasible += int(np.count_nonzero(memory.fits))
        return Bounds(score, time_s, np.where(memory.fits, memory.reserved_bytes, np.inf))

    def bound(self, level: Level, nodes: Plans) -> Bounds:
        if level >= Level.OFFLOAD:
            return self.consider(nodes)
        runs = self._runs.with_plans(nodes)
        time_s, energy_j = pricing.least_time_and_energy(level, runs)
        self.counts.families_bounded += len(nodes)
        return Bounds(pricing.score(runs, time_s, energy_j), time_s, np.zeros(len(nodes)))

    def tighten(self, level: Level, nodes: Plans, bounds: Bounds) -> Bounds:
        if level >= Level.OFFLOAD:
            return bounds
        least = least_footprint(self._space, self._runs, level, nodes, worth_knowing=1 + ROUNDING)
        return replace(
            bounds, memory_bytes=np.where(least.pressure <= 1 + ROUNDING, least.reserved_bytes, np.inf)
        )

    def is_promising(self, bounds: Bounds) -> Array:
        return self.leaders.may_matter(bounds)
