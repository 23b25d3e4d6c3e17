"""The search's usual goal: the best plans that fit, and the time-memory front."""

from dataclasses import dataclass, replace

import numpy as np

from rackcast.models.columns import Array, take
from rackcast.models.training.memory import peak_memory
from rackcast.models.training.plans import Plans
from rackcast.models.training.powered import powered_step
from rackcast.models.training.runs import Runs
from rackcast.models.training.search import pricing
from rackcast.models.training.search.footprint import least_footprint
from rackcast.models.training.search.leaders import ROUNDING, Leaders, Priced
from rackcast.models.training.search.space import Level, Space
from rackcast.models.training.search.walk import Bounds

# Plans are settled in growing batches, since the first few often rule out the rest.
FIRST_BATCH_ROWS, BATCH_GROWTH = 512, 4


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

    def settle(self, plans: Plans) -> None:
        """Price plans in full, with co-encryption tuned and the clock governed, and keep those that lead."""
        runs = self._runs.with_plans(plans)
        step, memory = powered_step(runs), peak_memory(runs)
        score = pricing.score(runs, step.time_s, lambda: step.energy_j)
        self.leaders.offer(take(Priced(plans, score, step.time_s, memory.reserved_bytes), memory.fits))

    def _settle_promising(self, plans: Plans, bounds: Bounds) -> None:
        left, count = np.argsort(bounds.score, kind="stable"), FIRST_BATCH_ROWS
        while len(left := left[self.is_promising(take(bounds, left))]):
            self.settle(take(plans, left[:count]))
            left, count = left[count:], count * BATCH_GROWTH

    def bound(self, level: Level, nodes: Plans) -> Bounds:
        runs = self._runs.with_plans(nodes)
        score, time_s = pricing.least_score_and_time(level, runs)
        if level < Level.OFFLOAD:
            self.counts.families_bounded += len(nodes)
            return Bounds(score, time_s, np.zeros(len(nodes)))
        memory = peak_memory(runs)
        self.counts.plans_costed += len(nodes)
        self.counts.plans_feasible += int(np.count_nonzero(memory.fits))
        bounds = Bounds(score, time_s, np.where(memory.fits, memory.reserved_bytes, np.inf))
        self._settle_promising(nodes, bounds)
        return bounds

    def tighten(self, level: Level, nodes: Plans, bounds: Bounds) -> Bounds:
        if level >= Level.OFFLOAD:
            return bounds
        # Trying every offload is dear, and pays only where it can rule out a whole layout.
        worth_knowing = 1 + ROUNDING if level == Level.LAYOUT else 0
        least = least_footprint(self._space, self._runs, level, nodes, worth_knowing)
        fits = least.pressure <= 1 + ROUNDING
        return replace(bounds, memory_bytes=np.where(fits, least.reserved_bytes, np.inf))

    def is_promising(self, bounds: Bounds) -> Array:
        return self.leaders.may_matter(bounds)
