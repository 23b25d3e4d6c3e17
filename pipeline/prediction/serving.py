"""Predicts rows like those of serving_runs.csv, by simulating each benchmark."""

import re
from collections.abc import Collection, Mapping
from math import inf, nan, sqrt

import numpy as np
import pandas as pd

from rackcast.models.columns import Array
from rackcast.models.errors import InputError, suggest
from rackcast.models.serving.evidence import evidence
from rackcast.models.serving.latency import STATISTICS, Latencies, service_levels, spread_ms
from rackcast.models.serving.run import ServingRun, fleet_gpus, simulate, traffic_of
from rackcast.models.serving.tenants import CHAT_INPUT_CV, CHAT_OUTPUT_CV, workload_of
from rackcast.models.specs.model import Model
from rackcast.pipeline.prediction.keys import keyed
from rackcast.pipeline.prediction.rows import Names, Row, each_row, given, under, with_errors

# What the engines are fitted to and judged on, and what follows from it.
MEASURED = ("output_tokens_per_s", "ttft_ms", "tpot_ms")
PREDICTED = (*MEASURED, "e2e_ms", "input_tokens_per_s")
INTERVAL_COLUMNS = (
    *("output_tokens_per_s_low", "output_tokens_per_s_high"),
    *("ttft_low_ms", "ttft_high_ms", "tpot_low_ms", "tpot_high_ms"),
)
LOADS = ("closed", "offline", "open")
# Coefficients of variation: of the gaps between arrivals, and of the lengths of prompts and answers.
ARRIVAL_CV = {"poisson": 1, "constant": 0}
LENGTHS_CV = {
    "fixed": (0, 0),
    "fixed_prompts": (0, CHAT_OUTPUT_CV),
    "dataset": (CHAT_INPUT_CV, CHAT_OUTPUT_CV),
}
# Clients whose answers are exactly as long as each other's stay in the wave that they started in, and
# queue behind it every time. A spread of a few percent dissolves it, as in most measured closed loops.
UNSTATED_LENGTHS = "uniform_95_100"
# For the budgets of some published runs, SGLang's own reserve would leave no room for the weights.
UNSTATED_MEMORY_SHARE = 0.9
WORKLOAD_KEYS = {
    "weight_dtype": "precision",
    "kv_dtype": "kv_dtype",
    "requests": "requests",
    "phase": "phase",
}
POLICY_KEYS = (
    *("token_budget", "max_sequences", "block_tokens", "memory_share", "kv_capacity_tokens"),
    *("prefix_cache", "router", "two_batch_overlap"),
)
DRAFT_KEYS = {
    "draft_tokens": "tokens",
    "verified_tokens": "verified_tokens",
    "accepted_tokens": "accepted_tokens",
}
# Two pools are slow to simulate. Past both of these, a closed loop on them is taken to repeat its middle.
SIMULATED_REQUESTS, SIMULATED_WAVES = 3000, 4
# A table's `cache_aware` is llm-d's: a whole hit outweighs a full cache, of some 20 prompts, by 3 to 2.
CACHE_WEIGHT = 30
TENANTS = "workload.tenants"
DEGREES = ("tp", "ep", "attention_dp")


def _chosen(row: Row, column: str, choices: Collection[str], default: str) -> str:
    value: str = row.get(column, default)
    if value not in choices:
        raise InputError(f"Unknown {column} {value!r}. {suggest(value, choices)}")
    return value


def _lengths(row: Row) -> Row:
    """`uniform_80_100` draws from 80% to 100% of a nominal length. The row holds the means."""
    means = {key: round(row[key]) for key in ("input_tokens", "output_tokens")}
    if uniform := re.fullmatch(r"uniform_(\d+)_([1-9]\d*)", row.get("lengths", "")):
        low, high = map(int, uniform.groups())
        cv = abs(high - low) / (high + low) / sqrt(3)
        return means | {"lengths": "uniform", "input_cv": cv, "output_cv": cv}
    cvs = LENGTHS_CV[_chosen(row, "lengths", LENGTHS_CV, "fixed")]
    return means | dict(zip(("input_cv", "output_cv"), cvs, strict=True))


def _load(row: Row) -> Row:
    implied = "open" if "request_rate" in row else "closed" if "concurrency" in row else "offline"
    load = _chosen(row, "load", LOADS, implied)
    if (needed := {"closed": "concurrency", "open": "request_rate"}.get(load)) and needed not in row:
        raise InputError(f"load={load} needs a {needed}.")
    if load == "open":
        gaps = {"arrival_cv": ARRIVAL_CV[_chosen(row, "arrival", ARRIVAL_CV, "")]} if "arrival" in row else {}
        return {"rate_per_s": row["request_rate"], **gaps}
    # Offline, `concurrency` is how many requests are sent together.
    if load == "closed" or row.get("concurrency", inf) < row.get("requests", 0):
        return given(row, "concurrency")
    return {"offline": True, **({"requests": row["concurrency"]} if "concurrency" in row else {})}


def _renamed(row: Row, keys: Mapping[str, str]) -> Row:
    return {key: row[column] for column, key in keys.items() if column in row}


def _plan(row: Row, model: Model) -> Row:
    """`gpus` are those of both pools. A pool measured alone is the whole deployment."""
    pool = _renamed(row, {f"prefill_{key}": key for key in ("replicas", *DEGREES)})
    own: Row = given(row, *DEGREES, "pp", "redundant_experts") | _renamed(
        row, {"replicas": "replicas", "decode_replicas": "replicas"}
    )
    if (phase := row.get("phase", "both")) != "both" or pool.get("replicas") == 0:
        own, pool = own | (pool if phase == "prefill" else {}), {}
    if TENANTS in row:  # `gpus` are then a cluster for the policy to fill
        return own | under("prefill", pool)
    stages, prefill_gpus = max(own.get("pp", 1), 1), 0
    if pool:
        if "tp" not in own:
            raise InputError("A row with a prefill pool needs tp, the GPUs of a decode replica.")
        prefill_gpus = pool.get("replicas", 1) * pool.get("tp", own["tp"] * stages)
    gpus = row["gpus"] - prefill_gpus
    own = {"tp": gpus // (stages * max(own.get("replicas", 1), 1))} | own
    tp = own["tp"]
    own = {"replicas": gpus // max(tp * stages, 1)} | own
    if min(tp, gpus) < 1 or own["replicas"] * tp * stages != gpus:
        besides = f", besides the {prefill_gpus} of the prefill pool" if pool else ""
        times = f"replicas={row['replicas']} times" if "replicas" in row else "a multiple of"
        raise InputError(f"gpus={row['gpus']} must be {times} tp={tp} x pp={stages}{besides}.")
    if spare := -model.experts % max(own.get("ep", 1), 1):
        own.setdefault("redundant_experts", spare)
    return own | under("prefill", pool)


def _sharing(row: Row) -> Row:
    """Benchmarks of shared prompts run their rates in turn, so unless the row denies it, caches are warm."""
    shared = {key: row[key] for key in ("prefix_tokens", "distinct_prompts") if row.get(key)}
    if "prefix_tokens" in shared:
        shared |= given(row, "prefix_groups")
    is_cached = shared and row.get("prefix_cache", True)
    return shared | ({"warm_cache": row.get("warm_cache", True)} if is_cached else {})


def _draft(row: Row) -> Row:
    """An EAGLE head's name says nothing of its cost."""
    if (method := row.get("draft_method", "none")) == "none":
        return {}
    named = {"draft_model": "model"} if method == "model" else {}
    return {"method": "eagle3" if method == "eagle" else method} | _renamed(row, DRAFT_KEYS | named)


def _engine(row: Row, names: Names) -> Row:
    """A batch whose latencies were taken went through the server. Whoever sets a budget sets the memory."""
    own = given(row, "async_scheduling", "graph_tokens")
    if "latency_statistic" in row and _load(row).get("offline"):
        own["offline_is_library"] = False
    if "token_budget" in row and names.software(row.get("engine", ""), "serving").memory_share is None:
        own["memory_share"] = UNSTATED_MEMORY_SHARE
    return own


def overrides_of(row: Row, names: Names) -> Row:
    """What to give `simulate` for this row. A blank cell gives nothing, so it takes the default."""
    if _load(row).get("concurrency", 1) > 1:
        row = {"lengths": UNSTATED_LENGTHS} | row
    policy = given(row, *POLICY_KEYS) | _renamed(row, {"host_kv_gib": "host_cache_gib"})
    if row.get("router") == "cache_aware":
        policy["cache_weight"] = row.get("cache_weight", CACHE_WEIGHT)
    return {
        **names.job(row, row.get("engine", ""), "serving"),
        **under("software", _engine(row, names)),
        "workload": "serving",
        **under("workload", _load(row) | _lengths(row) | _sharing(row) | _renamed(row, WORKLOAD_KEYS)),
        **under("plan", _plan(row, names.model(row["model"]))),
        **under("serving_policy", policy | under("draft", _draft(row))),
        **({"topology.gpus": row["gpus"]} if TENANTS in row or "serving_policy" in row else {}),
        **keyed(row),
    }


def run_of(row: Row, names: Names) -> ServingRun:
    overrides = overrides_of(row, names)
    has_pools = any(key.startswith("plan.prefill.") for key in overrides)
    if has_pools and (clients := overrides.get("workload.concurrency")) and "requests" in row:
        overrides["workload.requests"] = min(
            row["requests"], max(SIMULATED_REQUESTS, SIMULATED_WAVES * clients)
        )
    scenario = names.scenario(overrides)
    if (workload := workload_of(scenario)).trace:
        raise InputError("A row gives its own lengths and load. To replay workload.trace, use simulate.")
    named = (scenario.serving_policy.draft.model, *(tenant.model for tenant in workload.tenants))
    traffic = traffic_of(scenario, {name: names.model(name) for name in named if name})
    if (planned := fleet_gpus(traffic.services[0])) != row["gpus"] and TENANTS not in row:
        raise InputError(f"gpus={row['gpus']}, but the row's plan keys take {planned}. Use tp and replicas.")
    run = simulate(scenario, traffic)
    if run.unplaced or np.isnan(run.log.finish_s).any():
        longest, limit = (
            (run.requests.input_tokens + run.requests.output_tokens).max(),
            scenario.model.max_context,
        )
        if not run.unplaced and 0 < limit < longest:
            raise InputError(f"A request of {longest:,} tokens is past the {limit:,} of {row['model']}.")
        raise InputError(
            f"{row['model']} and one request's KV cache don't fit on {row['gpus']} x {row['gpu']}."
        )
    return run


def request_weights(row: Row, run: ServingRun, latencies: Latencies) -> Array:
    """How many of the row's requests each simulated one stands for."""
    weights, clients = 1.0 * latencies.judged, workload_of(run.scenario).concurrency
    if clients and (further := row.get("requests", 0) - len(weights)) > 0:
        middle = weights[2 * clients : -clients]
        middle += further / len(middle)
    return weights


def measures(row: Row, run: ServingRun) -> dict[str, float]:
    """Each column of `PREDICTED`. NaN where there is none, as for the TPOT of a prefill pool."""
    statistic = _chosen(row, "latency_statistic", (*STATISTICS, "median"), "mean").replace("median", "p50")
    latencies = Latencies.of(run)
    levels, weights = service_levels(run, latencies)[0], request_weights(row, run, latencies)
    if (further := np.maximum(weights - 1, 0)).any():
        for name in ("ttft", "tpot", "e2e"):
            levels |= spread_ms(name, getattr(latencies, f"{name}_s"), weights)
        lived_s = np.subtract(run.log.finish_s, run.log.arrival_s)
        duration_s = run.duration_s + further @ lived_s / row["concurrency"]
        for name in ("input_tokens", "output_tokens"):
            levels[f"{name}_per_s"] = float(weights @ getattr(run.requests, name) / duration_s)
    return {name: levels[name.replace("_ms", f"_{statistic}_ms")] or nan for name in PREDICTED}


def predictions(row: Row, names: Names) -> Row:
    values = measures(row, run := run_of(row, names))
    found = evidence(run)
    ends = [end for name in MEASURED for end in found.interval(values[name], name) or (nan, nan)]
    predicted = {f"predicted_{name}": values[name] for name in PREDICTED}
    levels = {"evidence": found.level, "ttft_evidence": found.level_of("ttft_ms")}
    return predicted | dict(zip(INTERVAL_COLUMNS, ends, strict=True)) | levels


def predict_serving(rows: pd.DataFrame, names: Names) -> pd.DataFrame:
    built, errors = each_row(rows, lambda row: predictions(row, names))
    columns = (
        {f"predicted_{name}": float for name in PREDICTED}
        | dict.fromkeys(INTERVAL_COLUMNS, float)
        | {"evidence": str, "ttft_evidence": str}
    )
    frame = pd.DataFrame(list(built.values()), list(built), list(columns)).astype(columns)
    return with_errors(frame, rows.index, errors)
