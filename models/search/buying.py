"""Choose the GPU count and the plan, for a budget, a building or a deadline.

The counts of a ladder, each twice the last, are searched in full. The counts between two rungs are then
searched only for a plan that would win, so bounds dismiss most of them at once.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from math import floor, inf, log2

from rackcast.models.economics.limits import allowed_s, exceeded, provisioned_w
from rackcast.models.economics.ownership import capital_usd
from rackcast.models.errors import InputError
from rackcast.models.parallel.runs import Runs
from rackcast.models.search.best import Found, search
from rackcast.models.search.budget import fillable_counts
from rackcast.models.search.candidates import Candidate
from rackcast.models.search.ranking import Bar
from rackcast.models.search.space import Space
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.topology import MAX_GPUS
from rackcast.models.training.step import model_flops_utilisation
from rackcast.models.units import MEGA

COUNTS_PER_DOUBLING = 12  # about 6% apart, as a smaller gain wouldn't pass `least_gain`
# Called after each search, with the GPU count and the time of its best run, if it has one that could win.
Announce = Callable[[int, float | None], None]


def with_gpus(scenario: Scenario, gpus: int) -> Scenario:
    return scenario.changed(topology=scenario.topology.changed(gpus=gpus))


def _steps(scenario: Scenario) -> float:
    workload = scenario.training
    return workload.tokens / (workload.global_batch * workload.seq_len)


def meets_limits(option: Candidate) -> bool:
    return option.time_to_train_s <= allowed_s(option.searched)


def _worth(option: Candidate) -> float:
    """What the objective wants least of. Between clusters, time includes what failures take."""
    is_timed = option.searched.search.objective == "time"
    return option.time_to_train_s / _steps(option.searched) if is_timed else option.score


def _refuse_too_small(server: Scenario, key: str) -> None:
    least = capital_usd(server) if key == "budget_usd" else provisioned_w(server) / MEGA
    raise InputError(
        f"search.{key}={getattr(server.search, key):g} is too little for one server of "
        f"{server.topology.gpus} {server.hardware.name} GPUs. Use {least * 1.005:.3g} or more."
    )


def most_gpus(scenario: Scenario) -> int:
    """In whole servers, that the capital and the building allow."""
    node = scenario.gpus_per_node
    if key := exceeded(server := with_gpus(scenario, node)):
        _refuse_too_small(server, key)
    sizes = range(node, MAX_GPUS + 1, node)
    return sizes[bisect_left(sizes, True, key=lambda gpus: bool(exceeded(with_gpus(scenario, gpus)))) - 1]


@dataclass
class Buyer:
    scenario: Scenario
    announce: Announce
    searched: dict[int, Found] = field(default_factory=dict)  # by GPU count

    def __post_init__(self) -> None:
        self.most_gpus = most_gpus(self.scenario)
        beyond = self.most_gpus + self.scenario.gpus_per_node
        self._cap = exceeded(with_gpus(self.scenario, beyond)) if beyond <= MAX_GPUS else None
        self._stages = fillable_counts(self.scenario, self.most_gpus)
        # One GPU's time for a step at its peak rate, which no plan beats.
        self._peak_s = (model_flops_utilisation(runs := Runs.of(self.scenario), 1.0) * runs.gpus).item()

    def _roundest(self, per_doubling: int) -> list[int]:
        """In each band of sizes, the count that needs the fewest pipeline stages."""
        bands: dict[int, int] = {}
        for gpus in sorted(self._stages, key=lambda gpus: (self._stages[gpus], -(gpus & -gpus), gpus)):
            bands.setdefault(floor(per_doubling * log2(gpus / self.scenario.gpus_per_node) + 1e-9), gpus)
        return sorted(bands.values())

    def _between(self, above: int, below: float) -> list[int]:
        return [gpus for gpus in self._roundest(COUNTS_PER_DOUBLING) if above < gpus < below]

    def _best(self, gpus: int, bar: Bar) -> Candidate | None:
        """The best plan on this many GPUs, if it passes the bar."""
        if self._peak_s / gpus > bar.time_s:
            return None
        settings = self.scenario.search
        objective = "time" if settings.deadline_days else settings.objective
        quick = settings.changed(top=1, front_slowdown=1, rerank=0, objective=objective)
        cluster = with_gpus(self.scenario, gpus).changed(search=quick)
        if not (space := Space.of(cluster)).any_plan():
            return None
        self.searched[gpus] = found = search(cluster, space=space, bar=bar)
        best = found.best[0] if found.best else None
        self.announce(gpus, best.time_to_train_s if best else None)
        return best

    def _in_time(self, gpus: int, score: float = inf) -> Bar:
        return Bar(allowed_s(with_gpus(self.scenario, gpus)) / _steps(self.scenario), score)

    def _passing(self, gpus: int, score: float = inf) -> Candidate | None:
        best = self._best(gpus, self._in_time(gpus, score))
        return best if best and meets_limits(best) else None

    def _smallest(self) -> Candidate | None:
        """The fewest GPUs that finish in time."""
        failed, rung = 0, None
        for gpus in self._roundest(1):
            if rung := self._passing(gpus):
                break
            failed = gpus
        finer = self._between(failed, rung.searched.topology.gpus if rung else inf)
        return next(filter(None, map(self._passing, finer)), rung)

    def _thriftiest(self) -> Candidate | None:
        """The smallest cluster that the best doesn't beat by `least_gain`."""
        settings, options = self.scenario.search, list[Candidate]()
        margin = 1 + (settings.tie_share if settings.objective == "cost" else settings.least_gain)

        def to_beat() -> float:
            return margin * min(map(_worth, options), default=inf)

        def winner() -> Candidate | None:
            close = (option for option in options if _worth(option) <= to_beat())
            return min(close, key=lambda option: option.searched.topology.gpus, default=None)

        for gpus in reversed(self._roundest(1)):
            option = self._passing(gpus)
            if options and (not option or _worth(option) > to_beat()):
                break
            options += filter(None, [option])
        rung = winner()
        base = rung.searched.topology.gpus if rung else self._roundest(1)[-1]
        for gpus in reversed(self._between(base, 2 * base)):
            if gpus not in self.searched:
                options += filter(None, [self._passing(gpus, to_beat())])
        return winner()

    def choose(self) -> Candidate | None:
        """With a deadline, the smallest cluster that meets it. Without, the best that the limits allow."""
        if not self._stages:
            raise InputError(
                f"The plan keys given fill no cluster of up to {self.most_gpus:,} GPUs, which is what the "
                "limits allow. Set fewer plan keys, or raise the limits."
            )
        return self._smallest() if self.scenario.search.deadline_days else self._thriftiest()

    def _fastest_from(self, rung: int) -> Found:
        fastest = self.searched[rung]
        for gpus in reversed(self._between(rung, inf)):
            if self._best(gpus, Bar(fastest.best[0].step_time_s if fastest.best else inf)):
                fastest = self.searched[gpus]
        return fastest

    def closest(self) -> Found:
        """Where nothing meets the limits: the least rent if only that is short, else the fastest."""
        settings, rungs = self.scenario.search, self._roundest(1)
        is_rent_short = self.scenario.cost.gpu_hour_usd and settings.budget_usd and not settings.deadline_days
        for gpus in rungs if is_rent_short else reversed(rungs):
            self.searched.pop(gpus, None)
            if self._best(gpus, Bar()) or (gpus in self.searched and not is_rent_short):
                return self.searched[gpus] if is_rent_short else self._fastest_from(gpus)
        return search(with_gpus(self.scenario, rungs[-1]))  # which says why no plan is valid

    def limited_by(self, gpus: int) -> str:
        """The `search` key that stands between this cluster and a better answer."""
        settings = self.scenario.search
        if settings.deadline_days:
            return "deadline_days"
        if 2 * gpus > self.most_gpus and self._cap:
            return self._cap
        larger = self.searched.get(2 * gpus)
        is_too_dear = not (larger and larger.best and meets_limits(larger.best[0]))
        return "budget_usd" if is_too_dear and self._in_time(gpus).time_s < inf else "least_gain"
