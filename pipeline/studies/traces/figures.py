"""The figures of the trace studies."""

from pathlib import PurePosixPath

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rackcast.models.units import MIB, MS
from rackcast.pipeline.figures import style
from rackcast.pipeline.figures.charts import draws, facets, heat_map, pivot, stacked_bars
from rackcast.pipeline.names import point_name
from rackcast.pipeline.studies.traces import tables as t

# Beyond these, the rest are in the figure's table.
MAX_PANELS = 12
MAX_ROWS = 24
ROW_HEIGHT_IN = 0.36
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


@draws(t.CLASSES, "measured", "GPU time by class of operation", legend_columns=len(_CLASSES))
def kernel_classes(frame: pd.DataFrame, figure: Figure) -> None:
    """Summed over the files of each folder. Communication includes waiting for peers."""
    classes = frame["class"].where(frame["class"].isin(list(_CLASSES)), "copies")
    times = (
        frame.groupby([_sources(frame["trace"]), classes], sort=False)["time_us"].sum().unstack(fill_value=0)
    )
    shares = (100 * times.div(times.sum(axis=1), axis=0)).head(MAX_ROWS)
    figure.set_figheight(1.8 + ROW_HEIGHT_IN * len(shares))
    stacked_bars(axes := figure.subplots(), shares, _CLASSES)
    axes.set(xlabel="Share of the recorded operations' time (%)", xlim=(0, 100))
    axes.invert_yaxis()


@draws(t.COLLECTIVES, "measured", "Bus bandwidth of the recorded collectives", legend_columns=3)
def collective_bandwidth(frame: pd.DataFrame, figure: Figure) -> None:
    """The shortest call of each collective and size on any rank: it has waited least for peers."""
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


@draws(t.RANKS, "simulated", "Where each rank's time goes")
def replay_ranks(frame: pd.DataFrame, figure: Figure) -> None:
    """The unchanged replay. The rank that waits least for its peers is the one that holds them up."""
    frame = frame[frame["job"].isin(frame["job"].unique()[:MAX_PANELS])]
    for axes, rows in facets(frame, figure, "job"):
        times_ms = pd.DataFrame({label: rows[part].to_numpy() / MS for part, (label, _) in _PARTS.items()})
        stacked_bars(axes, times_ms, dict(_PARTS.values()), upright=True)
        ticks = [
            int(at) for at in MaxNLocator(8, integer=True).tick_values(0, len(rows)) if 0 <= at < len(rows)
        ]
        axes.set_xticks(ticks, [str(rank) for rank in rows["rank"].iloc[ticks]])
        axes.set(xlabel="Rank", ylabel="Time (ms)")
        axes.set_xlim(min(-0.6, len(rows) / 2 - 2.5), max(len(rows) - 0.4, len(rows) / 2 + 1.5))


@draws(t.WHAT_IFS, "simulated", "Replayed time under each change")
def what_ifs(frame: pd.DataFrame, figure: Figure) -> None:
    """Below 1 is faster. Where a job can't take a change, the table's error column says why."""
    grid = pivot(frame, "what_if", "job", "relative_time").iloc[:MAX_ROWS, :MAX_PANELS]
    grid = grid.rename(index=lambda text: point_name(dict(one.partition("=")[::2] for one in text.split())))
    figure.set_figheight(2.6 + ROW_HEIGHT_IN * len(grid))
    texts = grid.map(lambda ratio: "n/a" if np.isnan(ratio) else f"{ratio:.2f}")
    is_dark = grid.map(lambda ratio: abs(np.log(ratio or np.nan)) > 0.6 * np.log(_COLOUR_RANGE))
    norm = LogNorm(1 / _COLOUR_RANGE, _COLOUR_RANGE, clip=True)
    shown = heat_map(axes := figure.subplots(), grid, texts, is_dark, cmap="RdBu_r", norm=norm)
    axes.set_xticklabels(grid.columns, rotation=30, ha="right", rotation_mode="anchor")
    bar = figure.colorbar(shown, label="Time over unchanged replay (ratio)")
    bar.set_ticks(
        [1 / _COLOUR_RANGE, 1, _COLOUR_RANGE], labels=[f"{1 / _COLOUR_RANGE:g}", "1", f"{_COLOUR_RANGE}"]
    )
    bar.minorticks_off()
