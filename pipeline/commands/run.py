"""Run an experiment, from any folder: tables, figures and a report in ./results.

rackcast run experiment=codesign hardware=h200_sxm
rackcast run experiment=smoke -- --cores 1 --dry-run     (what follows -- goes to Snakemake)
"""

import json
import re
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from rich.console import Console

from rackcast.models.errors import InputError
from rackcast.pipeline.config.overrides import absolute_path
from rackcast.pipeline.output import print_warnings
from rackcast.pipeline.report.index import write_index
from rackcast.pipeline.report.marks import marks
from rackcast.pipeline.sweeps import add_overrides, scenario_config
from rackcast.pipeline.workflow import layout
from rackcast.pipeline.workflow.folder import failure_advice, lock
from rackcast.pipeline.workflow.run import requested_run
from rackcast.pipeline.workflow.sources import ROOT
from rackcast.traces.outputs import write_text

TAKES_PASSTHROUGH = True
_CHATTER = re.compile(
    r"Select jobs|Execute \d+ jobs|Finished jobid|\[\w{3} \w{3} .*\]$|Using |Assuming |Touching "
    r"|rackcast: .* same command resumes|Provided cores|Rules claiming|Complete log|Building DAG|$"
)


def run_experiment(
    *overrides: str,
    name: str | None = None,
    repeat: Path | str | None = None,
    config_dir: Path | str | None = None,
    snakemake_options: Sequence[str] = (),
) -> dict[str, Any]:
    """Runs `experiment=NAME`, or repeats a saved config.yaml. Returns its folder, report and findings."""
    request = _request(overrides, name, repeat, config_dir)
    folder = (asked := requested_run(request)).folder
    # Waiting here, and not in Snakemake, lets it see what the other run has finished.
    with nullcontext() if _only_shows(snakemake_options) else lock(asked, "command"):
        _call_snakemake(request, folder, snakemake_options)
    report, manifest_path = folder / "report.html", folder / "manifest.json"
    if not manifest_path.exists() or _only_shows(snakemake_options):
        return {"folder": str(folder), "report": None, "findings": [], "problems": {}}
    write_index()
    manifest = json.loads(manifest_path.read_bytes())
    return {
        "folder": str(folder),
        "report": str(report),
        **{k: manifest[k] for k in ("findings", "problems")},
    }


def _request(
    overrides: Sequence[str], name: str | None, repeat: Path | str | None, config_dir: Path | str | None
) -> dict[str, Any]:
    paths = {
        key: path and absolute_path(path) for key, path in (("from", repeat), ("config_dir", config_dir))
    }
    return {"overrides": list(overrides), "name": name, **paths}


def config(args: Namespace) -> dict[str, Any]:
    """For each experiment, every key of its first point, and then its own settings."""
    configs = {}
    for one in requested_run(_request(args.overrides, args.name, args.repeat, args.config_dir)).experiments:
        configs[one.name] = scenario_config(one.scenario(next(one.grid.points()))) | one.to_config()
    return configs if len(configs) > 1 else configs.popitem()[1]


def _call_snakemake(request: dict[str, Any], folder: Path, options: Sequence[str]) -> None:
    for option in ("--config", "-C", "--configfile", "--configfiles", "--directory", "-d"):
        if option in options:
            raise InputError(
                f"{option} can't follow `--`. Put KEY=VALUE before it, and run in the folder you want."
            )
    # In a file, unlike on Snakemake's command line, any override arrives unchanged.
    request_path = Path(".snakemake/rackcast") / f"{layout.digest(request)}.json"
    write_text(request_path, json.dumps(request))
    only_shows = _only_shows(options)
    command = [
        *(sys.executable, "-P", "-m", "rackcast.pipeline.workflow.snakemake_main"),
        *(() if only_shows else ("--quiet", "rules", "host")),
        *("--configfile", str(request_path), "--snakefile", str(ROOT / "Snakefile")),
        *(() if "--workflow-profile" in options else ("--workflow-profile", str(ROOT / "profiles/default"))),
        *options,
    ]
    (folder / layout.BAD_INPUT).unlink(missing_ok=True)
    code = _call_showing(command) if only_shows else _call_quietly(command)
    if code and (folder / layout.BAD_INPUT).exists():
        raise InputError((folder / layout.BAD_INPUT).read_text(encoding="utf-8"))
    if code == 2:
        raise InputError("The run did not start, for the reason above.")
    if code:
        raise ChildProcessError(failure_advice(folder))


def _call_showing(command: list[str]) -> int:
    """Through `print`, so that --json can keep the listing off standard output."""
    done = subprocess.run(command, stdout=subprocess.PIPE, errors="replace")
    print(done.stdout, end="")
    return done.returncode


def _call_quietly(command: list[str]) -> int:
    """Passes on Snakemake's progress and errors. Its own log, in .snakemake/log, has the rest."""
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    with subprocess.Popen(command, **pipes) as process:
        for line in process.stdout or ():
            if not _CHATTER.match(line):
                print(line, end="", file=sys.stderr, flush=True)
    return process.returncode


def _only_shows(options: Sequence[str]) -> bool:
    showing = {"-n", "-np", "--dry-run", "--dryrun", "--dag", "--rulegraph", "--filegraph", "--summary", "-S"}
    showing |= {"--list-rules", "--list", "-l"}
    return not showing.isdisjoint(options)


def add_arguments(parser: ArgumentParser) -> None:
    add_overrides(parser)
    parser.add_argument(
        "--name", help="the folder under ./results (default: from the experiment and overrides)"
    )
    parser.add_argument(
        "--from", dest="repeat", metavar="CONFIG", help="repeat the run that saved this config.yaml"
    )


def run(args: Namespace) -> dict[str, Any]:
    return run_experiment(
        *args.overrides,
        name=args.name,
        repeat=args.repeat,
        config_dir=args.config_dir,
        snakemake_options=args.passthrough,
    )


def show(result: dict[str, Any], console: Console) -> None:
    headlines = [finding for finding in result["findings"] if finding["headline"]]
    for finding in headlines:
        mark, *details = marks(finding["basis"], finding.get("evidence"))
        how = f": {', '.join(details)}" if details else ""
        console.print(f"- {finding['text']} ({mark}{how})", soft_wrap=True)
    print_warnings(console, (warning for finding in headlines for warning in finding.get("warnings", ())))
    left_out = result["problems"].items()
    print_warnings(console, (cause if file in cause else f"{file}: {cause}" for file, cause in left_out))
    if result["report"]:
        console.print(f"Report: {result['report']}", soft_wrap=True)
