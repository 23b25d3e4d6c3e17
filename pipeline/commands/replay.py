"""Replay a recorded trace, as it ran or under changes.

PATH is a Kineto, Nsight or Chakra file, or a folder with one for each rank. Overrides are changes from the
recorded cluster: hardware, topology, security, cooling and replay keys.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rich.console import Console

from rackcast.models.power.fields import power_warnings, track_fields
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.security import Security
from rackcast.pipeline.config.catalogue import open_catalogue
from rackcast.pipeline.config.overrides import parse_overrides
from rackcast.pipeline.output import plain, print_rows, print_warnings, show_result
from rackcast.pipeline.replaying.diagnosis import (
    NO_ROOFLINE,
    diagnosis_fields,
    diagnosis_tables,
    lacks_rooflines,
)
from rackcast.pipeline.replaying.fields import job_fields, rank_rows, security_fields, with_flat_breakdown
from rackcast.pipeline.replaying.replayer import Replayer
from rackcast.pipeline.report.answer.request import ReportRequest, add_report_argument
from rackcast.pipeline.sweep_display import show_sweep
from rackcast.pipeline.sweeps import Result, add_overrides, each_point
from rackcast.traces.outputs import note_input, protecting_inputs
from rackcast.traces.recordings.jobs import read_job
from rackcast.traces.recordings.timeline import write_replay_timeline

SWEEP_COLUMNS = ("recorded_s", "replayed_s", "limited_by", "limiting_rank", "energy_j")


@protecting_inputs()
def replay(
    path: Path | str,
    *overrides: str,
    timeline: Path | str | None = None,
    report: Path | str | None = None,
    config_dir: Path | str | None = None,
) -> Result | list[Result]:
    """The recorded and replayed spans, where the time went, and what limits the job."""
    path, given = Path(path).expanduser(), parse_overrides(overrides)
    note_input(path)
    page = ReportRequest(report, ["replay", str(path), *overrides], timeline, config_dir=config_dir)
    replayer = Replayer.of(read_job(path), given, open_catalogue(config_dir))
    cluster = replayer.cluster
    defaults = cluster.defaults_under(given)

    def answer(scenario: Scenario) -> Result:
        result, tracks, warnings = replayer.with_power(scenario)
        power: Result = plain(track_fields(tracks, scenario.replay.tokens))
        if cluster.gpu_is_known:
            warnings += power_warnings(scenario, tracks.thermally_throttled)
        else:
            power = dict.fromkeys(power)
        if timeline:
            counters = tracks.counters(result.timelines) if cluster.gpu_is_known else {}
            write_replay_timeline(Path(timeline).expanduser(), result, scenario, counters)
        security: Result = {}
        if scenario.security.enabled:
            unsecured, _ = replayer.replay(scenario.changed(security=Security()))
            security = security_fields(result, unsecured, scenario)
        return {
            **job_fields(result),
            **security,
            "recorded_hardware": cluster.scenario.hardware.name if cluster.gpu_is_known else None,
            **power,
            "breakdown_s": result.breakdown_s,
            "critical_path_s": result.diagnosis.critical_path_s,
            "ranks": rank_rows(result),
            **diagnosis_fields(result, cluster),
            "warnings": warnings,
        }

    single = "--timeline" if timeline else None
    return page.written(each_point(page.watching(answer), [defaults, *overrides], config_dir, single))


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a trace, gzipped or not, or a folder of ranks")
    add_overrides(parser, shows_config=False)
    add_report_argument(parser)
    parser.add_argument("--timeline", metavar="FILE", help="write the replay as a Chrome trace, for Perfetto")


def run(args: Namespace) -> Result | list[Result]:
    return replay(
        args.path, *args.overrides, timeline=args.timeline, report=args.report, config_dir=args.config_dir
    )


def show(result: Result | list[Result], console: Console) -> None:
    if isinstance(result, list):
        show_sweep(result, console, SWEEP_COLUMNS)
        return
    console.print(result["diagnosis"], style="bold", soft_wrap=True)
    apart = ("diagnosis", "operators", "gaps", "advice", "warnings")
    shown = {key: value for key, value in result.items() if key not in apart}
    show_result(shown | {"ranks": [with_flat_breakdown(rank) for rank in result["ranks"]]}, console)
    for title, rows in diagnosis_tables(result).items():
        print_rows(console, rows, title)
    if lacks_rooflines(result):
        console.print(NO_ROOFLINE)
    print_warnings(console, result["warnings"])
