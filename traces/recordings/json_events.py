"""Decode the event list of a Chrome trace a batch at a time, so that memory stays flat."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import msgspec
from msgspec import Raw

from rackcast.models.errors import InputError
from rackcast.models.units import MIB
from rackcast.traces.files import read_chunks

MAX_EVENT_BYTES = 64 * MIB  # also bounds the header and the trailer

_BATCH_BYTES = MIB // 8  # the allocator reuses buffers this small, and takes fresh pages for larger ones
_CUTS_TRIED = 16
_LIST_START = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN_OBJECTS = re.compile(rb"\}\s*,\s*(?=\{)")
_NULL = Raw(b"null")


class Event(msgspec.Struct, gc=False):
    """Most events are passed over, so their numbers and arguments stay undecoded."""

    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: Raw = _NULL
    tid: Raw = _NULL
    ts: Raw = _NULL
    dur: Raw = _NULL
    args: Raw = Raw(b"{}")


_EVENTS = msgspec.json.Decoder(list[Event])
_FIELDS = msgspec.json.Decoder(dict[str, Raw])


def _utf8_blocks(path: Path) -> Iterator[bytes]:
    chunks = read_chunks(path, chunk_bytes=_BATCH_BYTES)
    first = next(chunks)
    chunks = chain([first.removeprefix(codecs.BOM_UTF8)], chunks)
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        chunks = (text.encode() for text in codecs.iterdecode(chunks, "utf-16", errors="replace"))
    return filter(None, chunks)


def _more(blocks: Iterator[bytes], pending: bytes) -> bytes:
    """A block, or several where much is pending, so that a long event is scanned only a few times."""
    return b"".join(islice(blocks, 1 + len(pending) // (4 * _BATCH_BYTES)))


def _valid_utf8(data: bytes) -> bytes:
    """Kineto copies names byte for byte, so some are not UTF-8."""
    return data if data.isascii() else data.decode(errors="replace").encode()


def _whole_events(pending: bytes) -> tuple[list[Event], bytes]:
    """The events up to a late `},{`, and the rest. A cut inside an event or a string fails to decode."""
    for window_bytes in (8 * 1024, len(pending)):
        cuts = list(_BETWEEN_OBJECTS.finditer(pending, max(0, len(pending) - window_bytes)))
        for cut in cuts[:: max(1, len(cuts) // _CUTS_TRIED)][::-1]:
            try:
                events = _EVENTS.decode(_valid_utf8(b"[%b]" % pending[: cut.start() + 1]))
            except msgspec.ValidationError:
                raise
            except msgspec.DecodeError:
                continue
            return events, pending[cut.end() :]
    return [], pending


def _batches(path: Path, header: dict[str, Raw]) -> Iterator[list[Event]]:
    blocks, pending = _utf8_blocks(path), b""
    while not (opening := _LIST_START.search(pending)):
        if len(pending) > MAX_EVENT_BYTES or not (block := _more(blocks, pending)):
            raise InputError(f"{path} has no traceEvents list. If it was cut short, copy it again.")
        pending += block
    before, pending = pending[: opening.end()], pending[opening.end() :]
    while block := _more(blocks, pending):
        events, pending = _whole_events(pending)
        yield events
        if len(pending) > MAX_EVENT_BYTES:
            break
        pending += block
    if before.strip() == b"[":
        before, pending = b'{"traceEvents":[', pending + b"}"
    header.update(_FIELDS.decode(_valid_utf8(before + pending)))
    yield _EVENTS.decode(header.pop("traceEvents", _NULL))


def event_batches(path: Path, header: dict[str, Raw]) -> Iterator[list[Event]]:
    """Lists of events. Once they are exhausted, `header` holds the file's other top-level fields."""
    try:
        yield from _batches(path, header)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} holds an event that is not a Chrome trace event: {error}.") from None
    except msgspec.DecodeError as error:
        # The decoder's byte offset counts from the batch, so it would mislead.
        cause = re.sub(r" \(byte \d+\)", "", str(error))
        raise InputError(
            f"{path} is cut short or damaged ({cause}). Copy it again, or let the profiler finish writing."
        ) from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a trace.") from None
