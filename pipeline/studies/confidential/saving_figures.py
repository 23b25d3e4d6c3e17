"""Figures of what co-encryption saves."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from rackcast.pipeline.figures import style
from rackcast.pipeline.figures.charts import draws, heat_map, label_rows, offsets, row_panels
from rackcast.pipeline.studies.confidential import tables as t
from rackcast.pipeline.studies.confidential.tables import PAPER_RANGE

_PAPER_LABEL = f"the paper's {100 * PAPER_RANGE[0]:.0f}-{PAPER_RANGE[1]:.0%}"
_COSTS = {"exposed_reduction": "Added step time", "communication_reduction": "Added transfer time"}
_BASELINES = {
    "exposed_reduction": "Of what link_gcm adds (%)",
    "inline_reduction": "Of what inline_gcm adds (%)",
}
_OPERATIONS = {
    "aes_ctr": "AES-256-CTR", "ghash": "GHASH", "seal": "CTR, then GHASH", "keystream_xor": "keystream XOR",
    "keystream_seal": "keystream XOR with GHASH",
}  # fmt: skip
_DARK_ABOVE = 0.6
_OUTLINE: dict[str, Any] = {"fill": False, "color": style.ORANGE, "linewidth": 2}
_MARKS: dict[str, Any] = style.PROJECTED | {"linestyle": "none"}


def _draw_ranges(axes: Axes, cuts: Any, names: Iterable[str], at: Any, color: str, **look: Any) -> None:
    low, middle, high = (values.reindex(names) for values in (cuts.min(), cuts.median(), cuts.max()))
    axes.hlines(at, low, high, color=color, linewidth=1)
    axes.plot(middle, at, color=color, **look, **_MARKS)


@draws(t.SWITCHES, "projected", "Each switch alone and together")
def switches(frame: pd.DataFrame, figure: Figure) -> None:
    """The median and the range over clusters and models, with the plan that is best without security."""
    frame = frame[frame.switches != "none"]
    names, colours = list(frame.switches.unique()), style.colours(frame.assumptions)
    for axes, (column, title) in zip(style.panels(figure, 2, sharey=True), _COSTS.items(), strict=True):
        axes.axvspan(
            *np.multiply(PAPER_RANGE, 100), color=style.GREY, alpha=0.2, linewidth=0, label=_PAPER_LABEL
        )
        for (assumptions, colour), offset in zip(colours.items(), offsets(len(colours)), strict=True):
            cuts = (100 * frame[column])[frame.assumptions == assumptions].groupby(frame.switches)
            _draw_ranges(axes, cuts, names, label_rows(axes, names) + offset, colour, label=assumptions)
        axes.set(title=title, xlabel="Reduction against link_gcm (%)")
        axes.grid(True)


@draws(t.SENSITIVITY, "projected", "The saving against each baseline, over the assumptions")
def sensitivity(frame: pd.DataFrame, figure: Figure) -> None:
    """All three switches, with one assumption changed: the median and the range over clusters and models."""
    names = pd.Series(frame.assumption.unique())
    for axes, at, column in row_panels(figure, names, _BASELINES):
        _draw_ranges(axes, (100 * frame[column]).groupby(frame.assumption), names, at, color=style.BLUE)
        axes.axvline(0, **style.GUIDE)


@draws(t.CIPHER_RATES, "measured", "AES-256-GCM on a GPU's SMs", legend_columns=len(_OPERATIONS))
def cipher_rates(frame: pd.DataFrame, figure: Figure) -> None:
    """Our own kernels, over records of 1 MiB. Their whole-GPU rates are co-encryption's defaults."""
    axes = figure.subplots()
    for (operation, label), colour in zip(_OPERATIONS.items(), style.PALETTE, strict=False):
        rows = frame[frame.operation == operation]
        axes.plot(100 * rows.sm_share, rows.throughput_gb_s, color=colour, label=label, **style.MEASURED)
        axes.plot(100 * rows.sm_share, rows.throughput_gb_s, color=colour, linewidth=0.6)
    axes.set(title=frame.device.iloc[0], xlabel="SM share (%)", ylabel="Throughput (GB/s)", xlim=0, ylim=0)


def _draw_map(axes: Axes, cuts: pd.DataFrame) -> None:
    cuts = cuts.rename(index="{:g}".format, columns=lambda share: f"{100 * share:g}").astype(float)
    texts = cuts.map(lambda cut: "" if np.isnan(cut) else f"{100 * cut:.0f}")
    heat_map(axes, cuts, texts, cuts > _DARK_ABOVE, cmap="Blues", vmin=0, vmax=1, origin="lower")
    for row, column in np.argwhere(cuts.ge(PAPER_RANGE[0]) & cuts.le(PAPER_RANGE[1])):
        axes.add_patch(Rectangle((column - 0.45, row - 0.45), 0.9, 0.9, **_OUTLINE))
    axes.set(xlabel="SM share (%)", ylabel="Assumed engine rate (GB/s)")


@draws(t.SAVINGS, "projected", "The share of added step time that co-encryption removes (%)")
def saving_map(frame: pd.DataFrame, figure: Figure) -> None:
    """All three switches against link_gcm with the same engine; the median over clusters."""
    cells = list(product(frame.assumptions.unique(), frame.model.unique()))
    for axes, (assumptions, model) in zip(style.panels(figure, len(cells), 2), cells, strict=True):
        rows = frame[(frame.assumptions == assumptions) & (frame.model == model)]
        _draw_map(axes, rows.groupby(["engine_gb_per_s", "sm_share"]).exposed_reduction.median().unstack())
        axes.set_title(f"{model}, {assumptions}")
    figure.legend(handles=[Patch(label=f"within {_PAPER_LABEL}", **_OUTLINE)], loc="outside lower center")
