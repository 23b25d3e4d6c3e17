"""Sentences worked out from the study's tables."""

import pandas as pd

from rackcast.pipeline.studies.serving import tables as t
from rackcast.pipeline.workflow.study import Finding, Tables

# A change in SLO attainment or a ratio smaller than this is called no change.
NEGLIGIBLE = 0.02


def _listed(values: "pd.Series[float]", form: str) -> str:
    return ", ".join(
        f"{name} {'none' if pd.isna(value) else format(value, form)}" for name, value in values.items()
    )


def load_findings(tables: Tables) -> list[Finding]:
    loads, found = tables[t.LOADS.name], []
    smallest = loads[loads.gpus == loads.gpus.iloc[-1]]
    load = smallest.load.iloc[(smallest.load - 1).abs().argmin()]
    for hardware, rows in smallest[smallest.load == load].groupby("hardware", sort=False):
        rows = rows.set_index("policy")
        found.append(
            f"On {rows.gpus.iloc[0]} x {hardware} at {rows.rate_per_s.iloc[0]:.1f} requests/s, the share "
            f"that meets both targets is: {_listed(rows.slo_attainment, '.0%')}. "
            f"Joules per output token: {_listed(rows.energy_per_token_j[rows.fits], '.2f')}."
        )
    return [Finding(text, "simulated") for text in found]


def fleet_findings(tables: Tables) -> list[Finding]:
    return [
        Finding(
            f"The fewest {hardware} GPUs that meet every tenant's targets"
            f"{'' if load == 1 else f' at {load:g} times the load'}, by policy: "
            f"{_listed(rows.set_index('policy').gpus, '.0f')}.",
            "simulated",
            headline=load == tables[t.FLEETS.name].load.iloc[0],
        )
        for (hardware, load), rows in tables[t.FLEETS.name].groupby(["hardware", "load"], sort=False)
    ]


def technique_findings(tables: Tables) -> list[Finding]:
    memory, shift = tables[t.MEMORY.name], tables[t.SHIFT.name]
    harmful = memory[["stranded", "unmet"]].min(axis=1).groupby(memory.policy, sort=False).mean()
    after = (
        shift[shift.move.isna() & (shift.time_s > shift.shift_s)].groupby("migration").slo_attainment.mean()
    )
    migrations = shift[shift.migration & shift.move.isin(["promote", "demote", "rehome"])]
    texts = [
        f"GiB stranded while requests wait for memory, on average: {_listed(harmful, '.1f')}.",
        *(
            f"Percentage points of requests on target that each technique adds under {demand} demand: "
            f"{_listed(rows.set_index('technique').gain_points, '+.1f')}."
            for demand, rows in tables[t.SHARES.name].groupby("demand", sort=False)
        ),
        f"After the shift in demand, {after[True]:.0%} of requests meet both targets with {len(migrations)} "
        f"migrations, and {after[False]:.0%} with none.",
    ]
    return [Finding(text, "simulated") for text in texts]


def _loss_summary(cases: pd.DataFrame) -> str:
    lost = cases[cases.gain < 1 - NEGLIGIBLE].sort_values("gain")
    text = f"Offloading loses in {len(lost)} of {len(cases)} cases built to test its limits"
    for worst in lost.head(1).to_dict("records"):
        text += (
            f". The worst is {worst['setting']}: the {t.MEASURES[worst['metric']]} is "
            f"{worst['gain']:.2f} times that with {worst['against']}"
        )
    return f"{text}."


def loss_findings(tables: Tables) -> list[Finding]:
    text = _loss_summary(tables[t.LOSSES.name])
    anchor = tables[t.ANCHOR.name]
    alone, larger = anchor.measured_tokens_per_s.iloc[[0, 2]]
    borrowing = anchor.simulated_tokens_per_s.iloc[1]
    bounded = (
        f"Borrowing takes Llama-3 70B on one H100 to {borrowing:,.0f} tokens/s, which is "
        f"{'' if alone < borrowing < larger else 'not '}between the {alone:,.0f} measured on an H100 and the "
        f"{larger:,.0f} on an H200."
    )
    return [Finding(text, "simulated", headline=True), Finding(bounded, "measured and modelled")]


def security_findings(tables: Tables) -> list[Finding]:
    return [
        Finding(
            f"When {case}, the share of requests that meets both targets is, by security mode: "
            f"{_listed(rows.set_index('security').slo_attainment, '.0%')}.",
            "projected",
        )
        for case, rows in tables[t.SECURED.name].groupby("case", sort=False)
    ]


def trace_findings(tables: Tables) -> list[Finding]:
    texts = []
    for trace, rows in tables[t.TRACES.name].groupby("trace", sort=False):
        first = rows.iloc[0]
        if first.tenants > 1:
            shares = _listed(rows.set_index("policy").slo_attainment, ".0%")
            texts.append(
                f"{trace}, {first.tenants} tenants on {first.gpus} GPUs, meets both targets for: {shares}."
            )
        else:
            texts.append(
                f"{trace} needs {first.gpus} GPU(s)."
                if first.sized
                else f"No fleet meets the targets for {trace}."
            )
    return [Finding(text, "simulated") for text in texts]
