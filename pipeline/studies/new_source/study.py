"""The steps, findings and figure of the study of unseen clusters."""

from collections.abc import Sequence

import matplotlib.figure
import pandas as pd

from rackcast.pipeline.figures.charts import draws
from rackcast.pipeline.figures.style import BLUE, GREY, ORANGE
from rackcast.pipeline.studies.new_source.trials import TRIALS, NewSourceParams, sources, try_sources
from rackcast.pipeline.workflow.study import Finding, Section, Step, Study, Tables


def _percent_by_cluster(trials: pd.DataFrame) -> pd.DataFrame:
    errors = trials.groupby(["source_id", "gpu"])[["error_before", "error_after"]].mean()
    return 100 * errors.sort_values("error_before")


@draws(TRIALS, "measured and modelled", "Error before and after calibrating to a cluster")
def unseen_clusters(trials: pd.DataFrame, figure: matplotlib.figure.Figure) -> None:
    """Each point is the mean over the random draws of runs."""
    errors, axes = _percent_by_cluster(trials), figure.subplots()
    labels = [f"{source}, {gpu}" for source, gpu in errors.index]
    axes.hlines(labels, errors["error_before"], errors["error_after"], color=GREY, linewidth=1)
    axes.plot(errors["error_before"], labels, "x", color=ORANGE, markersize=6, label="Source never seen")
    fitted = f"After a fit to {trials['runs_fitted'].iloc[0]} of its runs"
    axes.plot(
        errors["error_after"], labels, "o", color=BLUE, markerfacecolor="white", markersize=6, label=fitted
    )
    axes.set_xlim(left=0)
    axes.set_xlabel("Mean error in step time on the runs left out (%)")


def findings(tables: Tables) -> Sequence[Finding]:
    trials = tables[TRIALS.name]
    errors = _percent_by_cluster(trials)
    before, after = errors["error_before"], errors["error_after"]
    worse = [f"{source} on {gpu}" for source, gpu in errors.index[after >= before]]
    texts = (
        f"A fit to {trials['runs_fitted'].iloc[0]} runs from an unseen cluster takes the error on its other "
        f"runs from {before.mean():.1f}% to {after.mean():.1f}%, over {len(errors)} clusters.",
        f"It helps on {len(errors) - len(worse)} of them"
        + (f", and not on {', '.join(worse)}." if worse else "."),
    )
    return [Finding(text, "measured and modelled", headline=True) for text in texts]


STUDY = Study(
    title="What a few of your own runs are worth",
    sections=(
        Section(
            "Published sources, each as an unseen cluster",
            "The software fit is redone without a source, then calibrated to a few of that source's runs.",
            steps=(
                Step("trials", "validate", try_sources, (TRIALS,), shards=sources, uses=("params", "seed")),
            ),
            figures=(unseen_clusters,),
            findings=findings,
        ),
    ),
    params=NewSourceParams,
)
