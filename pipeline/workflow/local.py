"""Runs a study in this process, without Snakemake: for its tests, and while writing it."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.figures.drawing import draw_figure
from rackcast.pipeline.studies import load_study
from rackcast.pipeline.workflow.folder import stored_plan
from rackcast.pipeline.workflow.frames import read_stored
from rackcast.pipeline.workflow.job import run_task
from rackcast.pipeline.workflow.plan import plan_tasks
from rackcast.pipeline.workflow.run import Run
from rackcast.pipeline.workflow.study import Tables


def run_study(experiment: Experiment) -> dict[str, pd.DataFrame]:
    """Every table of the study, as the workflow would store it."""
    with TemporaryDirectory(prefix="rackcast-") as folder:
        run = Run(experiment.name, Path(folder), [experiment])
        tasks = plan_tasks(run)
        plan = json.loads(json.dumps(stored_plan(run, tasks)))
        for key, task in tasks.items():
            if task.rule not in ("figures", "report"):
                run_task(plan, key)
        tables = tasks["report/report"].spec["studies"][experiment.name]["tables"]
        return {name: read_stored(table) for name, table in tables.items()}


def draw_figures(experiment: Experiment, tables: Tables, folder: Path) -> list[Path]:
    """Saves as PNG each figure whose table has rows."""
    paths = []
    for figure in load_study(experiment.study).figures:
        if len(frame := tables.get(figure.table.name, pd.DataFrame())):
            paths.append(Path(folder) / f"{figure.name}.png")
            draw_figure(figure.draw, frame, figure.title, figure.basis, paths[-1:])
    return paths
