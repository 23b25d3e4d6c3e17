"""What each request and each tenant experienced."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rackcast.models.serving.run import Run
from rackcast.models.units import MS

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Latencies:
    """One value for each request; NaN where it was rejected, and for the TPOT of a one-token answer."""

    ttft_s: Values
    tpot_s: Values
    finished: NDArray[np.bool_]
    met_slo: NDArray[np.bool_]

    @classmethod
    def of(cls, run: Run) -> Self:
        requests, log = run.requests, run.log
        arrival_s, first_s, finish_s = (
            np.array(each) for each in (log.arrival_s, log.first_token_s, log.finish_s)
        )
        fit = run.deployments[0].costs.fit
        ttft_s = first_s - arrival_s + fit.request_s + fit.prompt_token_s * requests.input_tokens
        tpot_s = (finish_s - first_s) / np.where(
            requests.output_tokens > 1, requests.output_tokens - 1, np.nan
        )
        services = [deployment.service for deployment in run.deployments]
        slo_ttft_s = np.array([service.slo_ttft_s for service in services])[requests.tenant]
        slo_tpot_s = np.array([service.slo_tpot_s for service in services])[requests.tenant]
        return cls(ttft_s, tpot_s, ~np.isnan(finish_s), (ttft_s <= slo_ttft_s) & ~(tpot_s > slo_tpot_s))


def token_gaps(run: Run) -> tuple[Values, Values, NDArray[np.int64]]:
    """Gaps between a request's tokens: seconds, how many, and whose. A stretch's gaps all take its mean."""
    rows, replicas = run.stretches, run.cluster.replicas
    order = np.argsort(rows.replica, kind="stable")
    since_s = np.empty_like(rows.end_s)
    # A prefill that takes an iteration to itself holds up the decodes, so the gap runs from their last one.
    counts = (rows.decodes > 0) | (rows.first_context_tokens == 0)
    marks_s = np.where(counts, rows.end_s, np.nan)[order]
    last_mark = np.maximum.accumulate(np.where(np.isnan(marks_s), 0, np.arange(len(order))))
    since_s[order] = np.concatenate([[0.0], marks_s[last_mark][:-1]])[: len(order)]
    decoding = rows.decodes > 0
    gaps_s = ((rows.end_s - since_s) / rows.iterations)[decoding]
    paused = np.array([replicas[replica].deployment.tenant for replica, _ in run.log.pauses], np.int64)
    return (
        np.concatenate([gaps_s, [pause_s for _, pause_s in run.log.pauses]]),
        np.concatenate([(rows.decodes * rows.iterations)[decoding], np.ones(len(paused))]),
        np.concatenate([run.stretch_tenant[decoding], paused]),
    )


def spread_ms(name: str, values_s: Values, weights: Values | None = None) -> dict[str, float | None]:
    """Mean, median and 99th percentile; None where there is no value."""
    known = ~np.isnan(values_s)
    keys = (f"{name}_mean_ms", f"{name}_p50_ms", f"{name}_p99_ms")
    if not known.any():
        return dict.fromkeys(keys)
    values_ms, counts = values_s[known] / MS, None if weights is None else weights[known]
    percentiles = np.percentile(values_ms, [50, 99], weights=counts, method="inverted_cdf")
    return dict(zip(keys, map(float, (np.average(values_ms, weights=counts), *percentiles)), strict=True))


def service_levels(run: Run) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The same fields for all requests together, and for each tenant's."""
    latencies, requests = Latencies.of(run), run.requests
    gaps_s, gap_counts, gap_tenant = token_gaps(run)

    def fields(rows: NDArray[np.bool_], gaps: NDArray[np.bool_]) -> dict[str, Any]:
        finished = rows & latencies.finished
        output_tokens = int(requests.output_tokens[finished].sum())
        return {
            "requests": int(rows.sum()),
            "finished": int(finished.sum()),
            "rejected": int(rows.sum() - finished.sum()),
            "output_tokens": output_tokens,
            "output_tokens_per_s": output_tokens / run.duration_s if output_tokens else 0.0,
            "slo_attainment": float(latencies.met_slo[rows].mean()) if rows.any() else None,
            **spread_ms("ttft", latencies.ttft_s[rows]),
            **spread_ms("tpot", latencies.tpot_s[rows]),
            **spread_ms("itl", gaps_s[gaps], gap_counts[gaps]),
        }

    tenants = [
        fields(requests.tenant == tenant, gap_tenant == tenant) for tenant in range(len(run.deployments))
    ]
    return tenants[0] if len(tenants) == 1 else fields(requests.tenant >= 0, gap_tenant >= 0), tenants
