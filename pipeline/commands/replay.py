"""Replay a recorded trace, as it ran or under changes.

PATH is a Kineto, Nsight or Chakra file, or a folder with one for each rank. Overrides are changes from the
recorded cluster: hardware, topology, security, cooling and replay keys.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from rich.console import Console

from rackcast.models.errors import InputError
from rackcast.models.simulation.replay.rebuild import rebuild
from rackcast.models.simulation.replay.run import replay as replay_job
from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.config.catalogue import open_catalogue
from rackcast.pipeline.config.overrides import Sweep, parse_overrides
from rackcast.pipeline.config.scenarios import build_scenario
from rackcast.pipeline.output import show_result
from rackcast.pipeline.replaying.assumptions import assumptions
from rackcast.pipeline.replaying.cluster import DESCRIBING_KEYS, RecordedCluster
from rackcast.pipeline.replaying.fields import job_fields, rank_rows
from rackcast.pipeline.sweeps import Result, add_overrides, each_point
from rackcast.traces.recordings import read_job

SWEEP_COLUMNS = ("recorded_s", "replayed_s", "limited_by", "limiting_rank", "energy_j")


def replay(
    path: Path | str,
    *overrides: str,
    timeline: Path | str | None = None,
    config_dir: Path | str | None = None,
) -> Result | list[Result]:
    """The recorded and replayed spans, where the time went, and what limits the job."""
    given, catalogue = parse_overrides(overrides), open_catalogue(config_dir)
    given.pop("paired", None)
    describing = {key: value for key, value in given.items() if key in DESCRIBING_KEYS}
    for key in (key for key, value in describing.items() if isinstance(value, Sweep)):
        raise InputError(f"{key} describes the recording, so it can't be swept. Give one value, or a [list].")
    patterns = build_scenario(describing, catalogue).replay.communication_kernels
    job = read_job(Path(path).expanduser())
    cluster = RecordedCluster.of(job, describing, catalogue)
    defaults = cluster.defaults_under(given)
    rebuilt = rebuild(job, patterns)

    def answer(scenario: Scenario) -> Result:
        result = replay_job(rebuilt, scenario, cluster.scenario)
        return {
            **job_fields(result),
            "recorded_hardware": cluster.scenario.hardware.name if cluster.gpu_is_known else None,
            "breakdown_s": result.breakdown_s,
            "critical_path_s": result.diagnosis.critical_path_s,
            "ranks": rank_rows(result),
            "warnings": assumptions(rebuilt, cluster, scenario),
        }

    return each_point(answer, [defaults, *overrides], config_dir, single="--timeline" if timeline else None)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a trace, gzipped or not, or a folder of ranks")
    add_overrides(parser)
    parser.add_argument("--timeline", metavar="FILE", help="write the replay as a Chrome trace, for Perfetto")


def run(args: Namespace) -> Result | list[Result]:
    return replay(args.path, *args.overrides, timeline=args.timeline, config_dir=args.config_dir)


def _flat(rank: dict[str, Any]) -> dict[str, Any]:
    parts = {f"{name}_s": seconds for name, seconds in rank["breakdown_s"].items()}
    return {**{key: value for key, value in rank.items() if key != "breakdown_s"}, **parts}


def show(result: Result | list[Result], console: Console) -> None:
    if isinstance(result, list):
        show_result(result, console, SWEEP_COLUMNS)
        return
    console.print(result["diagnosis"], style="bold", soft_wrap=True)
    shown = {key: value for key, value in result.items() if key != "diagnosis"}
    show_result(shown | {"ranks": [_flat(rank) for rank in result["ranks"]]}, console)
