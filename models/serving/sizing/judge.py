"""Whether a fleet serves a draw of the traffic. Each is run at most once, and not at all if that is known."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rackcast.models.serving.requests import Requests
from rackcast.models.serving.run import OfferedLoad, ServingRun, prepare
from rackcast.models.serving.sizing.trials import Outcome, outcome_of
from rackcast.models.serving.tenants import Service
from rackcast.models.specs.scenario import Scenario

Key = tuple[object, ...]


@dataclass(frozen=True)
class Fleet:
    """A cluster and its replicas, with each draw of the requests that it must serve."""

    scenario: Scenario
    services: list[Service]
    draws: list[Requests]
    is_whole: bool = True  # and not one tenant's part
    favours: str | None = None  # a pool, at the other's expense
    ceiling: Callable[[int], float] | None = None  # on the attainment in a draw, in closed form

    @property
    def gpus(self) -> int:
        return self.scenario.topology.gpus

    @property
    def key(self) -> Key:
        return self.gpus, self.scenario.serving_policy, self.is_whole, *self.services

    def outgrows(self, other: "Fleet") -> bool:
        """Whether it is the other with more prefill replicas."""
        mine, its = self.services[0], other.services[0]
        is_alike = (mine.shard, mine.prefill_shard, mine.replicas) == (
            its.shard,
            its.prefill_shard,
            its.replicas,
        )
        return is_alike and len(self.services) == 1 and mine.prefill_replicas > its.prefill_replicas


class Judge:
    def __init__(self, target: float) -> None:
        self._target = target
        self._fleets: dict[Key, Fleet] = {}
        self._outcomes: dict[Key, dict[int, Outcome]] = {}
        self._first_runs: dict[Key, ServingRun] = {}  # of whole fleets that passed
        self._failures = Counter[Key]()  # by draw and services, on any number of GPUs

    def worst(self, fleet: Fleet) -> Outcome | None:
        return min(self._outcomes.get(fleet.key, {}).values(), key=lambda one: one.attainment, default=None)

    @property
    def tried(self) -> list[Fleet]:
        return [fleet for fleet in self._fleets.values() if fleet.is_whole and self._outcomes[fleet.key]]

    def first_run(self, fleet: Fleet) -> ServingRun:
        """On the first draw. Those of other fleets are let go."""
        if fleet.key not in self._first_runs:
            self._run(fleet, 0)
        run, self._first_runs = self._first_runs[fleet.key], {}
        return run

    def rules_out(self, fleet: Fleet, draws: Sequence[int]) -> bool:
        """Without a run."""
        known = self._known(fleet)
        for draw in draws:
            if draw not in known and fleet.ceiling and (ceiling := fleet.ceiling(draw)) < self._target:
                known[draw] = Outcome(ceiling, "ttft")
            if draw in known and known[draw].cause:
                return True
        return False

    def cause(self, fleet: Fleet, draws: Sequence[int], screened: Sequence[int]) -> str | None:
        """Why it fails on one of `draws`, or is known to on one of `screened`, which include those."""
        known = self._known(fleet)
        if not self.rules_out(fleet, screened):
            hardest_first = sorted(draws, key=lambda draw: -self._failures[draw, *fleet.services])
            unknown = (draw for draw in hardest_first if draw not in known and not self._follows(fleet, draw))
            any(self._run(fleet, draw).cause for draw in unknown)
        return next((known[draw].cause for draw in screened if draw in known and known[draw].cause), None)

    def _known(self, fleet: Fleet) -> dict[int, Outcome]:
        self._fleets.setdefault(fleet.key, fleet)
        return self._outcomes.setdefault(fleet.key, {})

    def _follows(self, fleet: Fleet, draw: int) -> bool:
        """More prefill replicas only pass bursts on sooner, which a decode pool with slack can take."""
        if not (draw and fleet.ceiling):
            return False
        passed = (key for key, known in self._outcomes.items() if draw in known and known[draw].has_slack)
        return any(fleet.outgrows(self._fleets[key]) for key in passed)

    def _run(self, fleet: Fleet, draw: int) -> Outcome:
        run = prepare(fleet.scenario, OfferedLoad(fleet.services, fleet.draws[draw]))
        self._known(fleet)[draw] = outcome = outcome_of(run, self._target)
        self._failures[draw, *fleet.services] += outcome.cause not in (None, "weights")
        if fleet.is_whole and not draw and not outcome.cause:
            self._first_runs[fleet.key] = run
        return outcome
