"""What the confidential study's tables say, in sentences."""

import pandas as pd

from rackcast.pipeline.studies.confidential import tables as t
from rackcast.pipeline.workflow.study import Basis, Finding, Tables

WORTH_REPLANNING = 0.01


def percent_span(values: "pd.Series[float]") -> str:
    low, high = (
        f"{value:,.0%}" if abs(value) >= 0.0995 else f"{value:.1%}" for value in (values.min(), values.max())
    )
    return low if low == high else f"{low} to {high}"


def dollar_span(values: "pd.Series[float]") -> str:
    return " to ".join(
        dict.fromkeys(f"${float(f'{value:.2g}'):,.0f}" for value in (values.min(), values.max()))
    )


def _basis(evidence: object) -> Basis:
    return "projected" if evidence == "projected" else "modelled"


def training_findings(tables: Tables) -> list[Finding]:
    baselines, frame = tables[t.BASELINES.name], tables[t.END_TO_END.name]
    order = {mode: place for place, mode in enumerate(frame.security.unique())}
    frame = frame.sort_values("security", key=lambda modes: modes.map(order), kind="stable")
    found, led = [], set()
    for (mode, evidence), rows in frame.groupby(["security", "evidence"], sort=False):
        text = (
            f"{mode} on {', '.join(rows.cluster.unique())} adds {percent_span(rows.slowdown - 1)} to a step"
        )
        if rows.replanned_slowdown.notna().any():
            text += (
                f". With the plan searched again it adds {percent_span(rows.replanned_slowdown - 1)}, "
                f"or {dollar_span(rows.replanned_added_cost_usd)} to a run"
            )
        is_headline = bool(rows.ships.iloc[0]) and evidence not in led
        led |= {evidence} if is_headline else set()
        found.append(Finding(f"{text}.", _basis(evidence), is_headline))
    published = tables[t.PUBLISHED_TRAINING.name]
    measured, modelled = (percent_span(published[column]) for column in ("throughput_lost", "modelled_lost"))
    caveat = (
        f"Published eight-GPU training runs lose {measured} of their throughput. With small microbatches or "
        "wide tensor parallelism, launches and collectives fill a step: the nearest jobs that the model can "
        f"describe lose {modelled}. That is no validation, so expect a real job on one server to lose more "
        "than its estimate."
    )
    found.append(Finding(caveat, "measured and modelled", headline=True))
    unfit = baselines[baselines.step_time_s.isna()]
    pairs = zip(unfit.model, unfit.cluster, strict=True)
    return found + [
        Finding(f"No plan fits {model} on {cluster}, so it is left out.", "modelled")
        for model, cluster in pairs
    ]


def plan_findings(tables: Tables) -> list[Finding]:
    plans = tables[t.PLANS.name]
    plans = plans[plans.security != "none"]
    if plans.empty:
        return []
    most = plans.sort_values("gain").iloc[-1]
    text = (
        f"Searching again shortens the step by more than {WORTH_REPLANNING:.0%} in "
        f"{(plans.gain > WORTH_REPLANNING).sum()} of {len(plans)} cases. It gains most, {most.gain:.0%}, for "
        f"{most.model} on {most.cluster} under {most.security}: {most.plan}."
    )
    return [Finding(text, "projected")]


def saving_findings(tables: Tables) -> list[Finding]:
    switches, savings = tables[t.SWITCHES.name], tables[t.SAVINGS.name].dropna()
    cuts = switches.dropna(subset="exposed_reduction").groupby(["assumptions", "switches"]).exposed_reduction
    if (t.AS_CONFIGURED, t.ALL_THREE) not in cuts.groups or savings.empty:
        return []

    def cut(switch: str, assumptions: str = t.AS_CONFIGURED) -> str:
        return percent_span(cuts.get_group((assumptions, switch)))

    within = savings.exposed_reduction.between(*t.PAPER_RANGE).mean()
    together = (
        f"Co-encryption removes {cut(t.ALL_THREE)} of the step time that per-hop encryption adds; with "
        f"{t.PUBLISHED}, {cut(t.ALL_THREE, t.PUBLISHED)}. Over all assumed engine rates and "
        f"SM shares it removes {percent_span(savings.exposed_reduction)}, so agreement with the paper's "
        f"{percent_span(pd.Series(t.PAPER_RANGE))} ({within:.0%} of the cells) validates nothing."
    )
    alone = (
        f"Alone, idle SMs remove {cut('idle_sms')} ({cut('idle_sms', t.NO_SERIAL_GHASH)} with "
        f"{t.NO_SERIAL_GHASH}), pipelining {cut('pipelined')} and confidential-aware collectives "
        f"{cut('secure_collectives')}."
    )
    return [Finding(together, "projected", headline=True), Finding(alone, "projected")]


def replay_findings(tables: Tables) -> list[Finding]:
    frame = tables[t.REPLAYS.name].dropna(subset="slowdown")
    return [
        Finding(
            f"By replay, {mode} adds {percent_span(rows.slowdown - 1)} "
            f"({len(rows)} of {frame.job.nunique()} jobs).",
            "projected" if evidence == "projected" else "simulated",
        )
        for (mode, evidence), rows in frame.groupby(["security", "evidence"], sort=False)
    ]


def validation_findings(tables: Tables) -> list[Finding]:
    frame = tables[t.VALIDATION.name]
    copies, worst = frame.error[frame.workload == "host_copy"], frame.sort_values("error", key=abs).iloc[-1]
    text = (
        f"The {len(copies)} host copies outside the fit are predicted within {copies.abs().mean():.1%} on "
        f"average ({percent_span(copies)}). Of all {len(frame)} rows compared, the worst is "
        f"{worst['workload']}, at {worst['error']:+.0%}; {len(tables[t.NOT_COMPARED.name])} rows are in the "
        "serving study."
    )
    return [Finding(text, "measured and modelled")]
