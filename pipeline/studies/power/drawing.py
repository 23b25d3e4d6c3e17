"""Shapes of chart that the study's figures share."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rackcast.pipeline.figures.style import WIDTH_IN, panels

ROW_HEIGHT_IN = 0.2


def says_empty(rows: pd.DataFrame, figure: Figure) -> bool:
    """Other clusters, models and logs may leave a figure with no rows. It then says so."""
    if rows.empty:
        figure.set_size_inches(WIDTH_IN, 1.2)
        figure.text(0.5, 0.4, "Nothing in this run applies here.", ha="center")
    return rows.empty


def by_panel(
    frame: pd.DataFrame, figure: Figure, key: str, columns: int = 3, **sharing: bool
) -> Iterator[tuple[pd.DataFrame, Axes]]:
    """A titled panel for each value of `key`."""
    groups = list(frame.groupby(key, sort=False))
    for (name, rows), axes in zip(
        groups, panels(figure, max(len(groups), 1), columns, **sharing), strict=False
    ):
        axes.set_title(str(name))
        yield rows, axes


def label_rows(axes: Axes, labels: "pd.Series[str]") -> np.ndarray:
    """Put one label on each row of a horizontal chart, top down, and give the rows' positions."""
    positions = np.arange(len(labels))
    axes.set_yticks(positions, labels.tolist(), fontsize=8)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(axis="y", visible=False)
    return positions


def row_panels(figure: Figure, labels: "pd.Series[str]", titles: list[str]) -> tuple[list[Axes], np.ndarray]:
    """Horizontal charts side by side, with the same rows. `titles` label their x axes."""
    every = panels(figure, len(titles), len(titles), sharey=True)
    figure.set_size_inches(WIDTH_IN, 1.8 + 1.3 * ROW_HEIGHT_IN * len(labels))
    for axes, title in zip(every, titles, strict=True):
        axes.set_xlabel(title)
        axes.grid(axis="y", visible=False)
    return every, label_rows(every[0], labels)


def grouped_bars(axes: Axes, table: pd.DataFrame, palette: Mapping[object, str]) -> None:
    """A group of horizontal bars for each row of the table, and a colour for each column."""
    positions, height = label_rows(axes, table.index.to_series()), 0.8 / max(len(table.columns), 1)
    for place, name in enumerate(table.columns):
        offset = (place + 0.5) * height - 0.4
        axes.barh(positions + offset, table[name], height, color=palette[name], label=str(name))
