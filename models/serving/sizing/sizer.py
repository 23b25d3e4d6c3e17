"""The fewest GPUs on which every tenant meets its latency targets, in steady state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil

from rackcast.models.errors import InputError
from rackcast.models.serving.run import MAX_GPUS, OfferedLoad, ServingRun, fleet_gpus
from rackcast.models.serving.sizing.candidates import Candidate, Split
from rackcast.models.serving.sizing.demand import draws_of, long_enough
from rackcast.models.serving.sizing.judge import Fleet, Judge
from rackcast.models.serving.sizing.survey import Survey, choices_of, scenario_for
from rackcast.models.serving.sizing.trials import Outcome
from rackcast.models.serving.tenants import Service, workload_of
from rackcast.models.specs.scenario import Scenario

GROWTH_FACTORS = (1.25, 2, 4)  # of the replicas that a tenant needs alone
KEPT_WHEN_WIDENED = ("replicas", "ep", "pp", "attention_dp", "redundant_experts", "prefill")
# No fleet is tried that has over this many times the GPUs that its pools' closed forms expect.
MOST_POOL_GROWTH = 16


@dataclass(frozen=True)
class Trial:
    """One fleet that was tried."""

    gpus: int
    services: list[Service]
    outcome: Outcome  # of the worst draw that it was run on


# The fleets of one kind that a count buys: the likeliest, and then other ratios of its pools.
Family = Callable[[int], list[Fleet]]


class Sizer:
    def __init__(self, scenario: Scenario, traffic: OfferedLoad) -> None:
        workload = workload_of(scenario)
        if workload.concurrency or not traffic.requests.span_s:
            raise InputError(
                "Sizing needs requests that arrive over time. Give workload.rate_per_s or workload.trace, "
                "not workload.concurrency or workload.offline."
            )
        self.workload = workload = long_enough(workload, traffic.services)
        self._scenario, self._services = scenario.changed(workload=workload), traffic.services
        self._draws = draws_of(workload, traffic)
        self._judge = Judge(workload.slo_attainment)
        self._winner: tuple[Family, int] | None = None
        self.surveys: dict[int, Survey] = {}  # by tenant
        self.best: ServingRun | None = None  # on the first draw

    def size(self) -> ServingRun | None:
        """The run of the smallest fleet that meets the targets in every draw, or None if none can."""
        if not self.workload.tenants:
            self._size_alone(0, lenders=False)
            return self.best
        is_plain = not any(getattr(self._scenario.plan, key) for key in KEPT_WHEN_WIDENED)
        if (
            is_plain and self._scenario.serving_policy.layout == "wide"
        ):  # width may stand in for more replicas
            self._size_shared(self._services)
        alone: list[Service] = []
        # A tenant that can borrow may need a smaller plan than it would alone, so both are tried.
        for lenders in dict.fromkeys((False, self._scenario.serving_policy.offload == "peer")):
            services = [self._size_alone(tenant, lenders) for tenant in range(len(self._services))]
            if all(services):
                self._size_shared(alone := [service for service in services if service])
        if alone:
            self._add_replicas(alone)
        return self.best

    @property
    def trials(self) -> list[Trial]:
        """Of whole fleets, in the order that they were first run."""
        judged = ((fleet, self._judge.worst(fleet)) for fleet in self._judge.tried)
        return [Trial(fleet.gpus, fleet.services, worst) for fleet, worst in judged if worst]

    def gpus_by_seed(self) -> list[int]:
        """What each draw alone would need, under the plan of the best fleet."""
        assert self._winner and self.best, "only a fleet that was found can be shrunk"
        family, count = self._winner
        found = (self._least_for(family, draw, count) for draw in range(len(self._draws)))
        return [one[1].gpus if one else self.best.cluster.gpus for one in found]

    def limited_by(self) -> str:
        """Why the next smaller fleet fails: that of the best one's kind, or else the largest of any."""
        if self._winner and self.best:
            family, count = self._winner
            smaller = (one[0] for n in range(count - 1, 0, -1) if (one := family(n)))
            fleet = next((one for one in smaller if one.gpus < self.best.cluster.gpus), None)
            if fleet and (worst := self._judge.worst(fleet)) and worst.cause:
                return worst.cause
        setbacks = [(one.gpus, one.outcome.cause) for one in self.trials if one.outcome.cause]
        if not (self.workload.tenants and self.best):
            setbacks += [one for survey in self.surveys.values() for one in survey.setbacks]
        most = self.best.cluster.gpus - 1 if self.best else MAX_GPUS
        nearest = max((one for one in setbacks if one[0] <= most), key=lambda one: one[0], default=None)
        return nearest[1] if nearest else "one_replica"

    def _add_replicas(self, alone: list[Service]) -> None:
        """Sharing slows every replica, so the tenant that misses gets more than it would need alone."""
        services, factors = list(alone), [iter(GROWTH_FACTORS) for _ in alone]
        while self.best is None:
            missed = [one for one in self.trials if one.services == services and one.outcome.cause]
            tenant = max(missed, key=lambda one: one.gpus).outcome.tenant if missed else None
            if tenant is None:
                return
            larger = (self._multiplied(alone[tenant], factor) for factor in factors[tenant])
            if not (grown := next((one for one in larger if one != services[tenant]), None)):
                return
            services = [*services[:tenant], grown, *services[tenant + 1 :]]
            self._size_shared(services)

    def _multiplied(self, service: Service, factor: float) -> Service:
        is_pinned = bool(choices_of(self._scenario, service, "replicas"))
        prefills = service.prefill_replicas * (1 if self._scenario.plan.prefill.replicas else factor)
        replicas = service.replicas * (1 if is_pinned else factor)
        return replace(service, replicas=ceil(replicas), prefill_replicas=ceil(prefills))

    def _size_shared(self, services: list[Service]) -> None:
        alone_gpus = sum(map(fleet_gpus, services))
        most = self.best.cluster.gpus - 1 if self.best else min(2 * alone_gpus, MAX_GPUS)
        guess = alone_gpus if self._scenario.serving_policy.layout == "dedicated" else ceil(alone_gpus / 2)
        scenario = self._scenario

        def family(gpus: int) -> list[Fleet]:
            on = scenario.changed(topology=scenario.topology.changed(gpus=gpus))
            return [Fleet(on, services, self._draws)]

        # The first draw finds the neighbourhood, and the others then only confirm or raise it.
        near = self._least(family, guess, most, [0], screened=True)
        if found := near and self._least(family, near[0], most, range(len(self._draws))):
            self.best, self._winner = self._judge.first_run(found[1]), (family, found[0])

    def _size_alone(self, tenant: int, lenders: bool) -> Service | None:
        service, whole = self._services[tenant], not self.workload.tenants
        draws = [own for requests in self._draws if len(own := requests.of_tenant(tenant))]
        if not draws:
            return service
        policy = self._scenario.serving_policy.changed(layout="dedicated", migration=lenders)
        scenario = self._scenario.changed(serving_policy=policy)
        # A tenant has no keys for pools, groups or stages. With it, or with sharing, `plan` must ask.
        asked = self._scenario.serving_policy
        is_free = whole and asked.layout == "dedicated" and asked.offload == "none" and not asked.migration
        survey = Survey(scenario, service, draws, lenders, is_free)
        self.surveys.setdefault(tenant, survey)

        def fleet_of(split: Split) -> Fleet:
            one = split.service
            ceiling = partial(survey.ceiling, one) if one.prefill_shard else None
            return Fleet(scenario_for(scenario, one, lenders), [one], draws, whole, split.favours, ceiling)

        def family(candidate: Candidate, count: int) -> list[Fleet]:
            return [fleet_of(split) for split in candidate.splits(count * candidate.step_gpus)]

        # Rivals meet on the busiest draw, and on any that a leader has failed. Only a leader runs the rest.
        every = range(len(draws))
        hard = [max(every, key=lambda draw: len(draws[draw]))]
        while leader := self._leader(survey, family, hard, len(draws[0])):
            candidate, count, fleet = leader
            own_family = partial(family, candidate)
            for draw in every if whole and fleet.ceiling else ():
                self._least_for(own_family, draw, count)  # `gpus_by_seed` needs it, and it may spare a run
            failed = next((draw for draw in every if self._judge.cause(fleet, [draw], [draw])), None)
            if failed is None:
                if whole:
                    self.best, self._winner = self._judge.first_run(fleet), (own_family, count)
                return fleet.services[0]
            hard.insert(0, failed)
        return None

    def _leader(
        self, survey: Survey, family: Callable[[Candidate, int], list[Fleet]], draws: list[int], requests: int
    ) -> tuple[Candidate, int, Fleet] | None:
        """The smallest fleet that serves these draws. A tie goes to the plan that is simpler to run."""
        best: tuple[Candidate, int, Fleet] | None = None
        for candidate in survey.candidates():
            most = (
                fleet_gpus(best[2].services[0]) - (candidate.bulk >= best[0].bulk) if best else MAX_GPUS // 2
            )
            most = min(most, requests * sum(pool.shard.gpus for pool in candidate.pools))
            if candidate.prefill and not candidate.is_pinned:
                most = min(most, MOST_POOL_GROWTH * candidate.likely_gpus)
            if most < candidate.least_gpus:
                survey.pass_over(candidate, most)
                continue
            guess, top = (gpus // candidate.step_gpus for gpus in (candidate.likely_gpus, most))
            if found := self._least(partial(family, candidate), guess, top, draws, screened=True):
                best = (candidate, *found)
        return best

    def _least_for(self, family: Family, draw: int, most: int) -> tuple[int, Fleet] | None:
        """It starts from the smallest prefill pool that the closed form leaves a chance."""
        guess, fleet = most, family(most)[0]
        while fleet.ceiling and (smaller := family(guess - 1)) and fleet.outgrows(smaller[0]):
            if self._judge.rules_out(smaller[0], [draw]):
                break
            guess -= 1
        return self._least(family, guess, most, [draw])

    def _least(
        self, family: Family, guess: int, most: int, draws: Sequence[int], screened: bool = False
    ) -> tuple[int, Fleet] | None:
        """If `screened`, it also passes over what is known to fail on any other draw."""
        found: dict[int, Fleet] = {}

        def holds(count: int) -> bool:
            cause = None
            for fleet in family(count):
                # A late first token may be either pool's fault. Any other miss calls for decode replicas.
                if fleet.favours == "prefill" and cause != "ttft":
                    continue
                if not (
                    missed := self._judge.cause(fleet, draws, range(len(fleet.draws)) if screened else draws)
                ):
                    found[count] = fleet
                    break
                cause = cause or missed
            return count in found

        count = least_that(holds, guess, most)
        return (count, found[count]) if count else None


def least_that(holds: Callable[[int], bool], guess: int, most: int) -> int | None:
    """The least count up to `most` for which a rising test holds: gallop from the guess, then bisect."""
    fails, passes, step = 0, most + 1, 1
    count = min(guess, most)
    while passes - fails > 1:
        if holds(count):
            passes, count = count, count - step
        else:
            fails, count = count, count + step
        step = max(2 * step, count // 16)
        if not fails < count < passes:
            count = most if passes > most else (fails + passes) // 2
    return passes if passes <= most else None
