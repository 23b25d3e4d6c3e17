"""Figures of what each mode costs. Projections are hatched or dotted."""

from collections.abc import Iterable
from itertools import cycle, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from rackcast.models.units import MIB
from rackcast.pipeline.figures import style
from rackcast.pipeline.figures.charts import (
    GROUP_SPAN,
    draws,
    facets,
    label_rows,
    lines,
    offsets,
    stacked_bars,
)
from rackcast.pipeline.names import in_words
from rackcast.pipeline.studies.confidential import tables as t

MAX_JOBS = 16  # beyond these, the rest are in the figure's table
HATCH = "////"
_MODE_COLOURS = {
    "hopper_ppcie": style.BLUE, "hopper_spt": style.SKY, "blackwell_mpt": style.BLACK,
    "blackwell_spt": style.GREY, "tdisp": style.PURPLE, "link_gcm": style.RED, "co_encryption": style.GREEN,
}  # fmt: skip
_PART_LABELS = ("TP", "CP", "EP", "Pipeline", "DP", "Host and launches", "Other")


def _mode_colours(modes: Iterable[str]) -> dict[str, str]:
    spare = cycle((style.ORANGE, style.YELLOW))
    return {mode: _MODE_COLOURS.get(mode) or next(spare) for mode in dict.fromkeys(modes)}


def _percent(value: float) -> str:
    return f"{value:+,.0f}%" if abs(value) >= 10 else f"{value:+.1f}%"


def _legend(figure: Figure, colours: dict[str, str], columns: int, *marks: Artist) -> None:
    fills = [Patch(color=colour, label=label) for label, colour in colours.items()]
    projection = Patch(facecolor=style.GREY, edgecolor="white", hatch=HATCH, label="projection")
    figure.legend(handles=[*fills, projection, *marks], loc="outside lower center", ncols=columns)


def _hatched(rows: pd.DataFrame) -> dict[str, Any]:
    hatches = [HATCH if evidence == "projected" else "" for evidence in rows.evidence]
    return {"hatch": hatches or None, "edgecolor": "white", "linewidth": 0}


def _model_panels(frame: pd.DataFrame, figure: Figure) -> Iterable[tuple[Axes, pd.DataFrame]]:
    """A panel for each model, and in it a row for each mode and cluster, the shipping modes first."""
    order = {mode: place for place, mode in enumerate(dict.fromkeys([*_MODE_COLOURS, *frame.security]))}
    frame = frame.sort_values("security", key=lambda modes: modes.map(order), kind="stable")
    positions, labels = pd.factorize(frame.security + ", " + frame.cluster)
    for axes, rows in facets(frame.set_axis(positions), figure, "model", 2, sharey=True):
        label_rows(axes, labels)
        yield axes, rows
    figure.set_figheight(1.2 + -(-frame.model.nunique() // 2) * (0.7 + 0.22 * len(labels)))


def _bars_and_marks(
    frame: pd.DataFrame, figure: Figure, bars: str, marks: str, label: str, mark_label: str
) -> None:
    colours = _mode_colours(frame.security)
    for axes, rows in _model_panels(frame, figure):
        fills = [colours[mode] for mode in rows.security]
        axes.barh(rows.index, rows[bars], color=fills, **_hatched(rows))
        axes.plot(rows[marks], rows.index, "D", color=style.BLACK, markerfacecolor="white", label=mark_label)
        axes.set_xscale("symlog", linthresh=1)
        axes.set(xlabel=label, xlim=(min(0, rows[[bars, marks]].min().min()), 2 * max(frame[bars].max(), 1)))
    _legend(figure, {"from measured overheads": style.GREY}, 3, figure.axes[0].lines[0])


@draws(t.END_TO_END, "modelled", "What each mode adds to a training step")
def slowdown(frame: pd.DataFrame, figure: Figure) -> None:
    """Bars keep the plan that is best without security."""
    added = frame.assign(same=100 * (frame.slowdown - 1), best=100 * (frame.replanned_slowdown - 1))
    _bars_and_marks(added, figure, "same", "best", "Added step time (%)", "with the plan searched again")


@draws(t.END_TO_END, "modelled", "What each mode adds to the price of a run")
def dollars(frame: pd.DataFrame, figure: Figure) -> None:
    """For `workload.tokens`, with checkpoints and failures, at the cost of owning the cluster."""
    added = frame.assign(same=frame.added_cost_usd / 1e3, best=frame.replanned_added_cost_usd / 1e3)
    label = "Added cost of the run (thousands of US dollars)"
    _bars_and_marks(added, figure, "same", "best", label, "with the plan searched again")


@draws(t.SIMULATED, "simulated", "The same plans in the event simulator")
def simulated_slowdown(frame: pd.DataFrame, figure: Figure) -> None:
    """Transfers and kernels compete there for cipher engines, SMs and bounce buffers."""
    added = frame.assign(
        simulated=100 * (frame.simulated_slowdown - 1), estimated=100 * (frame.estimated_slowdown - 1)
    )
    _bars_and_marks(added, figure, "simulated", "estimated", "Added step time (%)", "analytical model")


@draws(t.END_TO_END, "modelled", "Where the added time goes")
def breakdown(frame: pd.DataFrame, figure: Figure) -> None:
    """The same plan. Compute that cipher SMs displace counts under the traffic that they seal."""
    colours = dict(zip(_PART_LABELS, (*style.PALETTE[:6], style.GREY), strict=True))
    for axes, rows in _model_panels(frame, figure):
        added = rows[t.ADDED_COLUMNS].clip(lower=0).set_axis(_PART_LABELS, axis=1)
        stacked_bars(axes, 100 * added.div(added.sum(axis=1), axis=0).fillna(0), colours, **_hatched(rows))
        for row, ratio in zip(rows.index, rows.slowdown, strict=True):
            axes.text(102, row, _percent(100 * (ratio - 1)), va="center", fontsize=8)
        axes.set(xlabel="Share of the added time (%)", xlim=(0, 120), xticks=range(0, 101, 25))
    _legend(figure, colours, 8)


@draws(t.COLLECTIVES, "modelled", "Each collective under each mode")
def collectives(frame: pd.DataFrame, figure: Figure) -> None:
    """Against the best plain algorithm, in-switch reduction included. Dotted lines are projections."""
    cells = list(product(frame.collective.unique(), frame.ranks.unique()))
    colours = _mode_colours(frame.security)
    grid = style.panels(figure, len(cells), frame.ranks.nunique(), sharex=True, sharey=True)
    figure.set_figheight(1.4 + 1.8 * frame.collective.nunique())
    for axes, (collective, ranks) in zip(grid, cells, strict=True):
        cell = frame[(frame.collective == collective) & (frame.ranks == ranks)]
        for (mode, hardware), rows in cell.groupby(["security", "hardware"], sort=False):
            line = ":" if rows.evidence.iloc[0] == "projected" else "-"
            label = f"{mode} ({hardware})"
            axes.plot(rows.size_bytes / MIB, rows.slowdown, line, color=colours[str(mode)], label=label)
        axes.set(title=f"{collective}, {ranks} ranks", xscale="log", yscale="log")
        axes.set(xlabel="Size (MiB)", ylabel="Time / plain time")
        axes.label_outer()


@draws(t.REPLAYS, "simulated", "What each mode adds to a recorded job")
def secure_replays(frame: pd.DataFrame, figure: Figure) -> None:
    """The table splits the added time into compute, exposed transfers, waiting and idling."""
    jobs, colours = list(frame.job.unique()[:MAX_JOBS]), _mode_colours(frame.security)
    frame = frame[frame.job.isin(jobs) & frame.slowdown.notna()]
    figure.set_figheight(1.9 + 0.11 * (len(colours) + 1) * len(jobs))
    axes, height = figure.subplots(), GROUP_SPAN / len(colours)
    for (mode, colour), offset in zip(colours.items(), offsets(len(colours)), strict=True):
        rows = frame[frame.security == mode]
        added = 100 * (rows.slowdown - 1)
        bars = axes.barh(rows.job.map(jobs.index) + offset, added, height, color=colour, **_hatched(rows))
        axes.bar_label(bars, list(map(_percent, added)), padding=2, fontsize=6.5)
    axes.set_xscale("symlog", linthresh=1)
    axes.set_xlabel("Added time (%)")
    axes.margins(x=0.1)
    label_rows(axes, jobs)
    _legend(figure, colours, 4)


@draws(t.VALIDATION, "measured and modelled", "Rows left out of the fit", legend_columns=2)
def security_validation(frame: pd.DataFrame, figure: Figure) -> None:
    """Each row's measured baseline plus the modelled added time, against its confidential time."""
    left, right = style.panels(figure, 2)
    copies, colours = frame[frame.workload == "host_copy"], _mode_colours(frame.security)
    for mode, rows in copies.sort_values("size_bytes").groupby("security", sort=False):
        size_mib, colour = rows.size_bytes / MIB, colours[str(mode)]
        left.plot(size_mib, rows.measured, color=colour, label=f"{mode}, measured", **style.MEASURED)
        left.plot(size_mib, rows.predicted, color=colour, label=f"{mode}, modelled", linewidth=1)
    left.set(xlabel="Host copy (MiB)", ylabel="Bandwidth (GB/s)", xscale="log", yscale="log")
    kinds = frame.workload.map(in_words).str.replace("Nvlink", "NVLink")
    right.plot(100 * frame.error, kinds, color=style.BLACK, alpha=0.6, **style.MEASURED)
    right.axvline(0, **style.GUIDE)
    right.set(xlabel="Predicted / measured time - 1 (%)")
    right.invert_yaxis()


@draws(t.REBUILT, "measured and modelled", "Published jobs, rebuilt from their recipes", legend_columns=2)
def rebuilt_jobs(frame: pd.DataFrame, figure: Figure) -> None:
    """No job is fitted. Below the line, the model loses less than the real job."""
    axes, colours = figure.subplots(), style.colours(frame.family)
    figure.set_figheight(5.5)
    ends = np.array([-10, 60])
    band = (ends - t.TARGET_POINTS, ends + t.TARGET_POINTS)
    axes.fill_between(
        ends, *band, color=style.GREY, alpha=0.15, linewidth=0, label=f"within {t.TARGET_POINTS} points"
    )
    axes.plot(ends, ends, **style.GUIDE)
    percents = frame.assign(measured=100 * frame.throughput_lost, modelled=100 * frame.modelled_lost)
    lines(axes, percents, "measured", "modelled", "family", colours, **style.MEASURED)
    axes.set(xlabel="Throughput lost, measured (%)", ylabel="Modelled (%)", xlim=ends, ylim=ends)
