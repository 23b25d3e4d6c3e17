"""Whether answers are as sure as they say: the report's section."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rackcast.pipeline.figures.charts import draws
from rackcast.pipeline.figures.style import BLUE, GREY, GUIDE, ORANGE, panels
from rackcast.pipeline.studies.validation.trust import JUDGED, ODDS, READS, SUMMARY, brier_score, judge_runs
from rackcast.pipeline.workflow.study import Finding, Section, Step, Tables

NAMES = {
    "step_time_s": "Training step time",
    "output_tokens_per_s": "Serving throughput",
    "tpot_ms": "Time for each output token",
    "ttft_ms": "Time to first token",
}
FILL_EDGES = (0, 0.7, 0.8, 0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.2, 1.5)


@draws(JUDGED, "measured and modelled", "Measured values against their 80% intervals")
def intervals(judged: pd.DataFrame, figure: Figure) -> None:
    """Strict runs, with the source left out, from the narrowest interval to the widest."""
    for axes, (quantity, name) in zip(panels(figure, len(NAMES), 2), NAMES.items(), strict=True):
        rows = judged[judged["quantity"] == quantity]
        rows = rows.iloc[np.argsort(rows["high"] / rows["low"])]
        places, predicted = np.arange(len(rows)), rows["predicted"]
        low, high = rows["low"] / predicted, rows["high"] / predicted
        axes.fill_between(places, low, high, color=GREY, alpha=0.3, linewidth=0, label="80% interval")
        for level, colour in (("validated", BLUE), ("not validated", ORANGE)):
            own = (rows["evidence"] == "validated") == (level == "validated")
            axes.plot(places[own], (1 / predicted[own]).clip(1 / 3, 3), ".", color=colour, ms=3, label=level)
        axes.set(title=name, yscale="log", ylim=(0.31, 3.2), xlabel="Runs", ylabel="Measured over predicted")
        axes.set_yticks([1 / 3, 0.5, 1, 2, 3], ["1/3 or less", "1/2", "1", "2", "3 or more"])
        axes.minorticks_off()


@draws(ODDS, "measured and modelled", "The odds of fitting in memory")
def fit_odds(odds: pd.DataFrame, figure: Figure) -> None:
    """Runs by their predicted need, with the source left out. The numbers count them."""
    near = odds[odds["fill"] <= FILL_EDGES[-1]]
    bands = near.groupby(pd.cut(near["fill"], FILL_EDGES), observed=True)
    axes, means = figure.subplots(), bands[["fill", "fit_probability", "fitted"]].mean() * 100
    axes.plot(means["fill"], means["fit_probability"], color=BLUE, label="Predicted odds")
    axes.plot(means["fill"], means["fitted"], "o", color=ORANGE, label="Runs that fitted")
    for fill, share, count in zip(means["fill"], means["fitted"], bands.size(), strict=True):
        axes.annotate(str(count), (fill, share), (4, 4), textcoords="offset points", color=GREY)
    axes.axvline(100, **GUIDE)
    axes.set(xlabel="Predicted need, of the usable memory (%)", ylabel="Share that fits (%)")


def findings(known: Tables) -> list[Finding]:
    texts = [
        f"{NAMES[row['quantity']]}: with the source left out, the 80% intervals cover {row['coverage']:.0%} "
        f"of runs, with a median high over low of {row['width']:.2f}. "
        + (
            f"{row['validated']:.0%} of runs are validated, and {row['within_tolerance']:.0%} of those are "
            "within 20%."
            if row["validated"]
            else "No run is validated."
        )
        for row in known[SUMMARY.name].to_dict("records")
    ]
    texts.append(f"The odds of fitting have a Brier score of {brier_score(known[ODDS.name]):.3f}.")
    return [Finding(text, "measured and modelled") for text in texts]


SECTION = Section(
    "How sure an answer is",
    "An answer's interval and evidence come from the measured runs most like it, and our errors on them.",
    steps=(Step("judge_runs", "validate", judge_runs, (JUDGED, ODDS, SUMMARY), READS, uses=()),),
    figures=(intervals, fit_odds),
    shows=(SUMMARY,),
    findings=findings,
)
