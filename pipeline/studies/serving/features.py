"""When disaggregation, speculation and cache-aware routing pay: fixed cases, each with and without."""

from itertools import product

from rackcast.models.serving.latency import service_levels
from rackcast.models.serving.sizing.sizer import Sizer
from rackcast.models.serving.sizing.survey import plan_of
from rackcast.models.serving.summary import summarise
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.search.fleet_display import layout_text
from rackcast.pipeline.serving import load_traffic
from rackcast.pipeline.studies.serving.cases import FIXED_USES, Row, fixed_case, run_of
from rackcast.pipeline.workflow.study import Job, Table, step

POOLS = Table(
    "serving_pools",
    "The fewest H200s for Qwen3-32B in fp8, without and with a prefill pool. `gain` is their ratio.",
    {"traffic": str, "slo_tpot_ms": float, "aggregated": int, "disaggregated": int, "gain": float}
    | {"aggregated_layout": str, "disaggregated_layout": str},
)
DRAFTS = Table(
    "serving_drafts",
    "Throughput with three EAGLE-3 drafts a step, and its gain over the same closed loop without.",
    {"model": str, "concurrency": int, "accepted_tokens": float, "output_tokens_per_s": float, "gain": float},
)
ROUTERS = Table(
    "serving_routers",
    "Each router on the same requests. `gain` is least_loaded's mean time to the last token over its own.",
    {"router": str, "prefix_groups": int}
    | dict.fromkeys(("prefix_hit_rate", "ttft_mean_ms", "tpot_mean_ms", "e2e_mean_ms", "gain"), float),
)

ON_H200 = {"hardware": "h200_sxm", "workload.precision": "fp8"}
# Tokens in and out, and requests a second.
TRAFFIC = {"Long prompts": (8000, 150, 12), "Chat": (1000, 500, 12), "Light chat": (1000, 500, 1)}
TPOT_TARGETS_MS = (12, 20, 40, 80)
LAYOUTS: dict[str, Row] = {
    "aggregated": {"plan.prefill.replicas": 0},
    "disaggregated": {"plan.prefill.tp": [1, 2, 4]},
}
DRAFTED: dict[str, Row] = {
    "Llama-3 70B on 4 GPUs": {"model": "llama3_70b", "plan.tp": 4},
    "Qwen3-30B-A3B on 1 GPU": {"model": "qwen3_30b_a3b"},
}
CONCURRENCIES = (1, 4, 16, 64, 256, 512)
# The last two were measured for three drafts, on random prompts and on chat. The first is a poor draft.
ACCEPTED_TOKENS = (1.2, 1.64, 3.5)
STICKY_WEIGHT = 50
ROUTING: dict[str, Row] = {
    "least_loaded": {"serving_policy.router": "least_loaded"},
    "round_robin": {"serving_policy.router": "round_robin"},
    "cache_aware": {"serving_policy.router": "cache_aware"},
    f"cache_aware, cache_weight={STICKY_WEIGHT}": {
        "serving_policy.router": "cache_aware",
        "serving_policy.cache_weight": STICKY_WEIGHT,
    },
}
PREFIX_GROUPS = (1, 8, 64, 256, 2048)
ROUTED_ANSWER_TOKENS = 100


def _workload(**keys: object) -> Row:
    return {f"workload.{key}": value for key, value in keys.items()}


def _fewest_gpus(experiment: Experiment, settings: Row, layout: str) -> Row:
    traffic, _ = load_traffic(fixed_case(experiment, "dedicated", settings), experiment.catalogue)
    run = Sizer(fixed_case(experiment, "dedicated", settings | LAYOUTS[layout]), traffic).size()
    text = run and layout_text(plan_of(run.deployments[0].service))
    return {layout: run and run.cluster.gpus, f"{layout}_layout": text}


@step("simulated_runs", POOLS, uses=FIXED_USES)
def compare_pools(job: Job) -> dict[str, list[Row]]:
    rows = []
    for (name, (inputs, outputs, rate)), tpot_ms in product(TRAFFIC.items(), TPOT_TARGETS_MS):
        load = _workload(input_tokens=inputs, output_tokens=outputs, rate_per_s=rate, slo_tpot_ms=tpot_ms)
        settings = ON_H200 | load | _workload(duration_s=60, seeds=2) | {"model": "qwen3_32b"}
        row: Row = {"traffic": f"{name}: {inputs:,} in, {outputs} out, {rate}/s", "slo_tpot_ms": tpot_ms}
        for layout in LAYOUTS:
            row |= _fewest_gpus(job.experiment, settings, layout)
        rows.append(
            row
            | {
                "gain": row["aggregated"]
                and row["disaggregated"]
                and row["aggregated"] / row["disaggregated"]
            }
        )
    return {POOLS.name: rows}


@step("simulated_runs", DRAFTS, uses=FIXED_USES)
def compare_drafts(job: Job) -> dict[str, list[Row]]:
    def tokens_per_s(settings: Row) -> float:
        run = run_of(fixed_case(job.experiment, "dedicated", settings), job.experiment)
        return float(service_levels(run)[0]["output_tokens_per_s"])

    rows = []
    for (name, served), clients in product(DRAFTED.items(), CONCURRENCIES):
        load = _workload(input_tokens=256, output_tokens=512, concurrency=clients, requests=3 * clients)
        plain = tokens_per_s(ON_H200 | served | load)
        for accepted in ACCEPTED_TOKENS:
            draft = {
                "serving_policy.draft.method": "eagle3",
                "serving_policy.draft.accepted_tokens": accepted,
            }
            drafted = tokens_per_s(ON_H200 | served | load | draft)
            case = {"model": name, "concurrency": clients, "accepted_tokens": accepted}
            rows.append(case | {"output_tokens_per_s": drafted, "gain": drafted / plain})
    return {DRAFTS.name: rows}


@step("simulated_runs", ROUTERS, uses=FIXED_USES)
def compare_routers(job: Job) -> dict[str, list[Row]]:
    rows = []
    for groups in PREFIX_GROUPS:
        load = _workload(input_tokens=8400, output_tokens=ROUTED_ANSWER_TOKENS, rate_per_s=16, duration_s=60)
        load |= _workload(prefix_tokens=8000, prefix_groups=groups, warm_cache=True) | {"plan.replicas": 8}
        own: list[Row] = []
        for name, routing in ROUTING.items():
            summary = summarise(
                run_of(fixed_case(job.experiment, "dedicated", load | routing), job.experiment)
            )
            row = {key: summary[key] for key in ("prefix_hit_rate", "ttft_mean_ms", "tpot_mean_ms")}
            row["e2e_mean_ms"] = row["ttft_mean_ms"] + (ROUTED_ANSWER_TOKENS - 1) * row["tpot_mean_ms"]
            own.append(row | {"router": name, "prefix_groups": groups})
        rows += [row | {"gain": own[0]["e2e_mean_ms"] / row["e2e_mean_ms"]} for row in own]
    return {ROUTERS.name: rows}
