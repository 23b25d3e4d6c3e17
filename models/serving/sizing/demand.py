"""The traffic that a fleet is sized for: how long it goes on, its draws, and what closed forms need of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rackcast.models.serving.arrivals import LIFETIMES, TOKEN_TIMES_S, duration_s, generate
from rackcast.models.serving.engine_defaults import engine_of
from rackcast.models.serving.requests import Requests
from rackcast.models.serving.run import OfferedLoad
from rackcast.models.serving.steady import WARM_UP_LIFETIMES
from rackcast.models.serving.tenants import Service, workload_of
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.serving import ServingWorkload

Counts = NDArray[np.int64]
# In each draw: the fewest that tell one miss in a hundred from none, and enough to stop at.
LEAST_REQUESTS, AMPLE_REQUESTS = 400, 6000
# In so many TTFT targets, an overload of 2% builds a queue that breaks the target.
TTFT_TARGETS = 50


def long_enough(workload: ServingWorkload, services: list[Service]) -> ServingWorkload:
    """A fleet is bought for a rate, so arrivals go on until it has filled, however few are asked for."""
    if workload.trace or any(service.rate_steps for service in services):
        return workload
    rate_per_s = sum(service.rate_per_s for service in services)
    # In a fleet that meets the TPOT target, no answer takes longer than that allows.
    answer_s = max(one.outputs.mean * min(one.slo_tpot_s, TOKEN_TIMES_S[1]) for one in services)
    filling_s = LIFETIMES * (workload.turns * answer_s + (workload.turns - 1) * workload.think_s)
    rarest_per_s, patience_s = (
        min(one.rate_per_s for one in services),
        max(one.slo_ttft_s for one in services),
    )
    ample_s = max(AMPLE_REQUESTS / rarest_per_s, TTFT_TARGETS * patience_s)
    usual_s = max(min(duration_s(workload, services), ample_s), LEAST_REQUESTS / rate_per_s)
    asked_s = workload.requests / rate_per_s if workload.requests else workload.duration_s
    return workload.changed(requests=None, duration_s=max(asked_s or usual_s, filling_s))


def draws_of(workload: ServingWorkload, traffic: OfferedLoad) -> list[Requests]:
    if workload.trace:
        return [traffic.requests]
    return [generate(workload, traffic.services, seed) for seed in workload.seeds]


def _most_cached(requests: Requests) -> Counts:
    """For each prompt, what one cache without bounds would hold of it."""
    if requests.segments is None:
        return (requests.hit_rate * requests.input_tokens).astype(np.int64)
    seen = {key for tenant in requests.earlier for segments in tenant for key, _ in segments}
    cached = []
    for segments in requests.segments:
        cached.append(max((end for key, end in segments if key in seen), default=0))
        seen.update(key for key, _ in segments)
    return np.array(cached, np.int64)


@dataclass(frozen=True)
class Demand:
    """One tenant's. Caches are taken at their best, so that a layout is never passed over wrongly."""

    rate_per_s: float
    arrival_cv: float
    attainment: float
    input_tokens: Counts
    output_tokens: Counts
    cached_tokens: Counts
    shared_tokens: float  # of a running request's, those that others hold too
    arrival_s: NDArray[np.float64] | None  # None for chats, whose turns wait for answers
    is_judged: NDArray[np.bool_]  # in any fleet that meets the targets

    @classmethod
    def of(cls, scenario: Scenario, service: Service, requests: Requests) -> Self:
        workload, inputs = workload_of(scenario), requests.input_tokens
        has_cache = engine_of(scenario).prefix_cache or scenario.serving_policy.has_host_cache
        cached = np.minimum(_most_cached(requests), inputs - 1) if has_cache else 0 * inputs
        # A chat's earlier turns have ended, and a hit that is only a rate is nobody's.
        is_shared = workload.turns == 1 and requests.segments is not None
        lifetimes = LIFETIMES * requests.arrival_s / (workload.duration_s or np.inf)
        is_steady = (lifetimes >= WARM_UP_LIFETIMES) & (lifetimes <= LIFETIMES - 1)
        return cls(
            arrival_s=requests.arrival_s if requests.pause_s is None else None,
            is_judged=is_steady | bool(workload.trace or service.rate_steps),
            rate_per_s=len(requests) / (requests.span_s or np.inf) or service.rate_per_s,
            arrival_cv=service.arrival_cv,
            attainment=workload.slo_attainment,
            input_tokens=inputs,
            output_tokens=requests.output_tokens,
            cached_tokens=cached,
            shared_tokens=float(cached.mean())
            if is_shared
            else min(workload.prefix_tokens, float(cached.mean())),
        )

    @cached_property
    def new_tokens(self) -> float:
        return float(np.mean(self.input_tokens - self.cached_tokens))

    @cached_property
    def context_tokens(self) -> float:
        """Of a running request. Long answers stay longest in the batch."""
        return float(np.average(self.input_tokens + self.output_tokens / 2, weights=self.output_tokens))

    @cached_property
    def final_tokens(self) -> float:
        return float(np.average(self.input_tokens + self.output_tokens, weights=self.output_tokens))
