"""The fewest GPUs on which every tenant meets its latency targets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from rackcast.models.errors import InputError
from rackcast.models.serving.latency import Latencies
from rackcast.models.serving.run import MAX_GPUS, Run, Traffic, prepare
from rackcast.models.serving.tenants import Service, workload_of
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.serving import Tenant

# The first replica count tried keeps prefills to this share of the time. It only saves simulations.
FIRST_GUESS_PREFILL_SHARE = 0.6


@dataclass(frozen=True)
class Trial:
    """One simulated fleet."""

    gpus: int
    services: list[Service]
    attainment: float  # of the tenant that fares worst
    met: bool


class Sizer:
    def __init__(self, scenario: Scenario, traffic: Traffic) -> None:
        self.workload = workload_of(scenario)
        if self.workload.concurrency or not traffic.requests.span_s:
            raise InputError(
                "Sizing needs requests that arrive over time. Give workload.rate_per_s or workload.trace, "
                "not workload.concurrency or workload.offline."
            )
        self._scenario, self._traffic = scenario, traffic
        self._listed = {tenant.name: tenant for tenant in self.workload.tenants}
        self.trials: list[Trial] = []  # of whole fleets
        self.best: Run | None = None

    def size(self) -> Run | None:
        """The run of the smallest fleet found, or None if no plan can meet the targets."""
        if not self.workload.tenants:
            self._size_alone(0, lenders=False)
            return self.best
        if self._scenario.serving_policy.layout == "wide":  # width may stand in for more replicas
            self._size_shared(self._traffic.services)
        # A tenant that can borrow may need a smaller plan than it would alone, so both are tried.
        for lenders in dict.fromkeys((False, self._scenario.serving_policy.offload == "peer")):
            services = [self._size_alone(tenant, lenders) for tenant in range(len(self._traffic.services))]
            if all(services):
                self._size_shared([service for service in services if service])
        return self.best

    def _size_shared(self, services: list[Service]) -> None:
        alone_gpus = sum(service.replicas * service.shard.tp for service in services)
        most = self.best.cluster.gpus - 1 if self.best else min(2 * alone_gpus, MAX_GPUS)
        guess = alone_gpus if self._scenario.serving_policy.layout == "dedicated" else ceil(alone_gpus / 2)
        traffic = replace(self._traffic, services=services)
        least_that(lambda gpus: self._meets(_on(self._scenario, gpus), traffic, whole=True), guess, most)

    def _size_alone(self, tenant: int, lenders: bool) -> Service | None:
        service, whole = self._traffic.services[tenant], not self.workload.tenants
        own = self._traffic.requests.take(self._traffic.requests.tenant == tenant)
        if not len(own):
            return service
        requests = replace(own, tenant=own.tenant * 0, tenants=(service.name,))
        policy = self._scenario.serving_policy.changed(layout="dedicated", migration=lenders)
        scenario = self._scenario.changed(serving_policy=policy)
        best: Service | None = None
        for plan in self._plans(service):
            tp, counts = plan.shard.tp, self._choices(service, "replicas")

            def fleet(replicas: int, plan: Service = plan) -> tuple[Scenario, Traffic]:
                gpus = replicas * plan.shard.tp * (2 if lenders else 1)
                return _on(scenario, gpus), Traffic([replace(plan, replicas=replicas)], requests)

            most = min((best.replicas * best.shard.tp - 1 if best else MAX_GPUS // 2) // tp, len(requests))
            if not most or not (guess := self._first_guess(prepare(*fleet(1)))):
                continue
            if counts:
                found = next((n for n in sorted(counts) if n <= most and self._meets(*fleet(n), whole)), None)
            else:
                found = least_that(lambda replicas: self._meets(*fleet(replicas), whole), guess, most)
            best = replace(plan, replicas=found) if found else best
        return best

    def _plans(self, service: Service) -> Iterator[Service]:
        """Narrowest first. Without a choice from the user, tp doubles up to the scale-up domain."""
        model, scenario = service.shard.model, self._scenario
        widest = scenario.scaleup_domain if scenario.security.traits.scaleup != "staged" else 1
        for tp in sorted(self._choices(service, "tp") or [2**power for power in range(widest.bit_length())]):
            for ep in sorted(self._choices(service, "ep") or {1, tp}) if model.experts else [1]:
                if model.heads % tp == 0 and tp % ep == 0 and model.experts % ep == 0:
                    yield replace(service, shard=replace(service.shard, tp=tp, ep=ep))

    def _choices(self, service: Service, key: str) -> tuple[int, ...]:
        own = getattr(self._listed.get(service.name, Tenant(name="")), key)
        return (own,) if own else tuple(getattr(self._scenario.plan, key))

    def _first_guess(self, idle: Run) -> int | None:
        """None where too many requests would miss a target even with a replica to themselves."""
        if idle.unplaced:
            return None
        requests, (replica,) = idle.requests, idle.cluster.replicas
        costs, service = replica.deployment.costs, replica.deployment.service
        lengths, which = np.unique(requests.input_tokens, return_inverse=True)
        prefill_s = np.array([costs.prefill_s(int(tokens)) for tokens in lengths])[which]
        ttft_s = prefill_s + costs.fit.request_s + costs.fit.prompt_token_s * requests.input_tokens
        tpot_s = costs.decode_s(1, 0) + costs.context_token_s[1] * requests.input_tokens
        fits = requests.input_tokens + requests.output_tokens - 1 <= replica.most_tokens
        able = (
            fits
            & (ttft_s <= service.slo_ttft_s)
            & ((tpot_s <= service.slo_tpot_s) | (requests.output_tokens == 1))
        )
        if able.mean() < self.workload.slo_attainment:
            return None
        return max(ceil(prefill_s.sum() / self._traffic.requests.span_s / FIRST_GUESS_PREFILL_SHARE), 1)

    def _meets(self, scenario: Scenario, traffic: Traffic, whole: bool) -> bool:
        run = prepare(scenario, traffic)
        attainment = 0.0
        if not run.unplaced:
            run.cluster.run()
            met_slo, tenant = Latencies.of(run).met_slo, traffic.requests.tenant
            attainment = min(float(met_slo[tenant == one].mean()) for one in np.unique(tenant))
        met = not run.unplaced and attainment >= self.workload.slo_attainment
        if whole:
            self.trials.append(
                Trial(run.cluster.gpus, [one.service for one in run.deployments], attainment, met)
            )
            if met and (self.best is None or run.cluster.gpus < self.best.cluster.gpus):
                self.best = run
        return met


def least_that(holds: Callable[[int], bool], guess: int, most: int) -> int | None:
    """The least count up to `most` for which a rising test holds: gallop from the guess, then bisect."""
    fails, passes, step = 0, most + 1, 1
    count = min(guess, most)
    while passes - fails > 1:
        if holds(count):
            passes, count = count, count - step
        else:
            fails, count = count, count + step
        step = max(2 * step, count // 4)
        if not fails < count < passes:
            count = most if passes > most else (fails + passes) // 2
    return passes if passes <= most else None


def _on(scenario: Scenario, gpus: int) -> Scenario:
    return scenario.changed(topology=scenario.topology.changed(gpus=gpus))
