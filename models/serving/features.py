"""What a run's pools, caches, drafts, adapters and autoscaler did. A feature that is off has no field."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rackcast.models.serving.billing import mean_gpus, most_gpus
from rackcast.models.serving.deployment import Deployment
from rackcast.models.serving.latency import Latencies
from rackcast.models.serving.run import ServingRun
from rackcast.models.serving.tenants import workload_of
from rackcast.models.units import GB, MS


def feature_fields(run: ServingRun, latencies: Latencies) -> dict[str, Any]:
    log, policy = run.log, run.scenario.serving_policy
    fields: dict[str, Any] = hit_fields(run, latencies.finished)
    if policy.has_host_cache and fields:
        prompt_tokens = max(int(run.requests.input_tokens[latencies.finished].sum()), 1)
        fields["host_hit_rate"] = log.counts["host_hit_tokens"] / prompt_tokens
        if policy.disk_cache_gib:
            fields["disk_hit_rate"] = log.counts["disk_hit_tokens"] / prompt_tokens
    if any(deployment.prefill for deployment in run.deployments):
        times_s = np.array(log.transfer_s)[latencies.finished]
        fields["kv_transferred_gb"] = log.counts["kv_received_bytes"] / GB
        if policy.shared_pool:
            fields["kv_staged_share"] = log.counts["staged_prompts"] / max(len(times_s), 1)
        fields["kv_transfer_mean_ms"] = float(times_s.mean()) / MS if len(times_s) else None
    if policy.draft.method != "none":
        fields["accepted_tokens"] = policy.draft.emitted_tokens
    if run.requests.adapter is not None:
        fields["adapter_loads"] = log.counts["adapter_loads"]
    if policy.autoscale.max_replicas:
        fields |= {"mean_gpus": mean_gpus(run), "peak_gpus": most_gpus(run)}
        fields["replica_starts"] = sum(one.state == "starting" for one in log.scalings)
    return fields


def hit_fields(run: ServingRun, rows: NDArray[np.bool_]) -> dict[str, Any]:
    requests = run.requests
    if requests.segments is None and not requests.hit_rate:
        return {}
    cached_tokens = int(np.array(run.log.cached_tokens)[rows].sum())
    return {"prefix_hit_rate": cached_tokens / max(int(requests.input_tokens[rows].sum()), 1)}


def pool_fields(run: ServingRun, deployment: Deployment) -> dict[str, Any]:
    groups = [one for one in run.cluster.replicas if one.deployment is deployment]
    shard, phase = deployment.service.shard, workload_of(run.scenario).phase
    busy_s = float(run.stretches.busy_s[run.rows_of(deployment)].sum())
    gpu_s = mean_gpus(run, groups) * run.duration_s
    return {
        "tenant": deployment.service.name,
        "pool": "prefill" if deployment.hands_on else "decode" if deployment.prefill else phase,
        "replicas": len(groups) // deployment.groups,
        **{key: getattr(shard, key) for key in ("tp", "pp", "ep", "attention_dp")},
        "kv_capacity_tokens": deployment.groups * min((one.most_tokens for one in groups), default=0),
        "busy_share": busy_s * deployment.gpus / deployment.groups / gpu_s if gpu_s else 0.0,
    }


def feature_warnings(run: ServingRun) -> list[str]:
    policy, warnings = run.scenario.serving_policy, []
    if policy.has_host_cache and run.requests.segments is None:
        key = "host_cache_gib" if policy.host_cache_gib else "host_cache_ratio"
        warnings.append(
            f"serving_policy.{key} does nothing here, as nothing says what prompts share. Give "
            "workload.prefix_tokens, distinct_prompts or turns, or a trace with hash_ids."
        )
    if run.log.counts["refused_starts"]:
        warnings.append(
            "Autoscaling wanted a replica for which no GPU had room. Raise topology.gpus, or use a policy "
            "that offloads."
        )
    return warnings
