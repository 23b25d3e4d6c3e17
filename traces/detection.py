"""Tell a file's format from its content, and read files and folders whatever they hold."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rackcast.models.errors import InputError
from rackcast.traces import formats
from rackcast.traces.formats import kineto
from rackcast.traces.reading import Format, Probe, Reading

MAX_FOLDER_DEPTH = 20
# Files that users are likely to give in place of one that we read.
_OTHER_KINDS = {
    b"PK\x03\x04": "is a zip archive or an Excel workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "is an Excel workbook. Save the sheet as CSV",
    b"NVIDIA Tegra Profiler Report": "is an Nsight report. Convert it with `nsys export --type sqlite`",
    b"version https://git-lfs": "is a Git LFS pointer. Fetch its content with `git lfs pull`",
    b"\x28\xb5\x2f\xfd": "is packed with zstd. Unpack it, or pack it with gzip",
    b"\xfd7zXZ": "is packed with xz. Unpack it, or pack it with gzip",
    b"PAR1": "is a Parquet file. Save the table as CSV",
    b"BZh": "is packed with bzip2. Unpack it, or pack it with gzip",
}


@dataclass(frozen=True)
class Ingested:
    """One input. Either `reading` is set, or `error` says why not."""

    path: Path
    kind: str | None
    reading: Reading | None = None
    error: str | None = None


@cache
def all_formats() -> tuple[Format, ...]:
    from rackcast.models.specs.base import plug_ins  # it brings pydantic

    return tuple(sorted(plug_ins(formats.__name__, "FORMAT"), key=lambda known: -known.priority))


def _formats_in_turn(last: Callable[[], Format] | None) -> Iterator[Format]:
    """The other readers take longer to import than a profiled job takes to read, so they wait."""
    yield kineto.FORMAT
    yield from all_formats()
    if last:
        yield last()


def _folder_format(folder: Path) -> Format | None:
    if not any(folder.glob("*.[cC][sS][vV]*")):
        return None
    return next((f for f in all_formats() if f.recognise_folder and f.recognise_folder(folder)), None)


def _why_unknown(probe: Probe) -> str:
    if not probe.head.strip():
        return "is empty. Export or copy it again"
    if probe.head[257:262] == b"ustar":
        return "is a tar archive. Unpack it"
    default = (
        "is in no format that Rackcast reads (see `rackcast ingest --help`). If a table, check its header"
    )
    return next((cause for magic, cause in _OTHER_KINDS.items() if probe.head.startswith(magic)), default)


def detect(path: Path, last: Callable[[], Format] | None = None) -> Format:
    """The format of a file, or of a folder that is one input. `last` gives one to try after the others."""
    if path.is_dir() and (folder_format := _folder_format(path)):
        return folder_format
    probe = Probe(path)
    found = next((known for known in _formats_in_turn(last) if probe.head and known.recognise(probe)), None)
    if found is None:
        raise InputError(f"{path} {_why_unknown(probe)}.")
    return found


def _visible_entries(folder: Path) -> list[Path]:
    try:
        entries = sorted(folder.iterdir())
    except PermissionError:
        raise InputError(f"{folder} can't be listed: permission denied.") from None
    return [entry for entry in entries if not entry.name.startswith(".") and entry.name != "__MACOSX"]


def find_inputs(path: Path, parents: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The path itself, or the inputs under a folder in name order. Hidden entries are passed over."""
    if not path.is_dir():
        yield path
        return
    if path.resolve() in parents:  # a link back up would never end
        return
    if len(parents) >= MAX_FOLDER_DEPTH:
        raise InputError(f"{path} is {MAX_FOLDER_DEPTH} folders deep, which is the limit.")
    entries = _visible_entries(path)
    if _folder_format(path):
        yield path
        entries = [entry for entry in entries if entry.is_dir()]
    for entry in entries:
        yield from find_inputs(entry, (*parents, path.resolve()))


def read_input(path: Path, last: Callable[[], Format] | None = None) -> Ingested:
    """Detect and read one input. A bad one comes back with its error, so that it stops no others."""
    kind = None
    try:
        found = detect(path, last)
        kind = found.kind
        return Ingested(path, kind, found.read(path))
    except InputError as error:
        return Ingested(path, kind, error=str(error))
