"""The co-design study's figures."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from rackcast.pipeline.figures.style import GREY, GUIDE, PROJECTED, YELLOW, colours, panels, shared_legend
from rackcast.pipeline.studies.codesign.points import KNOBS

CHARACTERS_ACROSS = 30  # of tick labels, in one of three panels
MARKS = "osD^vP*Xh<"
# These keep their colours from figure to figure.
FABRICS = ("two_tier_hbd8", "two_tier_hbd64", "two_tier_hbd128", "full_flat_optical")


def _colours(names: Iterable[str]) -> dict[str, str]:
    names = list(names)
    assigned = colours([*FABRICS, *names] if set(names) <= set(FABRICS) else names)
    return {name: GREY if colour == YELLOW else colour for name, colour in assigned.items()}


def _line(axes: Axes, x: np.ndarray, y: np.ndarray, label: str, colour: str) -> None:
    axes.plot(x, y, color=colour, label=label, **PROJECTED)


def _groups(frame: pd.DataFrame, column: str) -> Iterator[tuple[str, pd.DataFrame]]:
    return ((str(name), rows) for name, rows in frame.groupby(column, sort=False))


def _numbers(rows: pd.DataFrame, column: str) -> np.ndarray:
    return rows[column].to_numpy(float, na_value=np.nan)


def _doubling_axis(axes: Axes, values: np.ndarray, label: str) -> None:
    """Ticks at the points themselves, but for those that would collide."""
    ticks: list[float] = []
    character_span = np.log(values.max() / values.min()) / CHARACTERS_ACROSS
    for value in np.unique(values)[::-1]:
        if not ticks or np.log(ticks[-1] / value) > character_span * len(f"{ticks[-1]:,.0f} "):
            ticks.append(value)
    axes.set_xlim(values.min() / 1.2, values.max() * 1.2)  # also where no plan fits, and so nothing is drawn
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    axes.set_xlabel(label)


def _panel_pairs(figure: Figure, count: int) -> list[tuple[Axes, Axes]]:
    """For each case, one panel above another."""
    columns = min(count, 3)
    grid = panels(figure, 2 * columns * -(-count // columns), columns)
    tops = [index for index in range(len(grid)) if index // columns % 2 == 0]
    for spare in tops[count:]:
        grid[spare].remove()
        grid[spare + columns].remove()
    return [(grid[top], grid[top + columns]) for top in tops[:count]]


def scaling(frame: pd.DataFrame, figure: Figure) -> None:
    colour, cases = _colours(frame["topology"]), list(_groups(frame, "case"))
    for (rate, share), (case, rows) in zip(_panel_pairs(figure, len(cases)), cases, strict=True):
        for topology, line in _groups(rows, "topology"):
            gpus = _numbers(line, "gpus")
            _line(rate, gpus, _numbers(line, "tokens_per_s") / 1e6, topology, colour[topology])
            _line(share, gpus, 100 * _numbers(line, "share_of_flat"), topology, colour[topology])
        rate.set(title=case, ylabel="Million tokens/s", ylim=(0, None))
        share.set(ylabel="Share of FullFlat's (%)")
        for axes in (rate, share):
            _doubling_axis(axes, _numbers(rows, "gpus"), "GPUs")
    shared_legend(figure)


def changes(frame: pd.DataFrame, figure: Figure) -> None:
    colour, knobs = _colours(frame["case"]), list(_groups(frame, "knob"))
    units = {knob.name: knob.unit for knob in KNOBS}
    for axes, (knob, rows) in zip(panels(figure, len(knobs), sharey=True), knobs, strict=True):
        for case, line in _groups(rows, "case"):
            _line(axes, _numbers(line, "value"), _numbers(line, "speedup"), case, colour[case])
        axes.axhline(1, **GUIDE)
        _doubling_axis(axes, _numbers(rows, "value"), f"{knob[0].upper()}{knob[1:]} ({units[knob]})")
    figure.axes[0].set_ylabel("Throughput over the base system's")
    shared_legend(figure, 3)


def _grouped_bars(
    axes: Axes, rows: pd.DataFrame, category: str, series: str, value: str, decimals: int = 1
) -> None:
    categories, lines = list(dict.fromkeys(rows[category])), list(_groups(rows, series))
    height, colour = 0.8 / max(len(lines), 1), _colours(rows[series])
    for index, (name, line) in enumerate(lines):
        places = [categories.index(one) + (index + 0.5) * height - 0.4 for one in line[category]]
        values = _numbers(line, value).round(9) + 0  # rounding error must not put a label left of zero
        bars = axes.barh(places, values, height, color=colour[name], label=name)
        texts = ["" if np.isnan(one) else f"{round(one, decimals) + 0:.{decimals}f}" for one in values]
        axes.bar_label(bars, texts, padding=2, fontsize=7)
    axes.set_yticks(range(len(categories)), categories)
    axes.set_ylim(len(categories) - 0.5, -0.5)
    axes.grid(axis="y", visible=False)
    axes.margins(x=0.15)


def features(frame: pd.DataFrame, figure: Figure) -> None:
    lost = frame[frame["without"] != "nothing"].assign(without=lambda rows: "Without " + rows["without"])
    cases = list(_groups(lost, "case"))
    for axes, (case, rows) in zip(panels(figure, len(cases), sharey=True, sharex=True), cases, strict=True):
        _grouped_bars(axes, rows, "without", "topology", "loss_percent")
        axes.set(title=case, xlabel="Throughput lost (%)")
    shared_legend(figure)


def near_best(frame: pd.DataFrame, figure: Figure) -> None:
    colour, cases = _colours(frame["topology"]), list(_groups(frame, "case"))
    for axes, (case, rows) in zip(panels(figure, len(cases), sharey=True), cases, strict=True):
        for topology, line in _groups(rows, "topology"):
            _line(axes, _numbers(line, "rank"), _numbers(line, "loss_percent"), topology, colour[topology])
        axes.set(title=case, xscale="log", xlabel="Rank of the plan")
    figure.axes[0].set_ylabel("Throughput lost (%)")
    shared_legend(figure)


def systems(frame: pd.DataFrame, figure: Figure) -> None:
    colour, models = _colours(frame["system"]), list(_groups(frame, "model"))
    for axes, (model, rows) in zip(panels(figure, len(models)), models, strict=True):
        for place, (system, row) in enumerate(_groups(rows, "system")):
            axes.plot(
                _numbers(row, "cost_usd_per_billion_tokens"),
                _numbers(row, "tokens_per_s") / 1e6,
                marker=MARKS[place % len(MARKS)],
                markersize=7,
                markerfacecolor="none",
                markeredgewidth=1.6,
                linestyle="none",
                color=colour[system],
                label=system,
            )
        axes.margins(0.1)
        axes.set(title=model, xlabel="US dollars per billion tokens", xlim=(0, None), ylim=(0, None))
    figure.axes[0].set_ylabel("Million tokens/s")
    shared_legend(figure)


def roadmap(frame: pd.DataFrame, figure: Figure) -> None:
    gain, value = panels(figure, 2, sharey=True)
    figure.set_figheight(2 + frame["case"].nunique())
    # In percent for percent, so that models of different speeds share an axis.
    rows = frame.assign(leverage=frame["gain_percent"] / frame["capital_percent"].where(lambda c: c > 0))
    _grouped_bars(gain, rows, "upgrade", "case", "gain_percent")
    _grouped_bars(value, rows, "upgrade", "case", "leverage", decimals=2)
    gain.set_xlabel("Throughput gained (%)")
    value.set_xlabel("Throughput gained for each 1% more capital (%)")
    value.axvline(1, **GUIDE)
    shared_legend(figure, 3)
