"""Cases built so that offloading should lose, and the one measured anchor that bounds what it can win."""

from statistics import fmean
from typing import Any

import numpy as np

from rackcast.models.serving.engine.replica import STAGING_BUFFERS
from rackcast.models.serving.latency import Latencies
from rackcast.models.serving.run import prepare
from rackcast.models.serving.summary import summarise
from rackcast.models.units import MS
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.prediction.rows import Names, records
from rackcast.pipeline.prediction.serving import overrides_of
from rackcast.pipeline.serving import load_traffic
from rackcast.pipeline.studies.serving.cases import FIXED_USES, Row, fixed_case, run_of
from rackcast.pipeline.studies.serving.tables import ANCHOR, LOSSES, STREAMING
from rackcast.pipeline.workflow.study import Job, step
from rackcast.traces import measured

LLAMA_70B = {"model": "llama3_70b", "workload.precision": "fp8", "workload.kv_dtype": "fp8"}
ANCHOR_RUNS = {
    "trtllm_v020_021": "one H100",
    "trtllm_v020_012": "one H200",
    "trtllm_v020_024": "two H100s, TP 2",
}
ANCHOR_REQUESTS = 1000
QUIET = 0.02  # of its rate, between a tenant's bursts
BURSTY_S = 240
DRAWS = 8  # of bursty traffic: in one draw, a single move can decide the outcome
THROUGHPUT, TPOT, ATTAINMENT = "output_tokens_per_s", "tpot_mean_ms", "slo_attainment"


def _summary(experiment: Experiment, policy: str, settings: Row) -> dict[str, Any]:
    return summarise(run_of(fixed_case(experiment, policy, settings), experiment))


def _lengths(input_tokens: int, output_tokens: int) -> Row:
    return {"workload.input_tokens": input_tokens, "workload.output_tokens": output_tokens}


def _streamed_tpot_ms(experiment: Experiment, policy: str, layers: int) -> float:
    settings = _lengths(128, 256) | {
        "workload.concurrency": 1,
        "workload.requests": 2,
        "serving_policy.migration": False,
    }
    scenario = fixed_case(experiment, policy, settings)
    run = prepare(scenario, load_traffic(scenario)[0])
    if layers:
        run.cluster.context.lending.update_offers()
        run.cluster.pressure.mover.demote(run.cluster.replicas[0], layers, "offload")
    run.cluster.run()
    return float(Latencies.of(run).tpot_s[-1] / MS)


def stream_small_batches(experiment: Experiment) -> list[Row]:
    total = fixed_case(experiment, "dedicated", {}).model.layers
    return [
        {
            "tier": tier,
            "streamed_share": layers / total,
            "tpot_ms": _streamed_tpot_ms(experiment, policy, layers),
        }
        for tier, policy in (("peer", "peer_offload"), ("host", "host_offload"))
        for layers in (0, *range(STAGING_BUFFERS + 1, 9), 12, 16, 24, total - 1)
    ]


def _case(case: str, setting: str, metric: str, against: str, baseline: float, offloading: float) -> Row:
    gain = baseline / offloading if metric == TPOT else offloading / baseline
    described = {"case": case, "setting": setting, "metric": metric, "against": against}
    return described | {"baseline": baseline, "offloading": offloading, "gain": gain}


def _versus(experiment: Experiment, case: str, setting: str, metric: str, settings: Row) -> Row:
    """For the first tenant."""
    values = (
        _summary(experiment, policy, settings)["tenants"][0][metric] for policy in ("elastic", "peer_offload")
    )
    return _case(case, setting, metric, "no offloading", *values)


def _draws(experiment: Experiment, policy: str, settings: Row) -> list[dict[str, Any]]:
    first = fixed_case(experiment, policy, settings).seed
    return [_summary(experiment, policy, settings | {"seed": first + draw}) for draw in range(DRAWS)]


def _bursts(period_s: float, start_s: float) -> list[tuple[float, float]]:
    """From `start_s` on, busy for half of each period. Nearly silent otherwise."""
    times_s = np.arange(start_s, BURSTY_S, period_s / 2)
    steps = [(float(time_s), QUIET if index % 2 else 1.0) for index, time_s in enumerate(times_s)]
    return [(0.0, QUIET), *steps] if start_s else steps


def _bursty_pair(period_s: float, lender_lag_s: float) -> Row:
    """The lender's answers are long and its KV is large, so its bursts take back all that it lent."""
    borrower = {"name": "borrower", "model": "qwen3_32b", "rate_per_s": 3.0}
    lender = {
        "name": "lender",
        "model": "llama2_7b",
        "rate_per_s": 3.0,
        "output_tokens": 1000,
        "output_cv": 0.5,
    }
    steps = _bursts(period_s, 0), _bursts(period_s, lender_lag_s)
    tenants = [tenant | {"rate_steps": own} for tenant, own in zip((borrower, lender), steps, strict=True)]
    return {"workload.tenants": tenants, "workload.duration_s": BURSTY_S}


def _borrower(experiment: Experiment, case: str, setting: str, lender_lag_s: float) -> list[Row]:
    """Layers that the lender evicts stream from the host: that slows decoding, but shortens the queue."""
    settings = _bursty_pair(120, lender_lag_s)
    runs = [_draws(experiment, policy, settings) for policy in ("elastic", "peer_offload")]
    return [
        _case(
            name,
            setting,
            metric,
            "no offloading",
            *(fmean(run["tenants"][0][metric] for run in draws) for draws in runs),
        )
        for name, metric in ((case, TPOT), (f"{case}, on target", ATTAINMENT))
    ]


def correlated_bursts(experiment: Experiment) -> list[Row]:
    """The lender starts late, or it would have lent nothing by the time that it needs its memory."""
    setting = "A Qwen3 32B borrower's lender bursts too, starting 15 s later"
    control = "The same borrower, with no bursts at the lender"
    return [
        *_borrower(experiment, "Correlated bursts", setting, 15),
        *_borrower(experiment, "Quiet lender (control)", control, BURSTY_S),
    ]


def _live_kv(experiment: Experiment) -> Row:
    settings = {
        "model": "qwen3_32b",
        "workload.concurrency": 8,
        "workload.requests": 16,
        **_lengths(16_000, 1000),
    }
    values = (
        _summary(
            experiment,
            "peer_offload",
            settings | {"serving_policy.stream_kv_gib": limit_gib, "serving_policy.migration": False},
        )[TPOT]
        for limit_gib in (0, 24)
    )
    return _case(
        "Live remote KV", "Qwen3 32B, 16,000-token prompts, 24 GiB streamed", TPOT, "weights only", *values
    )


def _busy_lender(experiment: Experiment) -> Row:
    lender = {"name": "lender", "model": "llama3_8b", "rate_per_s": 2.0}
    borrowers = [{"name": f"borrower {n}", "model": "qwen3_32b", "rate_per_s": 4.0} for n in range(3)]
    settings = {"workload.tenants": [lender, *borrowers], "topology.gpus": 4, "workload.duration_s": 60}
    return _versus(
        experiment, "Busy lender", "The lender's own requests, with three borrowers", TPOT, settings
    )


def _fast_changes(experiment: Experiment) -> Row:
    settings = (_bursty_pair(60, 30) | {"serving_policy.migration": migration} for migration in (False, True))
    values = (fmean(run[ATTAINMENT] for run in _draws(experiment, "peer_offload", one)) for one in settings)
    return _case("Fast-changing demand", "They trade bursts every 30 s", ATTAINMENT, "no migration", *values)


def anchor(experiment: Experiment) -> list[Row]:
    """The measured rows keep their own engine settings; the borrower gets an idle H100 beside it."""
    table, names = measured.load("serving_runs").set_index("run_id"), Names(experiment.catalogue)
    listed = records(table.loc[list(ANCHOR_RUNS)].assign(requests=ANCHOR_REQUESTS))
    setups = {
        ANCHOR_RUNS[str(run_id)]: (names.scenario(overrides_of(row, names)), row[THROUGHPUT])
        for run_id, row in listed.items()
    }
    alone = setups["one H100"][0]
    policy = alone.serving_policy.changed(offload="peer", migration=True, reserves_output=False)
    borrower = alone.changed(serving_policy=policy, topology=alone.topology.changed(gpus=2))
    first, *others = setups.items()
    return [
        {
            "setup": setup,
            "simulated_tokens_per_s": summarise(run_of(scenario, experiment))[THROUGHPUT],
            "measured_tokens_per_s": value,
        }
        for setup, (scenario, value) in (first, ("one H100, borrowing", (borrower, None)), *others)
    ]


@step("simulated_runs", STREAMING, LOSSES, ANCHOR, uses=FIXED_USES)
def find_losses(job: Job) -> dict[str, list[Row]]:
    experiment = job.experiment
    streaming, anchored = stream_small_batches(experiment), anchor(experiment)
    peer_ms = [row["tpot_ms"] for row in streaming if row["tier"] == "peer"]
    _, borrowing, _, two_gpus = (row["simulated_tokens_per_s"] for row in anchored)
    prefill = LLAMA_70B | _lengths(4000, 4) | {"workload.offline": True, "workload.requests": 200}
    losses = [
        _case(
            "Small batch",
            "Llama-3 8B, one request, all but one layer streamed",
            TPOT,
            "no offloading",
            peer_ms[0],
            peer_ms[-1],
        ),
        _live_kv(experiment),
        _versus(
            experiment, "Compute-bound prefill", "Llama-3 70B, 4,000 tokens in and 4 out", THROUGHPUT, prefill
        ),
        *correlated_bursts(experiment),
        _busy_lender(experiment),
        _fast_changes(experiment),
        _case(
            "Idle neighbour",
            "Llama-3 70B borrows an idle GPU's memory",
            THROUGHPUT,
            "TP 2 on both",
            two_gpus,
            borrowing,
        ),
    ]
    return {STREAMING.name: streaming, LOSSES.name: losses, ANCHOR.name: anchored}
