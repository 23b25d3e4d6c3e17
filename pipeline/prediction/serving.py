"""Predicts rows like those of serving_runs.csv, by simulating each benchmark."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rackcast.models.errors import InputError, suggest
from rackcast.models.serving.latency import Latencies
from rackcast.models.serving.run import Run, simulate, traffic_of
from rackcast.models.serving.tenants import services_of
from rackcast.models.specs.scenario import Scenario
from rackcast.models.units import GIB, MS
from rackcast.pipeline.config.validation import validated
from rackcast.pipeline.prediction.rows import Names, Row, each_row, given, with_errors

MEASURED = ("output_tokens_per_s", "ttft_ms", "tpot_ms")
LOADS = ("closed", "offline", "open")
PERCENTILES = {"mean": None, "median": 50, "p50": 50, "p90": 90, "p95": 95, "p99": 99}
# Rows give mean lengths only. A round one is taken as fixed, which keeps a closed loop's requests in waves;
# any other is the mean of lengths that vary, which staggers them.
ROUND_LENGTHS = (50, 64)
LENGTH_CV = 0.065  # that of a uniform draw from 80-100% of a nominal length
OFFLINE_REQUESTS = 3000  # assumed, where a row doesn't say
OPEN_REQUESTS = 1000


class Defaults(NamedTuple):
    """An engine's own settings on a Hopper GPU, which benchmarks seldom change."""

    max_sequences: int
    reserves_output: bool = False
    kv_share_of_free: float | None = None  # else it takes 90% of HBM in all


DEFAULTS = {"trtllm": Defaults(2048, reserves_output=True, kv_share_of_free=0.9), "sglang": Defaults(2048)}
OTHER_ENGINES = Defaults(1024)


def scenario_of(row: Row, names: Names) -> Scenario:
    software = names.software(row.get("engine", ""), kind="serving")
    defaults = DEFAULTS.get(software.family, OTHER_ENGINES)
    tp = row["tp" if "tp" in row else "gpus"]
    if tp < 1 or row["gpus"] % tp:
        raise InputError(f"gpus={row['gpus']} must be a multiple of tp={tp}.")
    policy = given(row, "token_budget") | {
        "max_sequences": max(defaults.max_sequences, row.get("concurrency", 0)),
        "reserves_output": defaults.reserves_output,
    }
    tree = {
        "hardware": names.gpu(row["gpu"]),
        "model": names.model(row["model"]),
        "topology": given(row, "gpus"),
        "workload": _workload(row),
        "plan": given(row, "pp", "ep") | {"tp": tp, "replicas": row["gpus"] // tp},
        "software": software,
        "serving_policy": policy,
        "calibration": names.calibration,
    }
    scenario = validated(Scenario, tree)
    return _with_kv_share(scenario, defaults.kv_share_of_free) if defaults.kv_share_of_free else scenario


def _workload(row: Row) -> dict[str, Any]:
    load = row.get(
        "load", "open" if "request_rate" in row else "closed" if "concurrency" in row else "offline"
    )
    if load not in LOADS:
        raise InputError(f"Unknown load {load!r}. {suggest(load, LOADS)}")
    if (needed := {"closed": "concurrency", "open": "request_rate"}.get(load)) and needed not in row:
        raise InputError(f"load={load} needs a {needed}.")
    precision = row.get("weight_dtype", "bf16")
    is_fixed = any(row["output_tokens"] % unit == 0 for unit in ROUND_LENGTHS)
    cv = 0.0 if is_fixed or load == "offline" or row.get("concurrency") == 1 else LENGTH_CV
    arrivals = {
        "closed": {"concurrency": row.get("concurrency"), "requests": row.get("requests")},
        "offline": {
            "offline": True,
            "requests": row.get("requests", row.get("concurrency", OFFLINE_REQUESTS)),
        },
        "open": {
            "rate_per_s": row.get("request_rate"),
            "arrival_cv": 1,
            "requests": row.get("requests", OPEN_REQUESTS),
        },
    }
    if load == "offline" and row.get("concurrency", np.inf) < arrivals[load]["requests"]:
        load = "closed"
    return {
        "kind": "serving",
        "precision": precision,
        "kv_dtype": row.get("kv_dtype", "bf16"),
        **{key: round(row[key]) for key in ("input_tokens", "output_tokens")},
        "input_cv": cv,
        "output_cv": cv,
        **arrivals[load],
    }


def _with_kv_share(scenario: Scenario, kv_share_of_free: float) -> Scenario:
    policy, (service,) = scenario.serving_policy, services_of(scenario, {})
    taken_bytes = service.shard.weight_bytes + service.shard.reserve_bytes(
        policy.token_budget, policy.max_sequences
    )
    free_share = max(1 - taken_bytes / (scenario.hardware.hbm_gib * GIB), 0.0)
    return scenario.changed(
        serving_policy=policy.changed(memory_share=1 - (1 - kv_share_of_free) * free_share)
    )


def run_of(row: Row, names: Names) -> Run:
    scenario = scenario_of(row, names)
    run = simulate(scenario, traffic_of(scenario, {}))
    if run.unplaced or not Latencies.of(run).finished.all():
        raise InputError(
            f"{row['model']} and one request's KV cache don't fit on {row['gpus']} x {row['gpu']}."
        )
    return run


def predictions(row: Row, names: Names) -> dict[str, float]:
    statistic = row.get("latency_statistic", "mean")
    if statistic not in PERCENTILES:
        raise InputError(f"Unknown latency_statistic {statistic!r}. {suggest(statistic, PERCENTILES)}")
    run, percentile = run_of(row, names), PERCENTILES[statistic]
    latencies = Latencies.of(run)

    def in_ms(values_s: np.ndarray) -> float:
        known_s = values_s[~np.isnan(values_s)]
        if not len(known_s):
            return np.nan
        return float(np.mean(known_s) if percentile is None else np.percentile(known_s, percentile)) / MS

    values = (
        run.requests.output_tokens.sum() / run.duration_s,
        in_ms(latencies.ttft_s),
        in_ms(latencies.tpot_s),
    )
    return {f"predicted_{name}": value for name, value in zip(MEASURED, values, strict=True)}


def predict_serving(rows: pd.DataFrame, names: Names) -> pd.DataFrame:
    built, errors = each_row(rows, lambda row: predictions(row, names))
    columns = [f"predicted_{name}" for name in MEASURED]
    return with_errors(pd.DataFrame(list(built.values()), list(built), columns, float), rows.index, errors)
