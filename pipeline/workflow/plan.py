"""The values behind the rules: for each step, table and figure of a run, its jobs' files and settings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from rackcast.models.errors import InputError
from rackcast.models.specs.search import Search
from rackcast.pipeline.config.catalogue import DATASHEETS, packaged_catalogue
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.config.groups import packaged_files
from rackcast.pipeline.output import plain
from rackcast.pipeline.studies import load_study
from rackcast.pipeline.workflow import layout
from rackcast.pipeline.workflow.definitions import definitions_of, files_named_in
from rackcast.pipeline.workflow.inputs import all_inputs
from rackcast.pipeline.workflow.layout import digest, slug
from rackcast.pipeline.workflow.run import Run
from rackcast.pipeline.workflow.sources import drawing_digest, file_stamps, model_digest
from rackcast.pipeline.workflow.study import Download, Figure, Shard, Step, Table

_STORED_TYPES = {str: "text", int: "integer", float: "number", bool: "boolean"}


@dataclass(frozen=True)
class Task:
    """One job. `settings` is its only argument, and Snakemake reruns it when that changes."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    settings: Mapping[str, Any]


@dataclass
class RuleTasks:
    """The jobs of one rule, by the value of its wildcard."""

    rule: str
    stage: str = ""
    by_name: dict[str, Task] = field(default_factory=dict)
    kept_files: Sequence[str] = ()  # outputs beyond the results folder

    def add(self, name: str, task: Task) -> Task:
        if self.by_name.setdefault(name, task) != task:
            raise ValueError(f"two jobs of {self.rule} are called {name}")
        return task

    def _task(self, wildcards: Sequence[str]) -> Task:
        return self.by_name[wildcards[0]] if wildcards else next(iter(self.by_name.values()))

    def inputs(self, wildcards: Sequence[str]) -> Sequence[str]:
        return self._task(wildcards).inputs

    def settings(self, wildcards: Sequence[str]) -> Mapping[str, Any]:
        return self._task(wildcards).settings


class RunPlan:
    def __init__(self, run: Run) -> None:
        self.run, self.work = run, f"{run.folder}/{layout.WORK}"
        self.downloads, self.calibrations = RuleTasks("download"), RuleTasks("calibration")
        self.fingerprints: list[str] = []
        self.studies = [StudyPlan(self, experiment) for experiment in run.experiments]
        self.steps = [step for study in self.studies for step in study.steps]
        self.tables = [table for study in self.studies for table in study.tables]
        self.report = RuleTasks("report", by_name={"": self._report()})

    def tasks(self) -> Iterator[Task]:
        """Every job but the report, in an order in which they could run."""
        studies = (rule for study in self.studies for rule in (*study.in_order, study.figures))
        return (
            task for rule in (self.downloads, self.calibrations, *studies) for task in rule.by_name.values()
        )

    @property
    def outputs(self) -> list[str]:
        tasks = (*self.tasks(), *self.report.by_name.values())
        return [*self.fingerprints, *(output for task in tasks for output in task.outputs)]

    @property
    def user_files(self) -> list[Path]:
        return [Path(file) for task in self.tasks() for file in task.settings.get("files", ())]

    def fingerprint(self, name: str, settings: Any) -> str:
        """An empty input that is new whenever the settings are, for a job whose outputs have fixed names."""
        self.fingerprints.append(f"{self.work}/fingerprints/{name}.{digest(settings)}")
        return self.fingerprints[-1]

    def download(self, download: Download, mirror: str | None) -> Task:
        name = download.name.removesuffix(".gz")
        outputs = [f"{self.work}/download/{name}", f"{layout.DOWNLOADS}/{name}"]
        return self.downloads.by_name.setdefault(
            name, Task([], outputs, {**asdict(download), "mirror": mirror})
        )

    def calibration(self, values: Mapping[str, Any]) -> str:
        name = f"{slug(values['name'])}.{digest(values)}"
        return self.calibrations.add(
            name, Task([], [f"{self.work}/calibration/{name}.json"], values)
        ).outputs[0]

    def _report(self) -> Task:
        unused = _unused_inputs(self.run, self.user_files)
        if not self.steps:
            fix = (
                f"experiment={self.run.name} has nothing to do. Give it files to read with inputs.dir=FOLDER."
            )
            raise InputError("\n".join([fix, *unused.values()]))
        settings = {
            "config": self.run.to_config(),
            "folder": str(self.run.folder),
            "notes": list(self.run.notes),
            "studies": {study.experiment.name: study.made_files() for study in self.studies if study.made},
            "jobs": [task.outputs[0] for step in self.steps for task in step.by_name.values()],
            "downloads": {
                one.settings["url"]: one.settings["content_sha256"] for one in self.downloads.by_name.values()
            },
            "unused": unused,
            "code": drawing_digest(),
        }
        shown = (rule for study in self.studies for rule in (*study.tables, study.figures))
        inputs = [output for rule in shown for task in rule.by_name.values() for output in task.outputs]
        outputs = [f"{self.run.folder}/{name}" for name in layout.REPORT_FILES]
        return Task([*inputs, self.fingerprint("report", settings)], outputs, settings)


class StudyPlan:
    """The jobs of one study. A file in `.work` is named with a digest of its settings, so none is stale."""

    def __init__(self, plan: RunPlan, experiment: Experiment) -> None:
        self._plan, self.experiment, self.study = plan, experiment, load_study(experiment.study)
        self.name = slug(experiment.name)
        self._prefix = f"{self.name}_" if len(plan.run.experiments) > 1 else ""
        self.made: dict[str, Table] = {}
        self._shard_folders: dict[tuple[str, str], str] = {}  # by table and shard
        active: list[tuple[Step, Sequence[Shard]]] = []
        for step in _in_order(self.study.steps):
            shards = step.shards(experiment) if step.shards else [Shard("")]
            if shards and (not step.reads or any(table.name in self.made for table in step.reads)):
                active.append((step, shards))
                self.made |= {table.name: table for table in step.makes}
        self.in_order: list[RuleTasks] = []
        parts: dict[str, list[str]] = {name: [] for name in self.made}
        for position, (step, shards) in enumerate(active):
            self.in_order.append(rule := self._step(step, shards))
            made_later = {table.name for later, _ in active[position + 1 :] for table in later.makes}
            for table in step.makes:
                parts[table.name] += [task.outputs[0] for task in rule.by_name.values()]
                self.in_order += [] if table.name in made_later else [self._table(table, parts[table.name])]
        self.steps, self.tables = (
            [one for one in self.in_order if bool(one.stage) == is_step] for is_step in (True, False)
        )
        self._drawn = [figure for figure in self.study.figures if figure.table.name in self.made]
        self.figures = RuleTasks(f"{self.name}_figures")
        for figure in self._drawn:
            self.figures.add(self._file_name(figure.name), self._figure(figure))

    def made_files(self) -> dict[str, Any]:
        return {
            "tables": {table.name: self._stored(table) for table in self.study.tables},
            "figures": {figure.name: self._figure_stem(figure) for figure in self._drawn},
        }

    def _file_name(self, name: str) -> str:
        return self._prefix + slug(name)

    def _figure_stem(self, figure: Figure) -> str:
        return f"{self._plan.run.folder}/figures/{self._file_name(figure.name)}"

    def _table_stem(self, table: Table) -> str:
        folder = self._plan.work if table.is_intermediate else self._plan.run.folder
        return f"{folder}/tables/{self._file_name(table.name)}"

    def _stored(self, table: Table) -> dict[str, Any]:
        """A table's schema, and its file unless no step makes it in this run."""
        columns = table.columns(self.experiment) if callable(table.columns) else table.columns
        return {
            "name": table.name,
            "columns": [[name, _STORED_TYPES.get(kind, kind)] for name, kind in columns.items()],
            "path": f"{self._table_stem(table)}.parquet" if table.name in self.made else None,
        }

    def _config(self, step: Step, shard: Shard) -> dict[str, Any]:
        """The part of the config that this job is given."""
        is_ingestion = step.stage == "ingest"
        uses = ("inputs", "params") if step.uses is None and is_ingestion else step.uses
        uses = uses if uses is None else (*uses, *shard.uses)
        is_buying = any(
            value for key in Search.BUYING_KEYS for value in self.experiment.axis(f"search.{key}", None)
        )
        if (
            uses
            and "scenario" in uses
            and (is_buying or "cost" in self.experiment.axis("search.objective", None))
        ):
            uses = (*uses, "cost")  # prices then choose the plan
        given = self.experiment.limited_to(uses, shard.axes)
        definitions = {} if is_ingestion else definitions_of(given, plain(shard.args))
        calibrations = definitions.pop("calibration", {})
        if definitions:  # so that the job composes nothing
            gpus = sorted(definitions["hardware"].keys() & packaged_files("hardware").keys())
            definitions[DATASHEETS] = {gpu: packaged_catalogue().definition("hardware", gpu) for gpu in gpus}
        return {
            "experiment": {"name": given.name, **given.settings(), "study": given.study},
            "uses": plain(uses),
            "withheld_axes": [key for key in self.experiment.grid.axes if key not in given.grid.axes],
            "config_dir": plain(given.config_dir),
            "definitions": definitions or None,
            "calibrations": {name: self._plan.calibration(values) for name, values in calibrations.items()},
            "named_files": file_stamps(files_named_in([given.settings(), definitions])),
        }

    def _reads(self, step: Step, shard: Shard) -> tuple[list[dict[str, Any]], list[str]]:
        """The tables that a job reads, and the outputs of other rules that hold them."""
        tables = [self._stored(table) for table in step.reads]
        if not step.reads_own_shard:
            return tables, [table["path"] for table in tables if table["path"]]
        folders = [self._shard_folders[table.name, shard.name] for table in step.reads]
        for table, folder in zip(tables, folders, strict=True):
            table["path"] = f"{folder}/{slug(table['name'])}.parquet"
        return tables, folders

    def _step(self, step: Step, shards: Sequence[Shard]) -> RuleTasks:
        rule = RuleTasks(f"{self.name}_{step.name}", step.stage, kept_files=plain(shards[0].writes))
        mirror = self.experiment.choices.get("inputs.mirror")
        makes = [self._stored(table) for table in step.makes]
        for shard in shards:
            downloads = [self._plan.download(download, mirror).outputs for download in shard.downloads]
            reads, inputs = self._reads(step, shard)
            settings: dict[str, Any] = self._config(step, shard) | {
                "function": _reference(step.run),
                "params": _reference(self.study.params) if self.study.params else None,
                "reads": reads,
                "makes": makes,
                "code": model_digest(),
                "shard": shard.name,
                "args": plain(shard.args),
                "files": plain(shard.files),
                "file_stamps": file_stamps(shard.files),
                "downloads": [file for _, file in downloads],
            }
            inputs += [*settings["calibrations"].values(), *(checked for checked, _ in downloads)]
            inputs += [file for file in map(str, shard.files) if layout.can_be_an_input(file)]
            name = f"{slug(shard.name) or 'all'}.{digest(settings)}"
            folder = f"{self._plan.work}/{rule.rule}/{name}"
            rule.add(name, Task(inputs, [folder, *rule.kept_files], settings))
            self._shard_folders |= {(table.name, shard.name): folder for table in step.makes}
        return rule

    def _table(self, table: Table, parts: list[str]) -> RuleTasks:
        name = self._file_name(table.name)
        outputs = [self._table_stem(table) + suffix for suffix in layout.TABLE_SUFFIXES]
        inputs = [*parts, self._plan.fingerprint(name, parts)]
        task = Task(inputs, outputs, {"table": table.name, "parts": parts})
        return RuleTasks(f"{name}_table", by_name={"": task})

    def _figure(self, figure: Figure) -> Task:
        table = self._stored(figure.table)
        settings = {"function": _reference(figure.draw), "title": figure.title, "basis": figure.basis}
        outputs = [self._figure_stem(figure) + suffix for suffix in layout.FIGURE_SUFFIXES]
        return Task([table["path"]], outputs, settings | {"table": table, "code": drawing_digest()})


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
