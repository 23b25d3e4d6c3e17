"""The engine beside measurements: serving power, and confidential inference."""

from typing import Any

import numpy as np

from rackcast.models.serving.energy import working_power_w
from rackcast.models.serving.latency import Latencies
from rackcast.models.serving.run import ServingRun, simulate, traffic_of
from rackcast.models.specs.security import Security
from rackcast.pipeline.calibration.security import setting
from rackcast.pipeline.config.overrides import parse_overrides
from rackcast.pipeline.config.scenarios import load_scenario
from rackcast.pipeline.studies.confidential.recipes import recipe_of
from rackcast.pipeline.studies.serving.cases import Row
from rackcast.pipeline.studies.serving.tables import OVERHEADS, POWER
from rackcast.pipeline.workflow.study import Job
from rackcast.traces import measured

# Assumed, where a source gives no lengths.
ARENA_INPUT_TOKENS = 500
CHAT_CV = 0.8

_POWER_MODELS = {
    "Qwen3-30B-A3B": "qwen3_30b_a3b",
    "Qwen3-32B": "qwen3_32b",
    "Llama-3.1-405B": "llama3_405b",
    "Llama-3.1-70B": "llama3_70b",
    "Llama-3.1-8B": "llama3_8b",
}


def _simulate(job: Job, settings: Row, secure: bool = True) -> ServingRun:
    scenario = load_scenario({"workload": "serving"} | settings)
    scenario = scenario.changed(calibration=job.experiment.calibration)
    if not secure:
        scenario = scenario.changed(security=Security())
    return simulate(scenario, traffic_of(scenario, {}))


def _number(config: str, *keys: str, default: float = 0) -> float:
    found = (value for key in keys if (value := setting(config, key)) and value[0].isdigit())
    return float(next(found, str(default)).partition("/")[0].split()[0])


def _steady_power(job: Job, row: Any) -> Row:
    """A closed loop at the row's mean batch, read between its warm-up and its last arrival."""
    model = next(choice for name, choice in _POWER_MODELS.items() if name in row.workload)
    batch = round(_number(row.config, "mean_batch"))
    run = _simulate(job, {
        "model": model,
        "plan.tp": row.gpus,
        "plan.ep": int(_number(row.config, "ep")),
        "serving_policy.max_sequences": batch,
        "workload.precision": "fp8" if setting(row.config, "dtype") == "fp8" else "bf16",
        "workload.concurrency": batch,
        "workload.requests": max(3 * batch, 200),
        "workload.input_tokens": ARENA_INPUT_TOKENS,
        "workload.output_tokens": int(_number(row.config, "mean_output")),
        "workload.output_cv": CHAT_CV,
    })  # fmt: skip
    stretches, last_s = run.stretches, max(run.log.arrival_s)
    steady = (stretches.end_s > last_s / 3) & (stretches.end_s <= last_s)
    busy_s, (deployment,) = stretches.busy_s * steady, run.deployments
    power_w = working_power_w(run, deployment, stretches, deployment.costs.work_in(stretches))
    return {
        "model": model,
        "gpus": row.gpus,
        "batch": batch,
        "measured_w": row.mean_power_w,
        "predicted_w": np.average(power_w, weights=busy_s),
        "measured_tokens_per_s": row.throughput,
        "predicted_tokens_per_s": (stretches.emitted * stretches.iterations) @ steady / busy_s.sum(),
    }


def _row_time_s(run: ServingRun, row: Any) -> float:
    """What the row measures, as a time: a batch, a token of one request, a request or a token of any."""
    if row.metric == "decode_rate_per_request":
        return float(np.nanmean(Latencies.of(run).tpot_s))
    count = {"s": 1, "req/s": len(run.requests), "tok/s": int(run.requests.output_tokens.sum())}[row.unit]
    return float(run.duration_s / count)


def _overhead(job: Job, row: Any) -> Row:
    """The measured plain time, plus the time that the engine adds under the mode."""
    plain_s, secure_s = (
        value if row.unit == "s" else 1 / value for value in (row.baseline_value, row.confidential_value)
    )
    settings = parse_overrides(recipe_of(row).overrides.split())
    without_s, with_s = (_row_time_s(_simulate(job, settings, secure), row) for secure in (False, True))
    described = {key: getattr(row, key) for key in ("source_id", "mode", "config", "metric")}
    return described | {
        "measured_slowdown": secure_s / plain_s,
        "predicted_slowdown": 1 + (with_s - without_s) / plain_s,
    }


def compare_power_and_overheads(job: Job) -> dict[str, list[Row]]:
    served = measured.load("power").query("phase == 'serve'")
    secured = measured.load("confidential").query(
        "role == 'validation' and workload in ('inference', 'serving')"
    )
    return {
        POWER.name: [_steady_power(job, row) for row in served.itertuples()],
        OVERHEADS.name: [_overhead(job, row) for row in secured.itertuples()],
    }
