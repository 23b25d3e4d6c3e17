"""Figures that set the model beside measurements."""

import pandas as pd
from matplotlib.figure import Figure

from rackcast.pipeline.figures.style import BLUE, GREY, GUIDE, MEASURED, MODELLED, ORANGE, shared_legend
from rackcast.pipeline.studies.power.drawing import by_panel

TARGET_ERROR = 0.1


def mean_power(frame: pd.DataFrame, figure: Figure) -> None:
    top_w = 1.1 * frame[["measured_w", "predicted_w"]].max().max()
    for rows, axes in by_panel(frame, figure, "family", columns=2):
        for noisy, label, colour in ((False, "a measured row", BLUE), (True, "marked noisy", ORANGE)):
            own = rows[rows["noisy"] == noisy]
            axes.plot(own["measured_w"], own["predicted_w"], color=colour, alpha=0.6, label=label, **MEASURED)
        low, high = ([0, top_w * (1 + sign * TARGET_ERROR)] for sign in (-1, 1))
        axes.fill_between([0, top_w], low, high, color=GREY, alpha=0.15, linewidth=0, label="within 10%")
        axes.set(xlabel="Measured (W)", ylabel="Predicted (W)", xlim=(0, top_w), ylim=(0, top_w))
    shared_legend(figure)


def capped_throughput(frame: pd.DataFrame, figure: Figure) -> None:
    for rows, axes in by_panel(frame, figure, "workload", sharey=True):
        axes.plot(rows["power_limit_w"], 100 * rows["measured"], label="measured", **MEASURED)
        axes.plot(rows["power_limit_w"], 100 * rows["predicted"], label="modelled", **MODELLED)
        axes.set(xlabel="Power limit (W)", ylabel="Throughput (% of that at 700 W)", ylim=(0, 105))
    shared_legend(figure)


def heating(frame: pd.DataFrame, figure: Figure) -> None:
    axes = figure.subplots()
    axes.plot(frame["time_s"], frame["measured_c"], markersize=2, label="measured", **MEASURED)
    axes.plot(frame["time_s"], frame["modelled_c"], linewidth=1, label="modelled")
    axes.axvline(frame["time_s"][frame["held_out"]].min(), label="end of the fitted half", **GUIDE)
    axes.set(xlabel="Time (s)", ylabel="Temperature (C)")
    shared_legend(figure)
