"""Turns a run into tasks: one per Snakemake job, with its files and a fingerprint of all else it reads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from rackcast.models.errors import InputError
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.output import plain
from rackcast.pipeline.studies import load_study
from rackcast.pipeline.workflow import layout
from rackcast.pipeline.workflow.definitions import definitions_of, files_named_in
from rackcast.pipeline.workflow.inputs import all_inputs
from rackcast.pipeline.workflow.run import Run
from rackcast.pipeline.workflow.sources import file_stamps, packaged_conf_digest, source_digest
from rackcast.pipeline.workflow.study import Download, Figure, Shard, Step, Table

_STORED_TYPES = {str: "text", int: "integer", float: "number", bool: "boolean"}
_WORKFLOW = "rackcast.pipeline.workflow"


@dataclass(frozen=True)
class Task:
    rule: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    spec: Mapping[str, Any]  # all that the job is told
    depends_on: object = None  # what else must rerun it
    writes: Sequence[Path] = field(default_factory=tuple)

    @property
    def key(self) -> str:
        return f"{self.rule}/{self.name}"

    @cached_property
    def fingerprint(self) -> str:
        return layout.digest([self.spec, self.depends_on])


def plan_tasks(run: Run) -> dict[str, Task]:
    """Every task by key, in an order in which they could run."""
    studies = [_StudyPlan(run, experiment) for experiment in run.experiments]
    tasks: dict[str, Task] = {}
    for task in (task for study in studies for task in study.tasks()):
        if tasks.setdefault(task.key, task) != task and task.rule != "download":
            raise ValueError(
                f"two jobs are called {task.key}; shards, tables and figures need distinct names"
            )
    report = _report_task(run, studies, list(tasks.values()))
    return tasks | {report.key: report}


class _StudyPlan:
    def __init__(self, run: Run, experiment: Experiment) -> None:
        self.folder, self.experiment, self.study = run.folder, experiment, load_study(experiment.study)
        self.prefix = f"{layout.slug(experiment.name)}_" if len(run.experiments) > 1 else ""
        self.active: list[tuple[Step, Sequence[Shard]]] = []
        self.made: dict[str, Table] = {}
        for step in _in_order(self.study.steps):
            shards = step.shards(experiment) if step.shards else [Shard("")]
            is_starved = step.reads and not any(table.name in self.made for table in step.reads)
            if shards and not is_starved:
                self.active.append((step, shards))
                self.made |= {table.name: table for table in step.makes}
        self.figures = [figure for figure in self.study.figures if figure.table.name in self.made]

    def tasks(self) -> Iterator[Task]:
        parts: dict[str, list[str]] = {name: [] for name in self.made}
        config_digests = {ingests: self._config_digest(ingests) for ingests in (True, False)}
        for position, (step, shards) in enumerate(self.active):
            code = source_digest(step.run.__module__, f"{_WORKFLOW}.steps")
            depends_on = [code, config_digests[step.stage == "ingest"]]
            for shard in shards:
                downloads = [self._download_task(download) for download in shard.downloads]
                task = self._step_task(step, shard, downloads, depends_on)
                yield from (*downloads, task)
                for table in step.makes:
                    parts[table.name] += task.outputs
            made_later = {table.name for later, _ in self.active[position + 1 :] for table in later.makes}
            yield from (self._table_task(t, parts[t.name]) for t in step.makes if t.name not in made_later)
        yield from map(self._figure_task, self.figures)

    def stored(self, table: Table) -> dict[str, Any]:
        """A table's schema, and its file unless no step makes it in this run."""
        columns = table.columns(self.experiment) if callable(table.columns) else table.columns
        path = f"{self.folder}/tables/{self._file_name(table.name)}.parquet"
        return {
            "name": table.name,
            "columns": [[name, _STORED_TYPES.get(kind, kind)] for name, kind in columns.items()],
            "path": path if table.name in self.made else None,
        }

    def figure_stem(self, figure: Figure) -> str:
        return f"{self.folder}/figures/{self._file_name(figure.name)}"

    def _file_name(self, name: str) -> str:
        return self.prefix + layout.slug(name)

    def _config_digest(self, for_ingestion: bool) -> str:
        experiment = self.experiment.for_ingestion() if for_ingestion else self.experiment
        config = [experiment.settings(), definitions_of(experiment)]
        stamps = file_stamps(files_named_in(config))
        return layout.digest([config, stamps, None if for_ingestion else packaged_conf_digest()])

    def _step_task(self, step: Step, shard: Shard, downloads: list[Task], depends_on: object) -> Task:
        name = ".".join(layout.slug(part) for part in (self.experiment.name, step.name, shard.name) if part)
        reads = [self.stored(table) for table in step.reads]
        spec = {
            "experiment": self.experiment.name,
            "params": _reference(self.study.params) if self.study.params else None,
            "function": _reference(step.run),
            "shard": shard.name,
            "args": plain(shard.args),
            "files": plain(shard.files),
            "downloads": [download.spec["path"] for download in downloads],
            "reads": reads,
            "makes": [self.stored(table) for table in step.makes],
        }
        inputs = [table["path"] for table in reads if table["path"]] + [d.outputs[0] for d in downloads]
        outputs = [f"{self.folder}/{layout.WORK}/{step.stage}/{name}"]
        return Task(
            step.stage, name, inputs, outputs, spec, [depends_on, file_stamps(shard.files)], shard.writes
        )

    def _download_task(self, download: Download) -> Task:
        name, path = layout.slug(download.name), layout.DOWNLOADS / download.name.removesuffix(".gz")
        spec = {**asdict(download), "path": str(path), "mirror": self.experiment.choices.get("inputs.mirror")}
        return Task(
            "download", name, [], [f"{self.folder}/{layout.WORK}/download/{name}"], spec, None, [path]
        )

    def _table_task(self, table: Table, parts: list[str]) -> Task:
        name = self._file_name(table.name)
        outputs = [f"{self.folder}/tables/{name}{suffix}" for suffix in layout.TABLE_SUFFIXES]
        spec = {"table": table.name, "parts": parts}
        return Task("tables", name, parts, outputs, spec, source_digest(f"{_WORKFLOW}.tables"))

    def _figure_task(self, figure: Figure) -> Task:
        table = self.stored(figure.table)
        spec = {
            "function": _reference(figure.draw),
            "title": figure.title,
            "basis": figure.basis,
            "table": table,
        }
        outputs = [self.figure_stem(figure) + suffix for suffix in layout.FIGURE_SUFFIXES]
        code = source_digest(figure.draw.__module__, "rackcast.pipeline.figures.drawing")
        return Task("figures", self._file_name(figure.name), [table["path"]], outputs, spec, code)


def _in_order(steps: Sequence[Step]) -> list[Step]:
    """Each step after those that make the tables it reads."""
    needs = {
        at: [other for other, maker in enumerate(steps) if {t.name for t in maker.makes} & reads]
        for at, reads in enumerate({table.name for table in step.reads} for step in steps)
    }
    return [steps[at] for at in TopologicalSorter(needs).static_order()]


def _reference(function: Any) -> str:
    if "<" in getattr(function, "__qualname__", "<"):
        raise ValueError(f"{function!r} must be defined at the top level of a module, for a job to import it")
    return f"{function.__module__}:{function.__qualname__}"


def _report_task(run: Run, studies: list[_StudyPlan], tasks: list[Task]) -> Task:
    unused = _unused_inputs(run, [Path(file) for task in tasks for file in task.spec.get("files", ())])
    if not tasks:
        fix = f"experiment={run.name} has nothing to do. Give it files that it reads with inputs.dir=FOLDER."
        raise InputError("\n".join([fix, *unused.values()]))
    spec = {
        "notes": list(run.notes),
        "studies": {
            study.experiment.name: {
                "tables": {table.name: study.stored(table) for table in study.study.tables},
                "figures": {figure.name: study.figure_stem(figure) for figure in study.figures},
            }
            for study in studies
            if study.made
        },
        "jobs": [task.outputs[0] for task in tasks if task.rule not in ("tables", "figures")],
        "unused": unused,
    }
    modules = [f"rackcast.pipeline.studies.{study.experiment.study}.study" for study in studies]
    code = source_digest("rackcast.pipeline.report.writing", *modules)
    outputs = [f"{run.folder}/{name}" for name in layout.REPORT_FILES]
    inputs = [output for task in tasks for output in task.outputs]
    return Task("report", "report", inputs, outputs, spec, [code, run.to_config()])


def _unused_inputs(run: Run, used: list[Path]) -> dict[str, str]:
    """Why each file in `inputs.dir` that no job reads was left out."""
    folders = {experiment.inputs_dir: experiment for experiment in run.experiments}
    taken = set(used)
    return {
        str(found.path): found.error or f"{found.path} is of kind {found.kind}, which this run doesn't read."
        for experiment in folders.values()
        for found in all_inputs(experiment)
        if not taken & {found.path, *found.path.parents}
    }
