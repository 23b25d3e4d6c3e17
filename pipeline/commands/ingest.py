"""Detect, read and summarise files or folders.

Formats are told by content. A file that you name must be readable. In a folder, one that isn't is listed
with its error, and the rest are still read.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from rackcast.models.errors import InputError
from rackcast.pipeline.output import plain, print_fields, print_rows, print_warnings, progress
from rackcast.traces.detection import Ingested, all_formats, find_inputs, read_input
from rackcast.traces.reading import Format

MAX_COLUMNS = 7  # in the table of several files; --json has them all
MAX_ERRORS_SHOWN = 10


def _job_format() -> Format:
    """It needs the catalogue's models, so it is not one of `all_formats`."""
    from rackcast.pipeline.jobs.summary import FORMAT  # slow to import

    return FORMAT


def _entries(item: Ingested) -> Iterator[dict[str, Any]]:
    identity = {"file": str(item.path), "kind": item.kind}
    if item.reading is None:
        yield {**identity, "error": item.error}
        return
    for summary in item.reading.summaries:
        yield plain({**identity, **summary, "warnings": list(item.reading.warnings)})


def _summarise(path: Path) -> list[dict[str, Any]]:
    inputs = list(find_inputs(path))
    if not inputs:
        raise InputError(f"{path} holds no files.")
    entries = [
        entry for found in progress(inputs, "Reading") for entry in _entries(read_input(found, _job_format))
    ]
    if all("error" in entry for entry in entries):
        raise InputError("\n".join(entry["error"] for entry in entries[:MAX_ERRORS_SHOWN]))
    return entries


def ingest(*paths: Path | str) -> list[dict[str, Any]]:
    """One summary for each file, with its `file` and `kind`. An Nsight file has one for each device."""
    return [entry for path in paths for entry in _summarise(Path(path).expanduser())]


def _formats_help() -> str:
    return "".join(
        sorted(f"  {known.kind:<19}{known.description}\n" for known in (*all_formats(), _job_format()))
    )


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, gzipped or not, or a folder")
    options_help = parser.format_help
    # Listing the formats imports every reader, so it waits for --help.
    parser.format_help = lambda: f"{options_help()}\nformats:\n{_formats_help()}"  # type: ignore[method-assign]


def run(args: Namespace) -> list[dict[str, Any]]:
    return ingest(*args.paths)


def _is_single(value: object) -> bool:
    return not isinstance(value, dict | list)


def _tables_in(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in entry.items()
        if value and (isinstance(value, dict) or (isinstance(value, list) and not _is_single(value[0])))
    }


def _show_tables(entry: Mapping[str, Any], console: Console, note: str = "") -> None:
    for title, table in _tables_in(entry).items():
        if isinstance(table, dict):
            print_fields(console, table, title + note)
        else:
            print_rows(console, table, title + note)


def _show_one(entry: Mapping[str, Any], console: Console) -> None:
    apart = {"warnings", *_tables_in(entry)}
    print_fields(console, {key: value for key, value in entry.items() if key not in apart})
    _show_tables(entry, console)


def show(result: list[dict[str, Any]], console: Console) -> None:
    read = [entry for entry in result if "error" not in entry]
    for kind in dict.fromkeys(entry["kind"] for entry in read):
        entries = [entry for entry in read if entry["kind"] == kind]
        if kind == "job":
            from rackcast.pipeline.jobs.display import show_job

            for entry in entries:
                show_job(entry, f"{', '.join(entry['files'])} ({entry['framework']})", console)
            continue
        if len(entries) == 1:
            _show_one(entries[0], console)
            continue
        columns = [key for key, value in entries[0].items() if key != "kind" and _is_single(value)]
        print_rows(
            console, [{key: entry.get(key) for key in columns[:MAX_COLUMNS]} for entry in entries], kind
        )
        if "time_by_class_us" in entries[0]:  # the ranks of a job are much alike
            _show_tables(entries[0], console, " (first row)")
    print_warnings(console, (f"{entry['file']}: {text}" for entry in read for text in entry["warnings"]))
    for entry in result:
        if "error" in entry:
            console.print(f"not read: {entry['error']}", style="red", soft_wrap=True)
