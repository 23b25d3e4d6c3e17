"""The answer of `search` for serving: the smallest fleet, its prices and flags, and the front."""

import time
from typing import Any

from rackcast.models.serving import launch
from rackcast.models.serving.billing import mean_gpus
from rackcast.models.serving.launch.server import Server
from rackcast.models.serving.run import OfferedLoad, ServingRun, fleet_gpus, simulate
from rackcast.models.serving.sizing.prices import input_cost_share
from rackcast.models.serving.sizing.sizer import Sizer
from rackcast.models.serving.sizing.survey import LAYOUT_KEYS, PREFILL_KEYS, plan_of
from rackcast.models.serving.summary import summarise
from rackcast.models.serving.tenants import Service, workload_of
from rackcast.models.specs.plan import Plan
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.serving import Autoscale
from rackcast.pipeline.config.catalogue import Catalogue
from rackcast.pipeline.serving import load_traffic, prices

Result = dict[str, Any]
KEPT = (
    "slo_attainment",
    "ttft_p99_ms",
    "tpot_p99_ms",
    "output_tokens_per_s",
    "duration_s",
    "steady_window_s",
    "ttft_mean_ms",
    "e2e_mean_ms",
    "memory_gib",
)
UNMET = {
    "weights": "the weights don't fit. Allow a larger plan.tp or plan.pp, or narrow workload.precision",
    "context": "too many requests are longer than the model's context. Lower workload.slo_attainment, or "
    "raise model.max_context",
    "kv_memory": "the KV cache is too small. Set fewer plan keys, or workload.kv_dtype=fp8",
    "max_sequences": "batches are full. Raise serving_policy.max_sequences, or set fewer plan keys",
    "ttft": "first tokens come too late. Raise workload.slo_ttft_ms, lower workload.slo_attainment, or set "
    "fewer plan keys",
    "tpot": "tokens come too slowly. Raise workload.slo_tpot_ms, lower workload.slo_attainment, or set fewer "
    "plan keys",
}


def search_serving(scenario: Scenario, catalogue: Catalogue | None = None) -> Result:
    fixed = scenario.changed(serving_policy=scenario.serving_policy.changed(autoscale=Autoscale()))
    traffic, warnings = _traffic(fixed, catalogue)
    started_s = time.process_time()
    sizer = Sizer(fixed, traffic)
    run = sizer.size()
    tried = [
        {"gpus": one.gpus, **_fleet(one.services), "slo_attainment": one.outcome.attainment}
        | {"met": one.outcome.cause is None, "limited_by": one.outcome.cause}
        for one in sizer.trials
    ]
    by_seed, cause = sizer.gpus_by_seed() if run else None, sizer.limited_by()
    if run is None:
        found: Result = dict.fromkeys(
            ("gpus", "replicas", "plan", "slo_attainment", "cost_usd_per_hour", "launch")
        )
        found["warnings"] = [f"No fleet meets the targets: {UNMET.get(cause, 'set fewer plan keys')}."]
    else:
        found = _describe(scenario, run)
        if scenario.serving_policy.autoscale.max_replicas:
            found |= _autoscaled(scenario, run, found["warnings"], catalogue)
    return {
        "feasible": run is not None,
        **found,
        "limited_by": cause,
        "gpus_by_seed": by_seed,
        "front": _front(sizer, run),
        "tried": tried,
        "search_cpu_s": time.process_time() - started_s,
        "warnings": warnings + found["warnings"],
    }


def _traffic(scenario: Scenario, catalogue: Catalogue | None) -> tuple[OfferedLoad, list[str]]:
    """Of a plain layout: the search lays the replicas out itself, and plan keys may be lists."""
    policy = scenario.serving_policy.changed(two_batch_overlap=False)
    return load_traffic(scenario.changed(plan=Plan(), serving_policy=policy), catalogue)


def _fleet(services: list[Service]) -> Result:
    """With several tenants, `plan` holds the largest of each degree, and `tenants` has each one's own."""
    plans = [plan_of(service) for service in services]
    largest = {key: max(plan[key] for plan in plans) for key in ("tp", "ep", "replicas")}
    return {
        "replicas": sum(service.replicas + service.prefill_replicas for service in services),
        "plan": plan_of(max(services, key=fleet_gpus)) | largest,
    }


def _describe(asked: Scenario, run: ServingRun) -> Result:
    summary, services = summarise(run), [deployment.service for deployment in run.deployments]
    servers = [_servers(run, tenant) for tenant in range(len(services))]
    return {
        "gpus": run.cluster.gpus,
        **_fleet(services),
        **(cost := prices(run, summary)),
        **_token_prices(run, cost["cost_usd_per_million_tokens"]),
        **{
            key: summary[key]
            for key in (*KEPT, "evidence", "ttft_evidence", "typical_error", "nearest_runs", "warnings")
        },
        "overrides": None if workload_of(run.scenario).tenants else _overrides(asked, run),
        "router": run.scenario.serving_policy.router,
        **servers[_largest(run)],
        "tenants": [
            tenant | {"plan": plan_of(service)} | own
            for tenant, service, own in zip(summary["tenants"], services, servers, strict=True)
        ],
    }


def _largest(run: ServingRun) -> int:
    return max(run.deployments, key=lambda one: (fleet_gpus(one.service), one.service.rate_per_s)).tenant


def _overrides(asked: Scenario, run: ServingRun) -> str:
    """Added to the search's own, they have `simulate` repeat the run. So every list gets its one value."""
    service, workload = run.deployments[0].service, workload_of(run.scenario)
    plan = {key: getattr(service.shard, key) for key in LAYOUT_KEYS if getattr(asked.plan, key)} | plan_of(
        service
    )
    pool = plan.pop("prefill", {"replicas": 0} if asked.plan.prefill else {})
    pool |= {key: pool.get(key, 1) for key in PREFILL_KEYS if getattr(asked.plan.prefill, key)}
    settings = {
        **{f"plan.{key}": value for key, value in plan.items()},
        **{f"plan.prefill.{key}": value for key, value in pool.items()},
        "workload.duration_s": workload.duration_s and f"{workload.duration_s:.12g}",
        "workload.requests": "null" if workload_of(asked).requests and not workload.requests else None,
        "seed": None if workload.trace or workload.seeds[0] == asked.seed else workload.seeds[0],
    }
    return " ".join(f"{key}={value}" for key, value in settings.items() if value is not None)


def _token_prices(run: ServingRun, usd_per_million_output: float | None) -> Result:
    """The two prices together recover the fleet's cost."""
    share, whole_usd = input_cost_share(run), usd_per_million_output or 0.0
    outputs_per_input = run.requests.output_tokens.sum() / run.requests.input_tokens.sum()
    return {
        "cost_usd_per_million_input_tokens": float(whole_usd * share * outputs_per_input),
        "cost_usd_per_million_output_tokens": whole_usd * (1 - share),
    }


def _servers(run: ServingRun, tenant: int) -> Result:
    """`launch` starts a replica that decodes, and `launch.prefill` one of the prefill pool."""
    main, *others = servers = Server.of(run, tenant)
    refusals = [text for server in servers for text in launch.refusals(server)]
    notes = refusals or [text for server in servers for text in launch.notes(server)]
    return {
        "context_tokens": min(server.context_tokens for server in servers),
        "kv_capacity_tokens": main.kv_capacity_tokens,
        **{f"{other.role}_kv_capacity_tokens": other.kv_capacity_tokens for other in others},
        "launch": None
        if refusals
        else launch.launch_of(main) | {o.role: launch.launch_of(o) for o in others},
        "launch_notes": list(dict.fromkeys(notes)),
    }


def _front(sizer: Sizer, run: ServingRun | None) -> list[Result]:
    survey = sizer.surveys.get(_largest(run) if run else 0)
    return [
        {
            "tokens_per_s_per_user": point.tokens_per_s_per_user,
            "tokens_per_s_per_gpu": point.tokens_per_s_per_gpu,
            "concurrency": point.concurrency,
            "gpus": fleet_gpus(point.service),
            "plan": plan_of(point.service),
        }
        for point in (survey.front() if survey else ())
    ]


def _autoscaled(
    scenario: Scenario, run: ServingRun, warnings: list[str], catalogue: Catalogue | None
) -> Result:
    """The fleet that was found is the peak. This starts from it, and follows the load."""
    most = scenario.serving_policy.autoscale.max_replicas or 0
    services = [deployment.service for deployment in run.deployments]
    if (needed := max(max(one.replicas, one.prefill_replicas) for one in services)) > most:
        advice = f"A pool needs {needed} replicas. Raise serving_policy.autoscale.max_replicas from {most}."
        return {"autoscaled": None, "warnings": [*warnings, advice]}
    scaling = scenario.changed(plan=run.scenario.plan, topology=run.scenario.topology)
    scaled = simulate(scaling, OfferedLoad(services, _traffic(scenario, catalogue)[0].requests))
    summary = summarise(scaled)
    attainment = summary["worst_tenant_slo_attainment"]
    if attainment < workload_of(scenario).slo_attainment:
        warnings = [
            *warnings,
            f"With autoscaling, {attainment:.1%} of requests meet the targets. Raise "
            "serving_policy.autoscale.min_replicas, or shorten its interval_s or start_s.",
        ]
    outcome = {"mean_gpus": mean_gpus(scaled), "slo_attainment": attainment, **prices(scaled, summary)}
    return {"autoscaled": outcome, "warnings": warnings}
