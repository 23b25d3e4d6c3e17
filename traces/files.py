"""Open users' files, within limits."""

import gzip
import json
import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from charset_normalizer import from_bytes

from rackcast.models.errors import InputError
from rackcast.models.units import GIB, MIB
from rackcast.traces.outputs import note_input

MAX_UNPACKED_BYTES = 8 * GIB
# Tables and logs are held whole, at several times their size. Execution traces are streamed.
MAX_TEXT_BYTES = 512 * MIB
# Real traces pack 10 to 40 times. Deflate's ceiling, about 1,030, is reached only by one byte repeated.
MAX_PACKING_RATIO = 500
MAX_LINES = 3_000_000  # of a log or a table, unless its kind has its own limit
MAX_NESTING = 100
HEAD_BYTES = 256 * 1024
LOG_HEAD_BYTES = 16 * MIB

_CHUNK_BYTES = 16 * MIB
_GZIP_MAGIC = b"\x1f\x8b"
# Left to choose among all code pages, the detector reads a short Western name as Baltic or Chinese.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_NOT_JSON_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


@contextmanager
def open_bytes(path: Path) -> Iterator[BufferedIOBase]:
    """The file's content, unpacked if gzipped. Faults while reading become `InputError`."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file.")
    if not path.is_file():
        cause = "is not a regular file. Save its content to one" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}.")
    note_input(path)
    try:
        with path.open("rb") as raw:
            yield gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == _GZIP_MAGIC else raw
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a truncated or damaged gzip file ({error}). Copy it again.") from None
    except PermissionError:
        raise InputError(f"{path} can't be read: permission denied.") from None


def read_head(path: Path, size_bytes: int = HEAD_BYTES) -> bytes:
    """The first bytes of the unpacked content: enough to tell its format."""
    with open_bytes(path) as stream:
        return stream.read(size_bytes)


def read_chunks(
    path: Path, most_bytes: int = MAX_UNPACKED_BYTES, whole: bool = False, chunk_bytes: int = _CHUNK_BYTES
) -> Iterator[bytes]:
    """The unpacked content in pieces, or a plain file `whole`. Refuses an empty file, or one too large."""
    unpacked_bytes = 0
    with open_bytes(path) as stream:
        stored_bytes = path.stat().st_size
        chunk_bytes = max(chunk_bytes, stored_bytes if whole and stored_bytes <= most_bytes else 0)
        while chunk := stream.read(chunk_bytes):
            unpacked_bytes += len(chunk)
            consumed_bytes = os.lseek(stream.fileno(), 0, os.SEEK_CUR)
            limit_bytes = min(most_bytes, _CHUNK_BYTES + MAX_PACKING_RATIO * consumed_bytes)
            if max(unpacked_bytes, stored_bytes) > limit_bytes:
                raise InputError(
                    f"{path} unpacks to more than the limit of {most_bytes / GIB:g} GiB, or "
                    f"{MAX_PACKING_RATIO} times its size. Record a shorter window, or split the file."
                )
            yield chunk
    if not unpacked_bytes:
        raise InputError(f"{path} is empty. Export or copy it again.")


def read_bytes(path: Path) -> bytes:
    return b"".join(read_chunks(path, MAX_TEXT_BYTES, whole=True))


@contextmanager
def unpacked_path(path: Path) -> Iterator[Path]:
    """A path to the unpacked content, for libraries that open files themselves. Treat it as read-only."""
    with open_bytes(path) as stream:
        packed = isinstance(stream, gzip.GzipFile)
    if not packed:
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="rackcast-") as folder:
        copy = Path(folder) / "unpacked"
        with copy.open("wb") as target:
            target.writelines(read_chunks(path))
        yield copy


def as_utf8(data: bytes) -> bytes:
    """Text in UTF-8 with plain line ends, or nothing if the bytes are not text."""
    decoded = str(
        from_bytes(data, cp_isolation=_ENCODINGS, threshold=1.0, preemptive_behaviour=False).best() or ""
    )
    del data  # so that two copies are held, and not three
    text = decoded.removeprefix("\ufeff").encode()
    # Logs on network file systems can hold a stray zero byte, so one doesn't decide.
    if text.count(0, 0, 4096) > min(len(text), 4096) / 100:
        return b""
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def read_utf8(path: Path, most_lines: int = MAX_LINES) -> bytes:
    text = as_utf8(read_bytes(path))
    if not text:
        raise InputError(f"{path} is not a text file. Save it as plain text or CSV, in UTF-8.")
    if text.isspace():
        raise InputError(f"{path} is empty. Export or copy it again.")
    if text.count(b"\n") > most_lines:
        raise InputError(f"{path} has more than {most_lines:,} lines, which is the limit. Give a part of it.")
    return text


def as_text(utf8: bytes) -> str:
    """The decoded text, with plain spaces for the no-break ones that copying from a web page leaves."""
    return utf8.decode().replace("\u00a0", " ")


def read_text(path: Path) -> str:
    return as_text(read_utf8(path))


def check_nesting(data: bytes, path: Path) -> None:
    """Refuse JSON that is nested past the limit, before a recursive parser meets it."""
    unescaped = re.sub(rb"\\.", b"", data) if b"\\" in data else data
    marks = np.frombuffer(unescaped.translate(None, _NOT_JSON_STRUCTURE), np.uint8)
    is_quote = marks == ord('"')
    brackets = marks[~(is_quote | np.logical_xor.accumulate(is_quote))]
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    if np.cumsum(np.where(opens, np.int8(1), np.int8(-1)), dtype=np.int32).max(initial=0) > MAX_NESTING:
        raise InputError(f"{path} is nested more than {MAX_NESTING} levels deep, which is the limit.")


def read_json(path: Path) -> Any:
    """A small JSON file. A key given twice with different values is refused."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if found.setdefault(key, value) is not value and found[key] != value:
                raise InputError(f"{path} gives {key!r} twice, with different values. Keep one.")
        return found

    text = read_utf8(path)
    check_nesting(text, path)
    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        cut = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        cause = "the file ends early, so copy it again" if cut else error.msg.lower()
        raise InputError(f"{path}, line {error.lineno}: not valid JSON: {cause}.") from None
