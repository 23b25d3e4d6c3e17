"""Seeded requests: gamma renewal arrivals, a closed loop, or all at time zero."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import ceil, sqrt
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from rackcast.models.errors import InputError
from rackcast.models.serving import prompts
from rackcast.models.serving.requests import Requests
from rackcast.models.serving.tenants import Lengths, Service
from rackcast.models.specs.serving import ServingWorkload

MAX_REQUESTS = 20_000_000
REQUESTS_PER_CLIENT = 10
OFFLINE_REQUESTS = 1000
# Real lengths stop at a context limit, so the log-normal is cut this many deviations above its median.
TAIL_DEVIATIONS = 2.75
SHORTEST_DURATION_S = 300.0
LIFETIMES = 8
# Before a run, a token is taken to last as long as its target allows, within these bounds (assumed).
TOKEN_TIMES_S = (0.05, 0.25)
MOST_UNIFORM_CV = 1 / sqrt(3)
# Coarser times than this, shared by most requests, make bursts that never happened.
FINEST_ROUNDING_S = 0.5


def filling_duration_s(services: Sequence[Service]) -> float:
    """Long enough for the replicas to fill with the longest-lived requests, and then to be watched."""
    lifetimes_s = (one.outputs.mean * float(np.clip(one.slo_tpot_s, *TOKEN_TIMES_S)) for one in services)
    return LIFETIMES * max(lifetimes_s)


def duration_s(workload: ServingWorkload, services: Sequence[Service]) -> float:
    """How long generated arrivals go on."""
    chats_s = (
        workload.turns * filling_duration_s(services) + LIFETIMES * (workload.turns - 1) * workload.think_s
    )
    return workload.duration_s or max(SHORTEST_DURATION_S, chats_s)


def generate(workload: ServingWorkload, services: Sequence[Service], seed: int) -> Requests:
    """Each tenant has random streams of its own, so changing one leaves the others' requests as they were."""
    total_per_s = sum(service.rate_per_s for service in services)
    workload = workload.changed(duration_s=duration_s(workload, services))
    turns, parts = workload.turns, []
    # Arrivals are drawn for chats, which most often have one turn.
    starting = workload.model_copy(update={"requests": workload.requests and ceil(workload.requests / turns)})
    for index, service in enumerate(services):
        gaps, *streams = (np.random.default_rng([seed, index, stream]) for stream in range(4))
        chatting = replace(service, rate_per_s=service.rate_per_s / turns)
        start_s = _arrivals(starting, chatting, service.rate_per_s / total_per_s, len(services), gaps)
        parts.append(_with_texts(workload, service, start_s, *streams))
    requests = Requests.merged(parts, tuple(service.name for service in services))
    if not len(requests):
        raise InputError("No request arrives in the time given. Raise workload.duration_s or the rate.")
    return requests.take(slice(workload.requests))


def _with_texts(
    workload: ServingWorkload,
    service: Service,
    start_s: NDArray[np.float64],
    inputs: np.random.Generator,
    outputs: np.random.Generator,
    sharing: np.random.Generator,
) -> Requests:
    if workload.prefix_tokens >= service.inputs.mean:
        raise InputError(
            f"workload.prefix_tokens={workload.prefix_tokens} is part of a prompt, and {service.name}'s have "
            f"{service.inputs.mean} tokens. Raise workload.input_tokens."
        )
    own = replace(service.inputs, mean=service.inputs.mean - workload.prefix_tokens)
    draw, count = _draw_uniform if workload.lengths == "uniform" else _draw, len(start_s)
    messages, answers = partial(draw, own, random=inputs), partial(draw, service.outputs, random=outputs)
    if workload.prefix_tokens or workload.distinct_prompts or workload.turns > 1:
        return prompts.chats(workload, start_s, messages, answers, sharing)
    requests = Requests(start_s, np.zeros(count, np.int64), messages(count), answers(count), ())
    return prompts.unshared(workload, requests, sharing)


def rounding_s(arrival_s: NDArray[np.float64]) -> float:
    """The step that a trace's times are rounded to, if most requests share theirs with another. Else 0."""
    times_s = np.unique(arrival_s)
    return float(np.median(np.diff(times_s))) if 1 < len(times_s) <= len(arrival_s) / 2 else 0.0


def _spread(arrival_s: NDArray[np.float64]) -> NDArray[np.float64]:
    """Requests with one time are spread over the usual step, or up to the next time if that is sooner."""
    times_s, first, counts = np.unique(arrival_s, return_index=True, return_counts=True)
    if len(times_s) < 2:
        return arrival_s
    step_s = np.median(gaps_s := np.diff(times_s))
    each_s = np.minimum(np.append(gaps_s, step_s), step_s) / counts
    return arrival_s + (np.arange(len(arrival_s)) - np.repeat(first, counts)) * np.repeat(each_s, counts)


def replay(workload: ServingWorkload, recorded: Requests, seed: int = 0) -> Requests:
    """A trace as the workload asks for it: its first requests, at another rate, or without its times."""
    if workload.spread_arrivals:
        recorded = replace(recorded, arrival_s=_spread(recorded.arrival_s))
    requests = prompts.of_trace(workload, recorded.take(slice(workload.requests)), seed)
    arrival_s = requests.arrival_s - requests.arrival_s[0]
    if workload.offline or workload.concurrency:
        arrival_s = np.zeros(len(requests))
    elif workload.rate_per_s:
        if not requests.span_s:
            raise InputError(
                "The trace's requests all arrive at once, so it has no rate to change. Drop rate_per_s."
            )
        arrival_s *= len(requests) / requests.span_s / workload.rate_per_s
    return replace(requests, arrival_s=arrival_s)


def _arrivals(
    workload: ServingWorkload, service: Service, share: float, tenants: int, random: np.random.Generator
) -> NDArray[np.float64]:
    if workload.concurrency:
        count = (
            workload.requests / tenants if workload.requests else REQUESTS_PER_CLIENT * workload.concurrency
        )
        return np.zeros(_checked(count))
    if workload.offline:
        return np.zeros(_checked((workload.requests or OFFLINE_REQUESTS) * share))
    # Gaps are drawn at a rate of one, then time is bent to follow the rate's steps.
    times_s, expected = _expected_arrivals(
        service, np.inf if workload.requests else duration_s(workload, [service])
    )
    limit = expected[-1] if workload.requests is None else np.inf
    count = _checked(workload.requests or limit)
    positions = np.cumsum(_gaps(service.arrival_cv, count, random))
    while not workload.requests and positions[-1] < limit:
        positions = np.append(
            positions, positions[-1] + np.cumsum(_gaps(service.arrival_cv, count + 16, random))
        )
    arrival_s: NDArray[np.float64] = np.interp(positions[positions < expected[-1]], expected, times_s)
    return arrival_s


def _expected_arrivals(
    service: Service, duration_s: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The times at which the rate changes, and the requests expected by each."""
    steps = [(0.0, 1.0), *(step for step in service.rate_steps if step[0] < duration_s)]
    end_s = min(duration_s, steps[-1][0] + 2 * MAX_REQUESTS / service.rate_per_s)
    times_s = np.array([*(time_s for time_s, _ in steps), end_s])
    each = np.diff(times_s) * service.rate_per_s * np.array([factor for _, factor in steps])
    return times_s, np.concatenate([[0.0], np.cumsum(each)])


def _gaps(cv: float, count: int, random: np.random.Generator) -> NDArray[np.float64]:
    return random.gamma(1 / cv**2, cv**2, count) if cv else np.ones(count)


def _draw(lengths: Lengths, count: int, random: np.random.Generator) -> NDArray[np.int64]:
    normal = NormalDist()  # SciPy's takes longer to import than most runs take
    sigma, kept = np.sqrt(np.log1p(lengths.cv**2)), normal.cdf(TAIL_DEVIATIONS)
    mean_of_kept = np.exp(sigma**2 / 2) * normal.cdf(TAIL_DEVIATIONS - sigma) / kept
    shares = kept * random.uniform(1e-12, 1, count)
    deviations = np.fromiter(map(normal.inv_cdf, shares.data), float, count) if sigma else 0 * shares
    drawn = lengths.mean / mean_of_kept * np.exp(sigma * deviations)
    tokens: NDArray[np.int64] = np.maximum(np.round(drawn), 1).astype(np.int64)
    return tokens


def _draw_uniform(lengths: Lengths, count: int, random: np.random.Generator) -> NDArray[np.int64]:
    if round(lengths.cv, 3) > round(MOST_UNIFORM_CV, 3):
        raise InputError(
            f"workload.lengths=uniform has a CV of at most {MOST_UNIFORM_CV:.3f}, not {lengths.cv:g}. "
            "Lower workload.input_cv and workload.output_cv."
        )
    drawn = lengths.mean * (1 + lengths.cv / MOST_UNIFORM_CV * random.uniform(-1, 1, count))
    tokens: NDArray[np.int64] = np.maximum(np.round(drawn), 1).astype(np.int64)
    return tokens


def _checked(count: float) -> int:
    if count > MAX_REQUESTS:
        raise InputError(
            f"The workload has about {count:,.0f} requests, and the limit is {MAX_REQUESTS:,}. "
            "Lower workload.duration_s, workload.requests or the rate."
        )
    return max(int(np.ceil(count)), 1)
