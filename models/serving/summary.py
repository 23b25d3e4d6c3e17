"""The results of a run, as JSON values."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rackcast.models.power.fields import power_warnings
from rackcast.models.serving.billing import mean_gpus
from rackcast.models.serving.deployment import Deployment
from rackcast.models.serving.energy import energy_fields
from rackcast.models.serving.evidence import evidence, trust_fields
from rackcast.models.serving.features import feature_fields, feature_warnings, hit_fields, pool_fields
from rackcast.models.serving.latency import Latencies, service_levels
from rackcast.models.serving.memory_usage import PARTS, MemoryHistory
from rackcast.models.serving.operators import weight_bytes
from rackcast.models.serving.run import ServingRun
from rackcast.models.serving.steady import unsettled_warnings
from rackcast.models.units import GB, GIB, MS


def summarise(run: ServingRun) -> dict[str, Any]:
    overall, tenants = service_levels(run, latencies := Latencies.of(run))
    gpus, policy = mean_gpus(run), run.scenario.serving_policy
    window, trust = latencies.window, evidence(run)
    met = overall["slo_attainment"] * overall["requests"]
    energy = energy_fields(run, window, overall["output_tokens_per_s"])
    overheats = any(deployment.costs.overheats for deployment in run.pools) and energy["throttling_share"]
    return {
        "policy": policy.name,
        "gpus": run.cluster.gpus,
        "fits": not run.unplaced,
        "duration_s": run.duration_s,
        "steady_window_s": window and [window.start_s, window.end_s],
        **overall,
        "worst_tenant_slo_attainment": min(one["slo_attainment"] for one in tenants if one["requests"]),
        "goodput_per_gpu_per_s": met / (window.end_s if window else run.duration_s) / gpus if met else 0.0,
        **feature_fields(run, latencies),
        **energy,
        **_memory(run),
        **_traffic(run),
        **trust_fields(trust, overall),
        "warnings": [
            *_capacity_warnings(run, tenants),
            *feature_warnings(run),
            *unsettled_warnings(run),
            *trust.warnings,
            *power_warnings(run.scenario, bool(overheats)),
        ],
        "pools": [pool_fields(run, pool) for pool in run.pools],
        "tenants": [
            _describe(run, deployment)
            | levels
            | hit_fields(run, latencies.finished & (run.requests.tenant == deployment.tenant))
            | _delays(run, run.stretch_tenant == deployment.tenant)
            for deployment, levels in zip(run.deployments, tenants, strict=True)
        ],
    }


def time_mean(history: MemoryHistory, values: NDArray[np.float64]) -> float:
    span_s = history.time_s[-1] - history.time_s[0]
    return float(np.trapezoid(values, history.time_s) / span_s if span_s else values[0])


def external_fragmentation(idle_bytes: NDArray[np.float64], size_bytes: int) -> NDArray[np.float64]:
    """The share of idle memory that is in pieces too small for `size_bytes`. The last axis is the pools."""
    unusable: NDArray[np.float64] = (idle_bytes % size_bytes).sum(axis=-1) / np.maximum(
        idle_bytes.sum(axis=-1), 1
    )
    return unusable


def _memory(run: ServingRun) -> dict[str, Any]:
    history = run.cluster.usage.history()
    allocated_bytes = time_mean(history, history.kv + history.slack)
    return {
        "stranded_gib": time_mean(history, history.stranded) / GIB,
        "harmful_stranded_gib": time_mean(history, np.minimum(history.stranded, history.unmet)) / GIB,
        "unmet_gib": time_mean(history, history.unmet) / GIB,
        "internal_fragmentation": time_mean(history, history.slack) / max(allocated_bytes, 1),
        "memory_gib": {part: time_mean(history, getattr(history, part)) / GIB for part in PARTS},
    }


def _traffic(run: ServingRun) -> dict[str, Any]:
    log, links = run.log, run.cluster.context.links
    link_use: dict[str, float] = {}
    for link, size_bytes in sorted(links.carried_bytes.items()):
        use = size_bytes / links.paths.capacity_bytes_per_s(link) / run.duration_s if size_bytes else 0.0
        link_use[link[0]] = max(link_use.get(link[0], 0.0), use)
    return {
        **{name: log.counts[name] for name in ("preemptions", "swaps", "dropped_kv")},
        "migrations": sum(move.migration for move in log.moves),
        "moves": dict(sorted(Counter(move.kind for move in log.moves).items())),
        "reclaim_delay_mean_ms": float(np.mean(log.reclaim_delays_s)) / MS if log.reclaim_delays_s else None,
        **_delays(run, run.stretch_tenant >= 0),
        "busiest_link_use": link_use,
    }


def _delays(run: ServingRun, rows: NDArray[np.bool_]) -> dict[str, float]:
    stretches = run.stretches
    busy_s, slowdown_s = stretches.busy_s[rows].sum(), stretches.slowdown_s[rows].sum()
    return {
        "streamed_gb": float(stretches.streamed_bytes[rows].sum()) / GB,
        "stall_s": float(stretches.stall_s[rows].sum()),
        "lender_slowdown": float(busy_s / (busy_s - slowdown_s)) if busy_s else 1.0,
    }


def _describe(run: ServingRun, deployment: Deployment) -> dict[str, Any]:
    usage, shard = run.cluster.usage, deployment.service.shard
    fragmentation = external_fragmentation(usage.idle_by_pool(), deployment.weight_bytes)
    return {
        "name": deployment.service.name,
        "model": shard.model.name,
        "tp": shard.tp,
        "ep": shard.ep,
        "precision": shard.precision,
        "replicas": max(deployment.service.replicas - run.unplaced.count(deployment), 0),
        "external_fragmentation": time_mean(usage.history(), fragmentation),
    }


def _capacity_warnings(run: ServingRun, tenants: list[dict[str, Any]]) -> list[str]:
    warnings = []
    for deployment, levels in zip(run.deployments, tenants, strict=True):
        name, requests, limit = deployment.service.name, run.requests, deployment.max_context
        pools = [pool for pool in run.pools if pool.tenant == deployment.tenant]
        if unplaced := [pool for pool in pools if pool in run.unplaced]:
            warnings += [_no_room(run, pool) for pool in unplaced]
            continue
        lengths = (requests.input_tokens + requests.output_tokens)[requests.tenant == deployment.tenant]
        if too_long := int((lengths > limit).sum()) if limit else 0:
            warnings.append(
                f"{name}: {too_long} requests were rejected, as they pass the model's context limit of "
                f"{limit:,} tokens. If you serve it with a longer one, set model.max_context."
            )
        if levels["rejected"] > too_long:
            most = min(
                max(one.most_tokens for one in run.cluster.replicas if one.deployment is pool)
                for pool in pools
            )
            warnings.append(
                f"{name}: {levels['rejected'] - too_long} requests were rejected; KV holds {most:,} tokens."
            )
    return warnings


def _no_room(run: ServingRun, pool: Deployment) -> str:
    replicas, key = ("prefill replicas", "plan.prefill.tp") if pool.hands_on else ("replicas", "plan.tp")
    return (
        f"{pool.service.name}: no room for {run.unplaced.count(pool)} of its {replicas}, each "
        f"{weight_bytes(pool.service.shard) / GIB:.1f} GiB on {pool.gpus} GPU(s). "
        f"Raise topology.gpus or {key}, or use a policy that shares or offloads."
    )
