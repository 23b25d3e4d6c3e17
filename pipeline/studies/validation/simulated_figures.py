"""The simulator beside the analytical model and the measurements."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from rackcast.pipeline.figures.style import (
    BLUE,
    GREEN,
    GREY,
    GUIDE,
    MODELLED,
    ORANGE,
    PURPLE,
    SIMULATED,
    panels,
)
from rackcast.pipeline.studies.validation.simulated_runs import AGREEMENT, by_schedule

POINTS: dict[str, Any] = {"linestyle": "none", "markersize": 3.5, "markerfacecolor": "none"}
PERCENT = 100


def draw_side_by_side(runs: pd.DataFrame, figure: Figure) -> None:
    times, differences = panels(figure, 2)
    times.loglog(
        runs["measured_s"], runs["analytical_s"], **MODELLED | POINTS, color=BLUE, label="analytical"
    )
    times.loglog(
        runs["measured_s"], runs["simulated_s"], **SIMULATED | POINTS, color=ORANGE, label="simulated"
    )
    ends_s = [runs["measured_s"].min(), runs["measured_s"].max()]
    times.plot(ends_s, ends_s, **GUIDE, label="equal to measured")
    times.set(xlabel="Measured step time (s)", ylabel="Predicted step time (s)")
    times.legend()

    for (name, own), colour in zip(by_schedule(runs).items(), (GREY, GREEN, PURPLE), strict=True):
        differences.plot(
            own["gpus"], PERCENT * own["difference"], **SIMULATED | POINTS, color=colour, label=name
        )
    for limit in (-AGREEMENT, AGREEMENT):
        differences.axhline(PERCENT * limit, **GUIDE)
    differences.set(xscale="log", xlabel="GPUs", ylabel="Simulated over analytical (%)")
    differences.legend()
