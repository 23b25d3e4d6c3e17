"""The serving section of the validation study."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from rackcast.pipeline.figures.style import GUIDE, MEASURED, colours, panels, shared_legend
from rackcast.pipeline.studies.serving import tables as t
from rackcast.pipeline.studies.serving.comparisons import compare_power_and_overheads
from rackcast.pipeline.studies.serving.held_out import (
    ACCURACY,
    FEATURES,
    GAIN_TARGET,
    GAINS,
    RUNS,
    compare_runs,
)
from rackcast.pipeline.workflow.study import Figure, Finding, Section, Step, Tables

METRICS = {
    "output_tokens_per_s": ("throughput", "tokens/s"),
    "tpot_ms": ("time per output token", "ms"),
    "ttft_ms": ("time to first token", "ms"),
}
POWER_TARGET = 0.15


def _against_measured(
    axes: Axes, rows: pd.DataFrame, by: str, palette: dict[str, str], x: str, y: str
) -> None:
    for name, own in rows.groupby(by, sort=False):
        axes.plot(own[x], own[y], color=palette[str(name)], alpha=0.7, label=name, **MEASURED)
    ends = [rows[[x, y]].min().min(), rows[[x, y]].max().max()]
    axes.plot(ends, ends, **GUIDE)


def draw_runs(frame: pd.DataFrame, figure: Canvas) -> None:
    palette, frame = colours(frame.engine), frame[frame.deal == 0]
    for axes, (metric, (name, unit)) in zip(panels(figure, len(METRICS)), METRICS.items(), strict=True):
        _against_measured(
            axes, frame[frame.metric == metric], "engine", palette, "measured", "predicted_new_source"
        )
        axes.set(
            title=name.capitalize(),
            xlabel=f"Measured ({unit})",
            ylabel=f"Predicted ({unit})",
            xscale="log",
            yscale="log",
        )
        axes.tick_params(axis="x", labelrotation=30)
    shared_legend(figure)


def draw_power(frame: pd.DataFrame, figure: Canvas) -> None:
    power, throughput = panels(figure, 2)
    _against_measured(power, frame, "model", colours(frame.model), "measured_w", "predicted_w")
    _against_measured(
        throughput, frame, "model", colours(frame.model), "measured_tokens_per_s", "predicted_tokens_per_s"
    )
    power.set(xlabel="Measured (W per GPU)", ylabel="Predicted (W per GPU)")
    throughput.set(xlabel="Measured (tokens/s)", ylabel="Predicted (tokens/s)", xscale="log", yscale="log")
    shared_legend(figure, 5)


def draw_overheads(frame: pd.DataFrame, figure: Canvas) -> None:
    axes = figure.subplots()
    added = frame.assign(
        measured=100 * (frame.measured_slowdown - 1), predicted=100 * (frame.predicted_slowdown - 1)
    )
    _against_measured(axes, added, "source_id", colours(frame.source_id), "measured", "predicted")
    axes.set(xlabel="Measured added time (%)", ylabel="Predicted added time (%)")
    shared_legend(figure)


def other_measurements(power: pd.DataFrame, overheads: pd.DataFrame) -> tuple[str, str]:
    """A sentence on power, and one on confidential inference."""
    power_errors = (power.predicted_w / power.measured_w - 1).abs()
    time_errors = (overheads.predicted_slowdown / overheads.measured_slowdown - 1).abs()
    added_share = ((overheads.predicted_slowdown - 1) / (overheads.measured_slowdown - 1)).median()
    return (
        f"Serving power has a median error of {power_errors.median():.1%}; "
        f"{(power_errors <= POWER_TARGET).sum()} of {len(power)} rows are within {POWER_TARGET:.0%}, and "
        f"the worst is {power_errors.max():.0%} off.",
        f"Confidential inference times have a median error of {time_errors.median():.1%} over "
        f"{len(overheads)} rows, given the measured plain time. The model explains a median "
        f"{added_share:.0%} of the added time.",
    )


def gain_errors(gains: pd.DataFrame) -> str:
    medians = gains.groupby("metric").error.median()
    listed = ", ".join(f"{medians[metric]:.1%} in {name}" for metric, (name, _) in METRICS.items())
    return (
        f"Over {gains.run_id.nunique()} pairs of runs with and without a feature, its gain has a median "
        f"error of {listed} (target {GAIN_TARGET:.0%})."
    )


def findings(tables: Tables) -> list[Finding]:
    medians = ", ".join(
        f"{row.new_source_median_error:.1%} for {METRICS[str(row.metric)][0]} (target {row.target:.0%})"
        for row in tables[ACCURACY.name].itertuples()
    )
    others = (
        gain_errors(tables[GAINS.name]),
        *other_measurements(tables[t.POWER.name], tables[t.OVERHEADS.name]),
    )
    return [
        Finding(
            f"Serving, with the source left out, has median errors of {medians}.",
            "measured and modelled",
            headline=True,
        ),
        *(Finding(text, "measured and modelled") for text in others),
    ]


SECTION = Section(
    "Serving",
    "Each benchmark is simulated request by request. Engine overheads are fitted with the row's source left "
    "out, and in folds of source and model. The power and confidential rows took no part in any fit.",
    steps=(
        Step(
            "validate_serving",
            "validate",
            compare_runs,
            (RUNS, ACCURACY, FEATURES, GAINS),
            uses=("calibration",),
        ),
        Step(
            "validate_serving_power",
            "validate",
            compare_power_and_overheads,
            (t.POWER, t.OVERHEADS),
            uses=("calibration",),
        ),
    ),
    figures=(
        Figure(
            "serving_validation",
            "Serving benchmarks, out of sample",
            "Every row, strict or not, with its source left out. Time to first token depends on settings "
            "that most sources leave out.",
            "measured and modelled",
            RUNS,
            draw_runs,
        ),
        Figure(
            "serving_power_validation",
            "Power while serving",
            "vLLM on H100s at fixed batch sizes. The source gives no prompt length, so one is assumed.",
            "measured and modelled",
            t.POWER,
            draw_power,
        ),
        Figure(
            "serving_security_validation",
            "What confidential computing adds to inference",
            "A step's overhead is counted from its launches and copies.",
            "measured and modelled",
            t.OVERHEADS,
            draw_overheads,
        ),
    ),
    shows=(ACCURACY, FEATURES, GAINS),
    findings=findings,
)
