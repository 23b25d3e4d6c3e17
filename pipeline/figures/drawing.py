"""Draws one figure in the shared style, and saves it beside its table."""

import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.category import StrCategoryFormatter
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.ticker import (
    FixedFormatter,
    Formatter,
    FuncFormatter,
    LogFormatter,
    LogLocator,
    NullFormatter,
)

from rackcast.pipeline.config.catalogue import open_catalogue
from rackcast.pipeline.figures.style import RC_PARAMS
from rackcast.pipeline.names import TERMS, choice_name
from rackcast.pipeline.workflow.frames import read_stored
from rackcast.traces.outputs import atomic_path

HEADER_IN = 0.36
# Without dates and versions, the same table gives the same bytes.
_METADATA: dict[str, dict[str, Any]] = {
    ".png": {"Software": None},
    ".pdf": {"CreationDate": None, "Creator": None, "Producer": None},
}


def run_figure(task: Mapping[str, Any], outputs: Sequence[Path]) -> None:
    png, pdf, csv = outputs
    frame = read_stored(task["table"])
    draw_figure(resolve_name(task["function"]), frame, task["title"], task["basis"], [png, pdf])
    with atomic_path(csv) as scratch:
        shutil.copyfile(Path(task["table"]["path"]).with_suffix(".csv"), scratch)


def draw_figure(
    draw: Callable[[pd.DataFrame, Figure], None],
    frame: pd.DataFrame,
    title: str,
    basis: str,
    paths: Sequence[Path],
) -> None:
    with mpl.rc_context(RC_PARAMS):
        figure = Figure()
        if frame.empty:
            figure.text(0.5, 0.5, "No rows to draw", ha="center")
        else:
            draw(frame, figure)
        _plain_log_ticks(figure)
        _name_choices(figure)
        _add_header(figure, title, basis)
        for path in paths:
            with atomic_path(path) as scratch:
                figure.savefig(scratch, metadata=_METADATA[path.suffix])
            figure.set_layout_engine("none")  # laying out is half the cost, and the PDF can share the PNG's


def _add_header(figure: Figure, title: str, basis: str) -> None:
    """The basis is in the picture, so that a figure pasted elsewhere can't pass for a measurement."""
    header = HEADER_IN / figure.get_figheight()
    if isinstance(engine := figure.get_layout_engine(), ConstrainedLayoutEngine):
        engine.set(rect=(0, 0, 1, 1 - header))
    figure.text(0.008, 1 - header / 2, title, va="center", fontsize=11, fontweight="bold")
    figure.text(0.992, 1 - header / 2, basis, ha="right", va="center", color="#555555")


def _name_choices(figure: Figure) -> None:
    """Tables hold config names such as `h200_sxm`, and readers see "H200". Paths stay as they are."""
    catalogue = open_catalogue()
    groups = ("hardware", "topology", "model", "security", "serving_policy")
    names = TERMS | {name: choice_name(group, name) for group in groups for name in catalogue.names(group)}
    del names["none"]  # an ordinary word

    def named(text: str) -> str:
        return re.sub(r"(?<![\w/=.-])\w+(?![\w/-]|\.\w)", lambda word: names.get(word[0], word[0]), text)

    def naming(formatter: Formatter) -> Formatter:
        return FuncFormatter(lambda value, position: named(str(formatter(value, position))))

    for text in figure.findobj(Text):
        text.set_text(named(text.get_text()))
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(
            formatter := axis.get_major_formatter(), FuncFormatter | FixedFormatter | StrCategoryFormatter
        ):
            axis.set_major_formatter(naming(formatter))


def _plain_log_ticks(figure: Figure) -> None:
    """Label logarithmic axes with ordinary numbers, since the default labels need math text."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() in ("log", "symlog"):
                _label_plainly(axis)


def _label_plainly(axis: Axis) -> None:
    axis.set_minor_formatter(NullFormatter())
    if not isinstance(axis.get_major_formatter(), LogFormatter):
        return
    axis.set_major_formatter(
        FuncFormatter(lambda value, _: f"{value:,.0f}" if value >= 1e3 else f"{value:g}")
    )
    low, high = sorted(axis.get_view_interval())
    spans_few_decades = low > 0 and high / low < 100 and getattr(axis.get_transform(), "base", 0) == 10
    if spans_few_decades and isinstance(axis.get_major_locator(), LogLocator):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
