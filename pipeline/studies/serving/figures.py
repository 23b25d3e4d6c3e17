"""The study's figures."""

from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rackcast.pipeline.figures.style import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    GUIDE,
    MEASURED,
    ORANGE,
    PURPLE,
    RED,
    SIMULATED,
    SKY,
    colours,
    panels,
    shared_legend,
)  # fmt: skip
from rackcast.pipeline.names import choice_name
from rackcast.pipeline.studies.serving.tables import MEASURES

POLICIES = {
    "dedicated": BLACK,
    "static": ORANGE,
    "elastic": GREEN,
    "wide_tp": PURPLE,
    "host_offload": RED,
    "peer_offload": BLUE,
}
MEMORY_COLOURS = {
    "weights": GREY,
    "kv": BLUE,
    "fragmented": RED,
    "staging": PURPLE,
    "lent": GREEN,
    "stranded": ORANGE,
    "free": "#E6E6E6",
}
ATTAINMENT = "Requests that meet both targets (%)"
RATE = "Load (requests/s)"


def _colour(policy: object) -> str:
    return POLICIES.get(str(policy), SKY)


def _by_policy(axes: Axes, rows: pd.DataFrame, column: str, scale: float = 1) -> None:
    """Marks shrink from one policy to the next, so that policies with equal results stay visible."""
    for place, (policy, own) in enumerate(rows.groupby("policy", sort=False)):
        style: dict[str, Any] = SIMULATED | {
            "markersize": max(9 - 1.2 * place, 2),
            "markerfacecolor": "none",
            "linewidth": 1.1,
        }
        axes.plot(own.rate_per_s, scale * own[column], color=_colour(policy), label=policy, **style)
    axes.set_xlabel(RATE)


def _grouped_bars(axes: Axes, values: pd.DataFrame, palette: dict[str, str], form: str = "{:.0f}") -> None:
    """A group for each row, and a bar for each column."""
    width = 0.8 / len(values.columns)
    for place, name in enumerate(values.columns):
        positions = np.arange(len(values)) - 0.4 + (place + 0.5) * width
        bars = axes.bar(positions, values[name].fillna(0), width, color=palette.get(name, SKY), label=name)
        axes.bar_label(
            bars, ["none" if pd.isna(value) else form.format(value) for value in values[name]], fontsize=7
        )
    axes.set_xticks(range(len(values)), values.index)
    axes.grid(axis="x", visible=False)


def _pivot(frame: pd.DataFrame, rows: "pd.Series[str]", columns: str, values: str) -> pd.DataFrame:
    table = frame.assign(row=rows).pivot(index="row", columns=columns, values=values)
    return table.reindex(index=rows.unique(), columns=frame[columns].unique()).astype(float)


def draw_latency(frame: pd.DataFrame, figure: Figure) -> None:
    frame = frame[frame.hardware == frame.hardware.iloc[0]]
    grid = iter(panels(figure, 3 * frame.gpus.nunique()))
    for gpus, rows in frame.groupby("gpus", sort=False):
        attainment, first, each = next(grid), next(grid), next(grid)
        _by_policy(attainment, rows, "slo_attainment", 100)
        _by_policy(first, rows, "ttft_p99_ms")
        _by_policy(each, rows, "tpot_p99_ms")
        title = f"{gpus} x {rows.hardware.iloc[0]}"
        attainment.set(title=title, ylabel=ATTAINMENT, ylim=(0, 104))
        first.set(title=title, ylabel="p99 time to first token (ms)", yscale="log")
        each.set(title=title, ylabel="p99 time per output token (ms)", yscale="log")
    shared_legend(figure, 6)


def _by_hardware(frame: pd.DataFrame, figure: Figure, column: str, scale: float, label: str) -> None:
    clusters = list(frame.groupby(["gpus", "hardware"], sort=False))
    clusters.sort(key=lambda cluster: -cluster[1].gpus.iloc[0])
    for axes, ((gpus, hardware), rows) in zip(
        panels(figure, len(clusters), 2, sharey=True), clusters, strict=True
    ):
        _by_policy(axes, rows, column, scale)
        axes.set(title=f"{gpus} x {hardware}", ylabel=label)
    figure.axes[0].set_ylim(bottom=0)
    shared_legend(figure, 6)


def draw_hardware(frame: pd.DataFrame, figure: Figure) -> None:
    _by_hardware(frame, figure, "slo_attainment", 100, ATTAINMENT)


def draw_energy(frame: pd.DataFrame, figure: Figure) -> None:
    _by_hardware(frame[frame.fits], figure, "energy_per_token_j", 1, "GPU energy per output token (J)")


def draw_fleets(frame: pd.DataFrame, figure: Figure) -> None:
    axes = figure.subplots()
    cases = frame.hardware + frame.load.map(", {:g} x the load".format)
    _grouped_bars(axes, _pivot(frame, cases, "policy", "gpus"), POLICIES)
    axes.set_ylabel("GPUs")
    shared_legend(figure, 6)


def draw_memory(frame: pd.DataFrame, figure: Figure) -> None:
    policies = list(frame.groupby("policy", sort=False))
    grid = panels(figure, 2 * len(policies), len(policies), sharey="row")
    for whole, detail, (policy, rows) in zip(grid, grid[len(policies) :], policies, strict=False):
        for axes, parts in ((whole, list(MEMORY_COLOURS)), (detail, list(MEMORY_COLOURS)[1:-1])):
            colors = [MEMORY_COLOURS[part] for part in parts]
            axes.stackplot(rows.time_s, rows[parts].T, labels=parts, colors=colors, linewidth=0)
            axes.set(xlabel="Time (s)", ylabel="Memory, all GPUs (GiB)")
        detail.plot(rows.time_s, rows.unmet, color=BLACK, linewidth=1, label="unmet demand")
        whole.set_title(str(policy))
        detail.set_title("without weights and free memory")
    shared_legend(figure, 8)


def draw_shares(frame: pd.DataFrame, figure: Figure) -> None:
    axes = figure.subplots()
    shares = _pivot(frame, frame.demand + " demand", "technique", "gain_points")
    _grouped_bars(axes, shares, colours(frame.technique), "{:.1f}")
    axes.set_ylabel("Gain in SLO attainment (percentage points)")
    shared_legend(figure)


def draw_shift(frame: pd.DataFrame, figure: Figure) -> None:
    attainment, latency, moves = figure.subplots(3, sharex=True)
    figure.set_figheight(7)
    for migration, rows in frame[frame.move.isna()].groupby("migration"):
        style = {
            "color": BLUE if migration else ORANGE,
            "label": "with migration" if migration else "without",
            **SIMULATED,
        }
        attainment.plot(rows.time_s, 100 * rows.slo_attainment, **style)
        latency.plot(rows.time_s, rows.ttft_p90_ms, **style)
    moved = frame[frame.move.notna() & frame.migration]
    for (kind, rows), marker in zip(moved.groupby("move"), "v^<>DPX", strict=False):
        moves.plot(
            rows.time_s, rows.tenant, marker=marker, linestyle="none", markersize=7, alpha=0.8, label=kind
        )
    for axes in figure.axes:
        axes.axvline(frame.shift_s.iloc[0], label="demand shifts", **GUIDE)
    attainment.set(ylabel="Meet both targets (%)", ylim=(0, 104))
    latency.set(ylabel="p90 TTFT (ms)", yscale="log")
    moves.set(xlabel="Time (s)", title="Moves of weights, with migration")
    moves.margins(y=0.15)
    shared_legend(figure, 5)


def draw_streaming(frame: pd.DataFrame, figure: Figure) -> None:
    axes = figure.subplots()
    for tier, rows in frame.groupby("tier", sort=False):
        axes.plot(100 * rows.streamed_share, rows.tpot_ms, label=f"from the {tier}", **SIMULATED)
    axes.set(xlabel="Layers streamed (%)", ylabel="Time per output token (ms)", yscale="log")
    shared_legend(figure)


def draw_losses(frame: pd.DataFrame, figure: Figure) -> None:
    axes = figure.subplots()
    labels = frame.case + "\n" + frame.metric.map(MEASURES) + ", against " + frame.against
    bars = axes.barh(labels, frame.gain, color=np.where(frame.gain < 1, RED, BLUE))
    axes.bar_label(bars, fmt="{:.2f}", padding=3)
    axes.axvline(1, **GUIDE | {"zorder": 3})
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)
    axes.set_xlabel("Offloading over its baseline (ratio; below 1 it loses)")


def draw_anchor(frame: pd.DataFrame, figure: Figure) -> None:
    axes = figure.subplots()
    axes.bar(
        frame.setup,
        frame.simulated_tokens_per_s,
        0.6,
        color="white",
        edgecolor=BLUE,
        linewidth=1.5,
        label="simulated",
    )
    axes.plot(frame.setup, frame.measured_tokens_per_s, color=BLACK, label="measured", **MEASURED)
    axes.set_ylabel("Output tokens/s")
    shared_legend(figure)


def draw_security(frame: pd.DataFrame, figure: Figure) -> None:
    attainment, latency, rates = figure.subplots(3, sharex=True)
    figure.set_figheight(7.5)
    modes = frame.security.map(lambda mode: fill(choice_name("security", mode), 14)) + "\n" + frame.hardware
    palette = colours(frame.case)
    _grouped_bars(attainment, 100 * _pivot(frame, modes, "case", "slo_attainment"), palette)
    _grouped_bars(latency, _pivot(frame, modes, "case", "ttft_p99_ms") / 1000, palette, "{:.1f}")
    tiers = frame.set_index(modes)[["peer_gb_per_s", "host_gb_per_s"]].groupby(level=0, sort=False).first()
    _grouped_bars(
        rates, tiers.set_axis(["peer path", "host path"], axis=1), {"peer path": SKY, "host path": RED}
    )
    attainment.set_ylabel("Meet both targets (%)")
    latency.set(ylabel="p99 TTFT (s)", yscale="log")
    rates.set_ylabel("Copy rate (GB/s)")
    shared_legend(figure)


def draw_traces(frame: pd.DataFrame, figure: Figure) -> None:
    axes = figure.subplots()
    labels = frame.trace + ": " + frame.policy + " on " + frame.gpus.astype(str) + " GPU(s)"
    bars = axes.barh(labels, 100 * frame.slo_attainment, color=[_colour(policy) for policy in frame.policy])
    axes.bar_label(bars, fmt="{:.1f}", padding=3)
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)
    axes.set(xlabel=ATTAINMENT, xlim=(0, 110))
