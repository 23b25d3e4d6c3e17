"""Runs one shard of a study's step, and stores its rows under their declared schemas."""

import os
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pandas as pd

from rackcast.models.errors import InputError
from rackcast.pipeline.config.catalogue import Catalogue, open_catalogue
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.config.grid import Grid
from rackcast.pipeline.workflow import layout
from rackcast.pipeline.workflow.frames import as_frame, read_stored, schema_from
from rackcast.pipeline.workflow.receipts import job_folder
from rackcast.pipeline.workflow.study import Job, Rows
from rackcast.traces.storage import read_parquet, write_csv, write_parquet


def run_step(task: Mapping[str, Any], plan: Mapping[str, Any]) -> None:
    experiment = _experiment(task, plan["config"])
    files = [Path(file) for file in task["files"]]
    job = Job(
        experiment.for_ingestion() if task["rule"] == "ingest" else experiment,
        task["shard"],
        task["args"],
        (*files, *map(Path, task["downloads"])),
        {table["name"]: read_stored(table) for table in task["reads"]},
    )
    with job_folder(task) as (folder, receipt):
        readable = (file for path in files for file in layout.files_under(path) if os.access(file, os.R_OK))
        receipt["inputs"] = {str(file): layout.checksum(file) for file in readable}
        try:
            made = _compute(task, job)
        except InputError as error:
            if not files:
                raise
            print(error)
            made, receipt["problems"] = {}, {os.path.commonpath(files): str(error)}
        for table in task["makes"]:
            _store(folder, table, as_frame(made.get(table["name"], []), table))


def _compute(task: Mapping[str, Any], job: Job) -> Mapping[str, Rows]:
    if job.tables and not job.files and all(frame.empty for frame in job.tables.values()):
        return {}  # every file behind these tables was bad, as the report will say
    made: Mapping[str, Rows] = resolve_name(task["function"])(job)
    if undeclared := made.keys() - {table["name"] for table in task["makes"]}:
        raise ValueError(f"{task['function']} returned tables that its step doesn't declare: {undeclared}")
    return made


def _store(folder: Path, table: Mapping[str, Any], frame: pd.DataFrame) -> None:
    path = folder / f"{layout.slug(table['name'])}.parquet"
    write_parquet(path, frame, schema_from(table))
    write_csv(path.with_suffix(".csv"), read_parquet(path))


def _experiment(task: Mapping[str, Any], config: Mapping[str, Any]) -> Experiment:
    saved = config["experiments"][task["experiment"]]
    own_folder = open_catalogue(config["config_dir"]).own_folder
    return Experiment(
        task["experiment"],
        saved["study"],
        saved["title"],
        saved["description"],
        saved["choices"],
        Grid(saved["axes"], saved["paired"]),
        resolve_name(task["params"]).model_validate(saved["params"]) if task["params"] else None,
        Catalogue(own_folder, config["definitions"]),
    )
