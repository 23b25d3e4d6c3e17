"""The search's usual goal: the best plans that fit, and the time-memory front."""

from dataclasses import dataclass, replace

import numpy as np

from rackcast.models.columns import Array, take
from rackcast.models.parallel.plans import Level, Plans
from rackcast.models.parallel.runs import Runs
from rackcast.models.search import pricing
from rackcast.models.search.footprint import least_footprint, most_fill
from rackcast.models.search.leaders import ROUNDING, Leaders, Priced
from rackcast.models.search.queue import Bounds, Nodes, layout_ids
from rackcast.models.search.space import Space
from rackcast.models.training.memory import peak_memory
from rackcast.models.training.powered import powered_step


@dataclass
class Counts:
    plans_costed: int = 0
    plans_feasible: int = 0
    families_bounded: int = 0


@dataclass(frozen=True)
class Bar:
    """Plans that are slower than this, or score worse, are of no interest."""

    time_s: float = np.inf
    score: float = np.inf

    def admits(self, time_s: Array, score: Array) -> Array:
        return ~((time_s > self.time_s) | (score > self.score))


class Ranking:
    def __init__(self, space: Space, runs: Runs, bar: Bar | None = None) -> None:
        self._bar = bar or Bar()
        self._space, self._runs, self._most_fill = space, runs, most_fill(runs.scenarios[0])
        self.leaders = Leaders(runs.scenarios[0].search, take(space.layouts, slice(0)))
        self.counts = Counts()

    def settle(self, plans: Plans) -> None:
        """Price plans in full, with co-encryption tuned and the clock governed, and keep those that lead."""
        runs = self._runs.with_plans(plans)
        step, memory = powered_step(runs), peak_memory(runs)
        score = pricing.score(runs, step.time_s, lambda: step.energy_j)
        is_wanted = (memory.fill <= self._most_fill) & self._bar.admits(step.time_s, score)
        self.leaders.offer(take(Priced(plans, score, step.time_s, memory.reserved_bytes), is_wanted))

    def bound(self, level: Level, plans: Plans) -> Bounds:
        runs = self._runs.with_plans(plans)
        score, time_s = pricing.least_score_and_time(self._space, level, runs)
        if level < Level.OFFLOAD:
            self.counts.families_bounded += len(plans)
            return Bounds(score, time_s, np.zeros(len(plans)), layout_ids(plans))
        memory = peak_memory(runs)
        self.counts.plans_costed += len(plans)
        fits = memory.fill <= self._most_fill
        self.counts.plans_feasible += int(np.count_nonzero(fits))
        return Bounds(score, time_s, np.where(fits, memory.reserved_bytes, np.inf), layout_ids(plans))

    def tighten(self, level: Level, nodes: Nodes) -> Bounds:
        # Trying every offload is dear, and pays only where it can rule out a whole layout.
        worth_knowing = 1 + ROUNDING if level == Level.LAYOUT else 0
        least = least_footprint(self._space, self._runs, level, nodes.plans, worth_knowing)
        fits = least.pressure <= 1 + ROUNDING
        return replace(nodes.bounds, memory_bytes=np.where(fits, least.reserved_bytes, np.inf))

    def is_promising(self, bounds: Bounds) -> Array:
        return self.leaders.may_matter(bounds) & self._bar.admits(bounds.time_s, bounds.score)
