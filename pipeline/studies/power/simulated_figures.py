"""Figures of the simulated steps."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from rackcast.pipeline.figures.style import (
    BLUE,
    GREY,
    GUIDE,
    ORANGE,
    RED,
    SIMULATED,
    WIDTH_IN,
    colours,
    panels,
    shared_legend,
)
from rackcast.pipeline.studies.power.drawing import by_panel, row_panels, says_empty

PANEL_ROW_IN = 2.2
_FAINT = {"waiting": "#DDDDDD", "other": GREY}


def _in_order(frame: pd.DataFrame, *purposes: str) -> pd.DataFrame:
    rows = frame[frame["purpose"].isin(purposes)] if purposes else frame
    return rows.sort_values("case", kind="stable").assign(
        name=lambda rows: rows["model"] + " " + rows["layout"]
    )


def _shorten(figure: Figure, columns: int) -> None:
    figure.set_size_inches(WIDTH_IN, PANEL_ROW_IN * -(-len(figure.axes) // columns) + 1)


def conditions(frame: pd.DataFrame, figure: Figure) -> None:
    rows = _in_order(frame, "layout", "cluster", "overlap")
    labels = rows["cluster"] + ", " + rows["name"] + rows["overlap"].map({True: ", overlap", False: ""})
    every, positions = row_panels(figure, labels, ["Power (W)", "Temperature (C)", "Clock while busy (MHz)"])
    for axes, quantity in zip(every, ("power_w", "temperature_c"), strict=False):
        axes.barh(positions, rows[f"mean_{quantity}"], color=BLUE, label="mean")
        axes.plot(
            rows[f"peak_{quantity}"], positions, "|", color=RED, markersize=9, markeredgewidth=2, label="peak"
        )
    every[2].barh(positions, rows["busy_clock_mhz"], color=BLUE)
    shared_legend(figure)


def stages(frame: pd.DataFrame, figure: Figure) -> None:
    frame = _in_order(frame)
    palette = colours(part for part in frame["part"] if part not in _FAINT) | _FAINT
    for rows, axes in by_panel(frame, figure, "name", columns=3):
        table = rows.pivot_table("time_s", "stage", "part").reindex(columns=list(palette), fill_value=0.0)
        bottoms = table.cumsum(axis=1) - table
        for part, colour in palette.items():
            axes.bar(table.index, table[part], 0.9, bottom=bottoms[part], color=colour, label=part)
        axes.set(xlabel="Pipeline stage", ylabel="Time (s)", xticks=table.index[:: max(len(table) // 4, 1)])
        axes.grid(axis="x", visible=False)
    _shorten(figure, 3)
    shared_legend(figure, columns=5)


def traffic(frame: pd.DataFrame, figure: Figure) -> None:
    rows = _in_order(frame, "layout")
    titles = {
        "nvlink_gb": "NVLink (GB sent by a GPU in a step)",
        "pcie_gb": "PCIe (GB sent by a GPU in a step)",
    }
    every, positions = row_panels(figure, rows["name"], list(titles.values()))
    for axes, column, colour in zip(every, titles, (BLUE, ORANGE), strict=True):
        axes.bar_label(axes.barh(positions, rows[column], color=colour), fmt="{:,.1f}", padding=2, fontsize=8)
        axes.margins(x=0.15)


def microbatches(frame: pd.DataFrame, figure: Figure) -> None:
    frame = _in_order(frame, "microbatch").assign(
        thousands=lambda rows: rows["tokens_per_s"] / 1e3, percent=lambda rows: 100 * rows["throttling_share"]
    )
    titles = {
        "thousands": "Thousand tokens/s",
        "peak_power_w": "Peak power (W)",
        "percent": "Time lost to throttling (%)",
    }
    for axes, (column, title) in zip(panels(figure, len(titles)), titles.items(), strict=True):
        for name, rows in frame.groupby("name", sort=False):
            axes.plot(rows["micro_batch"], rows[column], label=str(name), **SIMULATED)
        if len(too_large := frame[~frame["fits"]]):
            axes.plot(
                too_large["micro_batch"], too_large[column], "x", color=RED, markersize=9, label="doesn't fit"
            )
        axes.set(xlabel="Microbatch (sequences)", ylabel=title, xticks=frame["micro_batch"].unique())
        axes.set_ylim(bottom=min(0, frame[column].min()), top=max(1.1 * frame[column].max(), 1))
    shared_legend(figure)


def each_gpu(frame: pd.DataFrame, figure: Figure) -> None:
    frame = _in_order(frame)
    first_model = frame[frame["model"] == frame.groupby("cluster")["model"].transform("first")]
    shown = first_model.groupby("cluster", sort=False)["case"].agg(
        lambda cases: cases.unique()[cases.nunique() // 2]
    )
    every = panels(figure, 2 * len(shown), columns=len(shown))
    for place, case in enumerate(shown):
        rows, hot, clock = frame[frame["case"] == case], every[place], every[len(shown) + place]
        for rear, label, colour in ((False, "front", BLUE), (True, "rear", RED)):
            own = rows[rows["rear"] == rear]
            style: dict[str, Any] = SIMULATED | {"linestyle": "none", "color": colour, "label": label}
            hot.plot(own["gpu"], own["peak_temperature_c"], **style)
            clock.plot(own["gpu"], own["busy_clock_mhz"], **style)
        hot.set(title=f"{rows['cluster'].iloc[0]}\n{rows['name'].iloc[0]}", ylabel="Peak temperature (C)")
        clock.set(xlabel="GPU", ylabel="Clock while busy (MHz)")
    _shorten(figure, len(shown))
    shared_legend(figure)


def placements(frame: pd.DataFrame, figure: Figure) -> None:
    rows = _in_order(frame, "placement")
    if says_empty(rows, figure):
        return
    rows["name"] = rows["model"] + rows["inlet_c"].map(" at {:g} C".format)
    titles = {
        "tokens_per_s": "Throughput (% over by slot)",
        "tokens_per_joule": "Tokens per joule (% over by slot)",
    }
    every, positions = row_panels(figure, rows["name"] + ", " + rows["placement"], list(titles.values()))
    for axes, column in zip(every, titles, strict=True):
        gain = 100 * (rows[column] / rows.groupby("name")[column].transform("first") - 1)
        axes.bar_label(axes.barh(positions, gain, color=BLUE), fmt="{:+.1f}", padding=2, fontsize=8)
        axes.axvline(0, **GUIDE)
        axes.use_sticky_edges = False
        axes.margins(x=0.2)


def cluster_power(frame: pd.DataFrame, figure: Figure) -> None:
    for rows, axes in by_panel(_in_order(frame), figure, "name", columns=3, sharey=True):
        axes.plot(rows["time_s"], rows["power_kw"], linewidth=0.9, label="all GPUs")
        axes.axhline(rows["limit_kw"].iloc[0], label="sum of their limits", **GUIDE)
        axes.set(xlabel="Time (s)", ylabel="Power (kW)", ylim=(0, 1.15 * rows["limit_kw"].iloc[0]))
    _shorten(figure, 3)
    shared_legend(figure)
