"""Several files that describe one job, read once and then combined under the user's overrides."""

import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from rackcast.models.errors import InputError
from rackcast.traces.files import read_text
from rackcast.traces.formats import hf_config
from rackcast.traces.jobs.cluster import read_surroundings
from rackcast.traces.jobs.job import Job, Settings
from rackcast.traces.jobs.logs import Log, kind_of_log
from rackcast.traces.jobs.notes import notes_in
from rackcast.traces.jobs.sources import ENGINES, TRAINERS, Source, read_command, read_config, syntax_of
from rackcast.traces.reading import Probe
from rackcast.traces.shell.script import Script
from rackcast.traces.shell.slurm import header_of

# The module that reads each kind.
_READERS = {
    "megatron": "megatron",
    "torchtitan": "torchtitan",
    "verl": "verl",
    **dict.fromkeys(ENGINES, "engines"),
    **dict.fromkeys((*TRAINERS, "accelerate", "deepspeed"), "trainer"),
}
_ADDRESSES = re.compile(r"PORT|RANK|_ID$|NODEID|PROCID|TIMEOUT|CONNECTIONS")


def _inside(path: Path) -> list[Path]:
    """A folder is a checkpoint, or one that --launch wrote."""
    if not path.is_dir():
        return [path]
    if found := sorted(path.glob("*.sbatch")) or sorted(path.glob("config.json")):
        return found
    raise InputError(
        f"{path} is a folder with no config.json or .sbatch file. Give --like each file to read."
    )


def _without_model(settings: Settings) -> Settings:
    return {
        key: value
        for key, value in settings.items()
        if key == "model.max_context" or not key.startswith("model")
    }


class JobFiles:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.kinds: dict[str, str] = {}  # of each file that is read
        self._sources: list[Source] = []
        self._log: Log | None = None
        self._checkpoint: Settings = {}
        self._notes: Settings = {}
        self._assumed: list[str] = []
        scripts = [path for given in dict.fromkeys(paths) for path in _inside(given) if not self._read(path)]
        self._read_scripts(scripts)
        linked = (one for source in self._sources for one in source.with_linked() if not one.is_missing)
        self.kinds = {str(one.path): one.kind for one in linked} | self.kinds

    def _read(self, path: Path) -> bool:
        """Anything but a script."""
        probe = Probe(path)
        is_script = probe.text.startswith("#!")
        if not is_script and (kind := kind_of_log(path)):
            if self._log:
                raise InputError(
                    f"{self._log.path} and {path} are both logs. Give one, or calibrate to them all."
                )
            self._log, self.kinds[str(path)] = Log(path, kind), kind
        elif hf_config.recognise(probe):
            hf_config.read_model(path)
            self._checkpoint = {"model": "hf_config", "model.path": str(path.absolute())}
            self.kinds[str(path)] = hf_config.FORMAT.kind
        elif not is_script and (syntax_of(probe.text) or path.suffix in (".json", ".yaml", ".yml", ".toml")):
            self._sources.append(read_config(path))
            self._notes |= notes_in(probe.text)
        else:
            return False
        return True

    def _read_scripts(self, paths: Sequence[Path]) -> None:
        """Slurm's come first, as they may start the others and give them their nodes."""
        headers = {path: header_of(read_text(path)) for path in paths}
        followed: set[Path] = set()
        header: Mapping[str, str] = {}
        for path in sorted(paths, key=lambda path: not headers[path]):
            if path.resolve() in followed:
                continue
            script = Script(path, header := headers[path] or header)
            followed |= {one.resolve() for one in script.paths}
            found = [one for command in script.commands if (one := read_command(command, script.written))]
            if not found and not (headers[path] and len(paths) > 1):
                raise InputError(
                    f"{path} starts no job that --like knows: Megatron, torchtitan, Transformers, TRL, "
                    "Axolotl, LLaMA-Factory, verl, vLLM, SGLang or TensorRT-LLM. If it runs another script, "
                    "put that one beside it. If it needs arguments, give a file that has the whole call."
                )
            self._take(script, found)

    def _take(self, script: Script, found: list[Source]) -> None:
        if found and found[0].kind not in ENGINES:
            if any(source.values != found[0].values for source in found):
                self._assumed.append(
                    f"The job is the first of the {len(found)} that it starts: {found[0].origin}."
                )
            found = found[:1]
        self._sources += [source for source in found if source.kind == found[0].kind]
        for path in script.paths:
            self._notes |= notes_in(read_text(path))
            self.kinds[str(path)] = found[0].kind if found else "slurm"
        defaults = [
            f"{'$' * name.isdecimal()}{name}={value}"
            for name, value in script.variables.defaults.items()
            if re.fullmatch("[0-9]+", value) and not _ADDRESSES.search(name)
        ]
        if defaults:
            self._assumed.append(f"Variables have the script's defaults: {' '.join(defaults)}.")
        self._assumed += [
            f"{command.path}, line {command.line} is no part of a command, as no backslash leads to it."
            for command in script.commands
            if command.words[0].startswith("--")
        ]

    def _reader(self) -> str:
        """DeepSpeed's config goes with Megatron too."""
        main = [source for source in self._sources if source.kind != "deepspeed"] or self._sources
        families = {
            source.kind if source.kind in ENGINES else _READERS[source.kind]: source for source in main
        }
        if len(families) > 1:
            first, second = list(families.values())[:2]
            raise InputError(
                f"{first.origin} is for {first.kind}, and {second.origin} for {second.kind}. "
                "Give one job's files."
            )
        return _READERS[main[0].kind]

    def job(self, given: Mapping[str, Any], models: Mapping[str, Mapping[str, Any]]) -> Job:
        """A log says what ran, so it overrules the scripts. A config.json overrules any other shape."""
        logged = Job({**self._checkpoint, **given}, models)
        if self._log:
            self._log.read(logged)
        known = {**self._notes, **logged.settings, **self._checkpoint, **given}
        job = Job(
            known,
            models,
            assumed=list(self._assumed),
            measured=logged.measured,
            logged_keys=[*logged.settings],
        )
        if self._sources:
            import_module(f"rackcast.traces.jobs.{self._reader()}").read(job, self._sources)
        for source in self._sources:
            read_surroundings(job, source)
        job.questions = logged.questions | job.questions
        differing = [
            f"{key}={value}"
            for key, value in logged.settings.items()
            if job.settings.get(key, value) != value and not key.startswith("model")
        ]
        if differing:
            job.assumed.append(f"Where the files differ, the log is right: {' '.join(differing)}.")
        if self._log:  # what it leaves out was off
            job.settings = {key: value for key, value in job.settings.items() if not key.startswith("plan.")}
        for settings in (self._notes, logged.settings, self._checkpoint):
            job.assumed_keys = [key for key in job.assumed_keys if key not in settings]
            replaces_model = {"model", "model.layers"} & settings.keys()
            job.settings = (_without_model(job.settings) if replaces_model else job.settings) | settings
        job.assumed = list(dict.fromkeys(logged.assumed + job.assumed))
        job.unmodelled = list(dict.fromkeys(logged.unmodelled + job.unmodelled))
        return job
