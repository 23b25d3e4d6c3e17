"""Static against elastic sharing, beside kvcached's measurement. No fit sees these rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rackcast.models.serving.latency import service_levels
from rackcast.models.serving.run import simulate
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.figures.charts import draws
from rackcast.pipeline.figures.style import GUIDE, MEASURED, SIMULATED
from rackcast.pipeline.serving import load_traffic
from rackcast.pipeline.studies.serving.cases import Row, fixed_case
from rackcast.pipeline.studies.serving.figures import POLICIES
from rackcast.pipeline.workflow.study import Finding, Job, Section, Table, Tables, step
from rackcast.traces import measured

COLOCATION = Table(
    "serving_colocation",
    "Mean time to first token of three models on one GPU, as kvcached measured it and as simulated.",
    "policy:str peak_rate_per_s:int measured_ttft_ms simulated_ttft_ms",
)
SIDES = ("measured", "simulated")
TENANTS = 3
FURTHER_PEAKS_PER_S = (22, 24)  # only simulated, so that a late knee is found too
START_GAP_S = 2.25  # for each request/s of the peak
KNEE_FACTOR = 2  # over the measured TTFT at the lightest load
TIE_RATIO = 1.1  # the measurements were read from a chart
RECIPE = {
    "model": "llama3_8b",
    "hardware": "a100_sxm_80",
    "topology.gpus": 1,
    "workload.input_tokens": 256,
    "workload.output_tokens": 256,
    "workload.arrival_cv": 0,
    "serving_policy.prefix_cache": False,
    "serving_policy.time_sliced": True,  # each model has its own server
    # The defaults of vLLM 0.9.2 on an A100.
    "software.async_scheduling": False,
    "serving_policy.token_budget": 2048,
    "serving_policy.max_sequences": 256,
    "serving_policy.block_tokens": 16,
}


def ramps(peak_per_s: int) -> Row:
    """In turn, each tenant rises to the peak and falls to 1 request/s. It stays there until all have."""
    rates = [*range(1, peak_per_s + 1), *range(peak_per_s - 1, 0, -1)]
    starts_s = [int(START_GAP_S * peak_per_s) * turn for turn in range(TENANTS)]
    tenants = [
        {"name": f"model {turn}", "rate_steps": [(0, 0)] * (start_s > 0) + list(enumerate(rates, start_s))}
        for turn, start_s in enumerate(starts_s, 1)
    ]
    return {"workload.tenants": tenants, "workload.duration_s": starts_s[-1] + len(rates)}


def _ttft_ms(experiment: Experiment, policy: str, memory_share: float, peak_per_s: int) -> float:
    settings = RECIPE | ramps(peak_per_s) | {"serving_policy.memory_share": memory_share}
    scenario = fixed_case(experiment, policy, settings)
    traffic, _ = load_traffic(scenario, experiment.catalogue)
    # Static shares follow the forecast, and the measured ones were equal.
    even = replace(traffic.requests, tenant=np.arange(len(traffic.requests)) % TENANTS)
    return float(service_levels(simulate(scenario, replace(traffic, forecast=even)))[0]["ttft_mean_ms"])


@step("validate", COLOCATION, uses=("calibration",))
def check_colocation(job: Job) -> dict[str, list[Row]]:
    rows = []
    for policy, own in measured.load("colocation").groupby("policy", sort=False):
        known_ms = dict(zip(own["peak_rate_per_s"], own["ttft_mean_ms"], strict=True))
        setup = job.experiment, str(policy), float(own["memory_share"].iloc[0])
        rows += [
            {
                "policy": policy,
                "peak_rate_per_s": peak,
                "measured_ttft_ms": known_ms.get(peak),
                "simulated_ttft_ms": _ttft_ms(*setup, peak),
            }
            for peak in (*known_ms, *FURTHER_PEAKS_PER_S)
        ]
    return {COLOCATION.name: rows}


def _knee_ms(frame: pd.DataFrame) -> float:
    lightest = frame[frame["peak_rate_per_s"] == frame["peak_rate_per_s"].min()]
    return KNEE_FACTOR * float(lightest["measured_ttft_ms"].mean())


def knees_per_s(frame: pd.DataFrame, side: str) -> dict[str, float]:
    """By policy, the peak rate at which TTFT first passes the knee's. NaN if that is outside the rates."""
    found, limit = {}, np.log(_knee_ms(frame))
    rows = frame.dropna(subset=f"{side}_ttft_ms").sort_values("peak_rate_per_s")
    for policy, own in rows.groupby("policy", sort=False):
        rates, logs = own["peak_rate_per_s"].to_numpy(float), np.log(own[f"{side}_ttft_ms"].to_numpy(float))
        past = int(np.argmax(logs > limit))
        around = slice(past - 1, past + 1)
        found[str(policy)] = float(np.interp(limit, logs[around], rates[around])) if past else np.nan
    return found


def quicker(frame: pd.DataFrame, side: str) -> "pd.Series[str]":
    """By measured peak rate: static, elastic or tie."""
    ttft_ms = frame.dropna().pivot_table(f"{side}_ttft_ms", "peak_rate_per_s", "policy").astype(float)
    ratio = ttft_ms["static"] / ttft_ms["elastic"]
    names = np.select([ratio > TIE_RATIO, ratio < 1 / TIE_RATIO], ["elastic", "static"], "tie")
    return pd.Series(names, ratio.index)


def statements(frame: pd.DataFrame) -> list[str]:
    agrees = quicker(frame, "measured") == quicker(frame, "simulated")
    wrong = "" if agrees.all() else f" It differs at {', '.join(map(str, agrees.index[~agrees]))} requests/s."
    theirs, ours = (knees_per_s(frame, side) for side in SIDES)
    knees = "; ".join(
        f"{policy}, {theirs[policy]:.1f} measured and "
        + ("none simulated" if np.isnan(ours[policy]) else f"{ours[policy]:.1f} simulated")
        for policy in ("static", "elastic")
    )
    ratios = frame["simulated_ttft_ms"] / frame["measured_ttft_ms"]
    return [
        f"The simulated order of static and elastic sharing is the measured one at {agrees.sum()} of "
        f"{len(agrees)} loads, where times within {TIE_RATIO - 1:.0%} tie.{wrong}",
        f"The knee, where mean time to first token passes {_knee_ms(frame):.0f} ms, is at these "
        f"requests/s: {knees}.",
        f"Simulated times to first token are {ratios.min():.2f} to {ratios.max():.2f} times those measured.",
    ]


def findings(tables: Tables) -> list[Finding]:
    return [Finding(text, "measured and modelled") for text in statements(tables[COLOCATION.name])]


@draws(COLOCATION, "measured and modelled", "Static against elastic sharing")
def colocation(frame: pd.DataFrame, figure: Figure) -> None:
    """Three Llama-3.1 8B on one A100, each with a burst in turn. A knee is where a curve meets the line."""
    axes = figure.subplots()
    for policy, own in frame.groupby("policy", sort=False):
        for side, look in zip(SIDES, (MEASURED, SIMULATED), strict=True):
            columns = "peak_rate_per_s", f"{side}_ttft_ms"
            points = (own[column].to_numpy(float, na_value=np.nan) for column in columns)
            axes.plot(*points, color=POLICIES[str(policy)], label=f"{policy}, {side}", **look)
    axes.axhline(_knee_ms(frame), **GUIDE)
    axes.set(xlabel="Peak of each burst (requests/s)", ylabel="Mean time to first token (ms)", yscale="log")


SECTION = Section(
    "Sharing beside a measurement",
    "kvcached measured fixed shares of one GPU's memory against one pool. Nothing is fitted to these runs.",
    steps=(check_colocation,),
    figures=(colocation,),
    shows=(COLOCATION,),
    findings=findings,
)
