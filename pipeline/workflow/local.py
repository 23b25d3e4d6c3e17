"""Runs a study in this process, without Snakemake: for its tests, and while writing it."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.figures.drawing import draw_figure, run_figure
from rackcast.pipeline.report.writing import write_report
from rackcast.pipeline.studies import load_study
from rackcast.pipeline.workflow.calibrations import write_calibration
from rackcast.pipeline.workflow.download import run_download
from rackcast.pipeline.workflow.frames import read_stored
from rackcast.pipeline.workflow.plan import RunPlan
from rackcast.pipeline.workflow.run import Run
from rackcast.pipeline.workflow.steps import run_step
from rackcast.pipeline.workflow.study import Tables
from rackcast.pipeline.workflow.tables import join_parts


def run_plan(plan: RunPlan, only_tables: bool = False) -> None:
    rules = [(plan.downloads, run_download), (plan.calibrations, write_calibration)]
    rules += [
        (one, run_step if one.stage else join_parts) for study in plan.studies for one in study.in_order
    ]
    if not only_tables:
        rules += [*((study.figures, run_figure) for study in plan.studies), (plan.report, write_report)]
    for rule, function in rules:
        for task in rule.by_name.values():
            function(task.settings, list(map(Path, task.outputs)))


def run_study(experiment: Experiment) -> dict[str, pd.DataFrame]:
    """Every table of the study, as the workflow would store it."""
    with TemporaryDirectory(prefix="rackcast-") as folder:
        run_plan(plan := RunPlan(Run(experiment.name, Path(folder), [experiment])), only_tables=True)
        return {name: read_stored(table) for name, table in plan.studies[0].made_files()["tables"].items()}


def draw_figures(experiment: Experiment, tables: Tables, folder: Path) -> list[Path]:
    """Saves as PNG each figure whose table has rows."""
    paths = []
    for figure in load_study(experiment.study).figures:
        if len(frame := tables.get(figure.table.name, pd.DataFrame())):
            paths.append(Path(folder) / f"{figure.name}.png")
            draw_figure(figure.draw, frame, figure.title, figure.basis, paths[-1:])
    return paths
