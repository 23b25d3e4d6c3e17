"""The figures of the trace studies."""

from pathlib import PurePosixPath

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rackcast.models.units import MIB, MS
from rackcast.pipeline.figures import style

# Beyond these, the rest are in the figure's table.
MAX_PANELS = 12
MAX_ROWS = 24
_PARTS = {
    "compute_s": ("Compute and copies", style.BLUE),
    "exposed_transfer_s": ("Exposed transfer", style.ORANGE),
    "waiting_for_peers_s": ("Waiting for peers", style.RED),
    "idle_s": ("Idle", "#CFCFCF"),
}
_CLASSES = {
    "gemm": style.BLUE,
    "attention": style.SKY,
    "elementwise": style.GREEN,
    "copies": style.PURPLE,
    "communication": style.ORANGE,
}
_COLOUR_RANGE = 2  # times as slow or as fast


def _sources(traces: "pd.Series[str]") -> "pd.Series[str]":
    """A file's folder, so that the ranks of a job are drawn as one."""
    return traces.map(lambda name: str(PurePosixPath(name).parent) if "/" in name else name)


def _rows_high(figure: Figure, rows: int, margin_in: float) -> None:
    figure.set_size_inches(style.WIDTH_IN, margin_in + 0.36 * rows)


def draw_classes(frame: pd.DataFrame, figure: Figure) -> None:
    classes = frame["class"].where(frame["class"].isin(list(_CLASSES)), "copies")
    times = (
        frame.groupby([_sources(frame["trace"]), classes], sort=False)["time_us"].sum().unstack(fill_value=0)
    )
    shares = (100 * times.div(times.sum(axis=1), axis=0)).head(MAX_ROWS)
    _rows_high(figure, len(shares), 1.8)
    axes, left = figure.subplots(), np.zeros(len(shares))
    for name, colour in _CLASSES.items():
        if name in shares:
            axes.barh(shares.index, shares[name], left=left, color=colour, label=name)
            left += shares[name].to_numpy()
    axes.set(xlabel="Share of the recorded operations' time (%)", xlim=(0, 100))
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    style.shared_legend(figure, len(_CLASSES))


def draw_bandwidth(frame: pd.DataFrame, figure: Figure) -> None:
    sized = frame[frame["bus_gb_per_s"] > 0]
    axes = figure.subplots()
    axes.set(xlabel="Size (MiB)", ylabel="Bus bandwidth (GB/s)")
    if sized.empty:
        axes.text(0.5, 0.5, "These traces record no message sizes.", ha="center", transform=axes.transAxes)
        return
    best = sized.groupby([_sources(sized["trace"]), "collective", "size_bytes"], sort=False)[
        "bus_gb_per_s"
    ].max()
    for source, colour in list(style.colours(best.index.get_level_values(0)).items())[: len(style.PALETTE)]:
        own = best.loc[source]
        axes.plot(
            own.index.get_level_values("size_bytes") / MIB, own, color=colour, label=source, **style.MEASURED
        )
    axes.set(xscale="log", yscale="log")
    style.shared_legend(figure, 3)


def draw_ranks(frame: pd.DataFrame, figure: Figure) -> None:
    jobs = list(frame.groupby("job", sort=False))[:MAX_PANELS]
    for axes, (job, rows) in zip(style.panels(figure, len(jobs)), jobs, strict=True):
        places, bottom = np.arange(len(rows)), np.zeros(len(rows))
        for column, (label, colour) in _PARTS.items():
            axes.bar(places, rows[column] / MS, bottom=bottom, color=colour, label=label)
            bottom += rows[column].to_numpy() / MS
        ticks = [
            int(at) for at in MaxNLocator(8, integer=True).tick_values(0, len(rows)) if 0 <= at < len(rows)
        ]
        axes.set_xticks(ticks, [str(rank) for rank in rows["rank"].iloc[ticks]])
        axes.set(title=str(job), xlabel="Rank", ylabel="Time (ms)")
        axes.set_xlim(min(-0.6, len(rows) / 2 - 2.5), max(len(rows) - 0.4, len(rows) / 2 + 1.5))
        axes.grid(False, axis="x")
    style.shared_legend(figure)


def draw_what_ifs(frame: pd.DataFrame, figure: Figure) -> None:
    grid = frame.pivot(index="what_if", columns="job", values="relative_time")
    grid = grid.loc[frame["what_if"].unique()[:MAX_ROWS], frame["job"].unique()[:MAX_PANELS]].astype(float)
    _rows_high(figure, len(grid), 2.6)
    axes = figure.subplots()
    shown = axes.imshow(
        grid, cmap="RdBu_r", norm=LogNorm(1 / _COLOUR_RANGE, _COLOUR_RANGE, clip=True), aspect="auto"
    )
    for (row, column), value in np.ndenumerate(grid.to_numpy()):
        is_dark = abs(np.log(value or np.nan)) > 0.6 * np.log(_COLOUR_RANGE)
        text = "n/a" if np.isnan(value) else f"{value:.2f}"
        axes.text(column, row, text, ha="center", va="center", color="white" if is_dark else style.BLACK)
    axes.set_xticks(range(grid.shape[1]), grid.columns, rotation=30, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(grid)), grid.index)
    axes.grid(False)
    bar = figure.colorbar(shown, label="Time over unchanged replay (ratio)")
    bar.set_ticks(
        [1 / _COLOUR_RANGE, 1, _COLOUR_RANGE], labels=[f"{1 / _COLOUR_RANGE:g}", "1", f"{_COLOUR_RANGE}"]
    )
    bar.minorticks_off()
