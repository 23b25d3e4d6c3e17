"""The best plans seen so far, and the time-memory Pareto front among all of them."""

from dataclasses import dataclass

import numpy as np

from rackcast.models.columns import Array, take
from rackcast.models.training.plans import Plans
from rackcast.models.training.search.queue import Bounds, joined

# A bound and the time that it bounds are summed in different orders.
ROUNDING = 1e-9
# Of equally good plans, the one with the lowest of these comes first: the simplest to run.
SIMPLICITY_KEYS = ("offload", "recompute", "schedule", "zero_stage", "bucket_mib")
DEGREE_KEYS = ("tp", "pp", "vpp", "cp", "ep", "etp", "micro_batch")
SWITCH_KEYS = ("sequence_parallel", "tp_overlap", "dp_overlap", "ep_overlap")


@dataclass(frozen=True)
class Priced:
    plans: Plans
    score: Array
    time_s: Array
    memory_bytes: Array

    def __len__(self) -> int:
        return len(self.score)

    def sorted_by(self, first: Array) -> "Priced":
        ties = [getattr(self.plans, key) for key in (*SIMPLICITY_KEYS, *DEGREE_KEYS, *SWITCH_KEYS)]
        return take(self, np.lexsort([*reversed(ties), self.memory_bytes, first]))


def _best(candidates: Priced, count: int) -> Priced:
    """Plans with the same degrees, score and memory differ in nothing that acts, and are listed once."""
    ranked = candidates.sorted_by(candidates.score)
    traits = [ranked.score, ranked.memory_bytes, *(getattr(ranked.plans, key) for key in DEGREE_KEYS)]
    firsts = np.unique(np.column_stack(traits).astype(np.float32), axis=0, return_index=True)[1]
    return take(ranked, np.sort(firsts)[:count])


def _front(candidates: Priced, slowdown: float) -> Priced:
    """Fastest first; each plan needs less memory than every faster one."""
    ranked = candidates.sorted_by(candidates.time_s)
    least_before = np.minimum.accumulate(np.append(np.inf, ranked.memory_bytes[:-1])) * (1 - ROUNDING)
    return take(ranked, (ranked.memory_bytes < least_before) & (ranked.time_s <= slowdown * ranked.time_s[0]))


class Leaders:
    """It is offered only plans that fit."""

    def __init__(self, count: int, front_slowdown: float, no_plans: Plans) -> None:
        self._count, self._front_slowdown = count, front_slowdown
        self.best = self.front = Priced(no_plans, np.empty(0), np.empty(0), np.empty(0))

    def _may_rank(self, score: Array) -> Array:
        bar = self.best.score[-1] if len(self.best) == self._count else np.inf
        return score <= bar * (1 + ROUNDING)

    def _may_join_front(self, time_s: Array, memory_bytes: Array) -> Array:
        if not len(self.front):
            return np.ones(len(time_s), bool)
        time_s = time_s / (1 + ROUNDING)
        faster = np.searchsorted(self.front.time_s, time_s)
        least_before = np.append(np.inf, self.front.memory_bytes)[faster] * (1 - ROUNDING)
        return (memory_bytes < least_before) & (time_s <= self._front_slowdown * self.front.time_s[0])

    def may_matter(self, bounds: Bounds) -> Array:
        could_lead = self._may_rank(bounds.score) | self._may_join_front(bounds.time_s, bounds.memory_bytes)
        return could_lead & np.isfinite(bounds.memory_bytes)

    def offer(self, candidates: Priced) -> None:
        ranking = take(candidates, self._may_rank(candidates.score))
        if len(ranking):
            self.best = _best(joined([self.best, ranking]), self._count)
        joining = take(candidates, self._may_join_front(candidates.time_s, candidates.memory_bytes))
        if len(joining):
            self.front = _front(joined([self.front, joining]), self._front_slowdown)
