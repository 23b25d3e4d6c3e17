"""One fleet on one draw of the traffic: whether it meets the targets, and if not, why."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rackcast.models.serving.arrivals import LIFETIMES
from rackcast.models.serving.latency import Latencies
from rackcast.models.serving.run import ServingRun
from rackcast.models.serving.steady import WARM_UP_LIFETIMES, is_open_ended

CHECKED_SHARES = np.array([0.28, 0.32, 0.38, 0.45, 0.55, 0.65, 0.75, 0.85])  # of the time of arrivals
# A limit binds if decoding replicas are this near it for this share of their time (assumed).
NEAR_SHARE, OFTEN_SHARE = 0.9, 0.05
SLACK_SHARE = 0.95  # of the TPOT target (assumed)


@dataclass(frozen=True)
class Outcome:
    attainment: float  # of the tenant that fares worst; a ceiling if the run was stopped
    cause: str | None  # None if the targets are met
    has_slack: bool = False  # they are, and that of TPOT with room to spare
    tenant: int | None = None  # the one that fares worst, if it misses them


def _misses(run: ServingRun, now_s: float) -> tuple[NDArray[np.float64], bool]:
    """A ceiling on each tenant's attainment from the misses so far, and whether most are of TTFT."""
    log, tenant, outputs = run.log, run.requests.tenant, run.requests.output_tokens
    arrival_s, first_s, finish_s = (
        np.array(each) for each in (log.arrival_s, log.first_token_s, log.finish_s)
    )
    services = [deployment.service for deployment in run.deployments]
    ttft_s, tpot_s = np.array([(one.slo_ttft_s, one.slo_tpot_s) for one in services])[tenant].T
    # Those of the warm-up may not be judged.
    counts = arrival_s >= is_open_ended(run) * run.requests.span_s * WARM_UP_LIFETIMES / LIFETIMES
    is_late = counts & (np.fmin(first_s, now_s) - arrival_s > ttft_s)
    is_slow = counts & (outputs > 1) & (np.fmin(finish_s, now_s) - first_s > tpot_s * (outputs - 1))
    missed = np.bincount(tenant, is_late | is_slow) / np.maximum(np.bincount(tenant), 1)
    return 1 - missed, bool(is_late.sum() >= is_slow.sum())


def _why_late(run: ServingRun) -> str:
    """Requests wait for room in a batch, or else for the prompts ahead of them."""
    rows, replicas = run.log.stretches(), run.cluster.replicas
    limits = np.array([(one.deployment.max_sequences, one.most_tokens) for one in replicas], float)
    stages = np.array([one.deployment.stages for one in replicas])
    slots, tokens = (limits / stages[:, None])[rows.replica.astype(int)].T
    often_s = OFTEN_SHARE * rows.busy_s[rows.decodes > 0].sum()
    if rows.busy_s[rows.decodes >= NEAR_SHARE * slots].sum() > often_s:
        return "max_sequences"
    is_full = rows.busy_s[rows.first_context_tokens >= NEAR_SHARE * tokens].sum() > often_s
    return "kv_memory" if is_full or run.log.counts["preemptions"] else "ttft"


def outcome_of(run: ServingRun, target: float) -> Outcome:
    """An overloaded fleet is the slowest to simulate, so its run stops once the target is out of reach."""
    if run.unplaced:
        return Outcome(0.0, "weights")
    for until_s in run.requests.span_s * CHECKED_SHARES:
        run.cluster.run(until_s)
        attained, is_late = _misses(run, until_s)
        if attained.min() < target:
            break
    else:
        run.cluster.run()
        latencies = Latencies.of(run)
        met_slo, tenant = latencies.met_slo[latencies.judged], run.requests.tenant[latencies.judged]
        judged = np.bincount(tenant)
        attained = np.where(judged, np.bincount(tenant, met_slo) / np.maximum(judged, 1), 1.0)
        if attained.min() >= target:
            is_near = latencies.tpot_s > SLACK_SHARE * min(one.service.slo_tpot_s for one in run.deployments)
            has_slack = bool(1 - is_near[latencies.judged].mean() >= target)
            return Outcome(float(attained.min()), None, has_slack)
        is_late = _misses(run, run.duration_s)[1]
    cause = _why_late(run) if is_late else "tpot"
    return Outcome(float(attained.min()), cause, tenant=int(attained.argmin()))
