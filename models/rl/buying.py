"""Choose an RL job's GPU count, for a budget, a building or a deadline.

A step can't be shorter than its longest answer, so the count is doubled only while that gains. Then the
quarters of one doubling are bisected.
"""

from bisect import bisect_left
from dataclasses import dataclass, field

from rackcast.models.economics.limits import allowed_s, exceeded, rented_s
from rackcast.models.errors import InputError
from rackcast.models.rl.job import RlJob
from rackcast.models.rl.search import RlSearch, score
from rackcast.models.rl.step import WholeStep
from rackcast.models.search.best import Found
from rackcast.models.search.buying import Announce, most_gpus, with_gpus
from rackcast.models.specs.topology import MAX_GPUS
from rackcast.models.units import DAY_S

QUARTERS = (5, 6, 7)  # of a count, up to its double


def run_s(step: WholeStep) -> float:
    return float(step.cost.time_to_train_s)


def meets_limits(step: WholeStep) -> bool:
    return run_s(step) <= allowed_s(step.job.scenario)


def _is_in_time(step: WholeStep | None) -> bool:
    """False without a deadline."""
    return step is not None and run_s(step) <= (step.job.scenario.search.deadline_days or 0) * DAY_S


def _is_too_dear(step: WholeStep | None) -> bool:
    return step is not None and run_s(step) > rented_s(step.job.scenario)


@dataclass
class RlBuyer:
    job: RlJob
    announce: Announce
    searches: dict[int, RlSearch] = field(default_factory=dict)  # by GPU count
    ranked: dict[int, list[WholeStep]] = field(default_factory=dict)  # each search's best, by GPU count
    _trainers: dict[int, Found] = field(default_factory=dict)  # clusters of two sizes share many
    _errors: list[InputError] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.most_gpus = most_gpus(self.job.scenario)

    @property
    def options(self) -> list[WholeStep]:
        """The best step of each cluster that was tried, fewest GPUs first."""
        return [steps[0] for _, steps in sorted(self.ranked.items()) if steps]

    def _best(self, gpus: int) -> WholeStep | None:
        scenario = with_gpus(self.job.scenario, gpus)
        if scenario.search.deadline_days:
            scenario = scenario.changed(search=scenario.search.changed(objective="time"))
        searching = RlSearch(RlJob(scenario, self.job.engine), trainers=self._trainers)
        try:
            steps = searching.run(lambda _: None)
        except InputError as error:  # the keys given may suit only some sizes
            self._errors.append(error)
            return None
        # A slower layout may be the one that the rent pays for.
        self.searches[gpus], self.ranked[gpus] = searching, list(filter(meets_limits, steps)) or steps
        self.announce(gpus, run_s(self.ranked[gpus][0]) if steps else None)
        return self.ranked[gpus][0] if steps else None

    def _between(self, gpus: int) -> list[int]:
        """Whole servers, above this count and below its double."""
        node = self.job.scenario.gpus_per_node
        counts = {gpus * quarters // 4 // node * node for quarters in QUARTERS}
        return sorted(count for count in counts if gpus < count <= self.most_gpus)

    def _climb(self) -> None:
        settings, gpus = self.job.scenario.search, self.job.scenario.gpus_per_node
        last: WholeStep | None = None
        while gpus <= self.most_gpus:
            step = self._best(gpus)
            if _is_in_time(step):
                bisect_left(self._between(gpus // 2), True, key=lambda count: _is_in_time(self._best(count)))
                return
            if step and last and _is_too_dear(step) and step.cost.cost_usd > last.cost.cost_usd:
                more = [] if _is_too_dear(last) else self._between(last.job.gpus)
                bisect_left(more, True, key=lambda count: _is_too_dear(self._best(count)))
                return
            if step and last and score(last) < score(step) * (1 + settings.least_gain):
                return
            last, gpus = step or last, 2 * gpus
        more = self._between(gpus // 2)  # the limits allow no double
        if more and _is_in_time(self._best(more[-1])):
            bisect_left(more[:-1], True, key=lambda count: _is_in_time(self._best(count)))

    def choose(self) -> WholeStep | None:
        """With a deadline, the smallest cluster that meets it. Without, the smallest near the best."""
        self._climb()
        if not self.searches:
            raise self._errors[0]
        settings, passing = self.job.scenario.search, list(filter(meets_limits, self.options))
        if settings.deadline_days or not passing:
            return next(iter(passing), None)
        margin = 1 + (settings.tie_share if settings.objective == "cost" else settings.least_gain)
        return next(step for step in passing if score(step) <= margin * min(map(score, passing)))

    def limited_by(self, gpus: int) -> str:
        """The `search` key that stands between this cluster and a better answer."""
        if self.job.scenario.search.deadline_days:
            return "deadline_days"
        larger = [step for step in self.options if step.job.gpus > gpus]
        if larger and not any(map(meets_limits, larger)):
            return "budget_usd"
        return exceeded(with_gpus(self.job.scenario, min(2 * gpus, MAX_GPUS))) or "least_gain"
