"""Read a PyTorch profiler (Kineto) trace, old or new, CUDA or ROCm."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rackcast.models.errors import InputError
from rackcast.models.replay.recording import (
    HOST_CALL,
    OPERATION,
    STREAM_WAIT,
    UNKNOWN,
    Exchange,
    Kind,
    ProcessGroup,
    Recording,
    Records,
)
from rackcast.models.specs.format_version import check_format_version
from rackcast.traces.recordings.annotations import (
    ANNOTATION,
    PRODUCT,
    REQUEST,
    annotated,
    by_start,
    with_gemm_shapes,
    with_messages,
)
from rackcast.traces.recordings.json_events import Event, event_batches
from rackcast.traces.recordings.kineto_fields import (
    AnnotationArguments,
    CallArguments,
    CollectiveArguments,
    DeviceProperties,
    GpuArguments,
    Header,
    MemoryArguments,
    UndecodedInputs,
    nanoseconds,
)
from rackcast.traces.recordings.names import call_named, copy_kind, exchange_named, kernel_kind
from rackcast.traces.recordings.operator_work import OPERATORS, WORK, least_work, with_operator_work

_ARGUMENTS = msgspec.json.Decoder(GpuArguments)
_CALL = msgspec.json.Decoder(CallArguments)
_COLLECTIVE = msgspec.json.Decoder(CollectiveArguments)
_ANNOTATION = msgspec.json.Decoder(AnnotationArguments)
_MEMORY = msgspec.json.Decoder(MemoryArguments)
_INPUTS = msgspec.json.Decoder(UndecodedInputs)
_THREE_DECIMALS = re.compile(rb"(?:\d{1,15}+\.\d{3}(?:,|$))++")  # as PyTorch writes times now
_ONE_MESSAGE = re.compile(rb'"Collective name"\s*:\s*"(send|recv)"')
# The capitalised categories are those of PyTorch before 1.12.
_KERNELS = ("kernel", "Kernel")
_ON_GPU = frozenset((*_KERNELS, "gpu_memcpy", "gpu_memset", "Memcpy", "Memset"))
_RUNTIME = frozenset(("cuda_runtime", "cuda_driver", "Runtime"))
# PyTorch's matrix products, and where the two matrices stand among their inputs.
_PRODUCTS = {
    **{f"aten::{name}": 0 for name in ("mm", "bmm", "_scaled_mm", "_scaled_mm_v2", "_int_mm", "_grouped_mm")},
    **{f"aten::{name}": 1 for name in ("addmm", "addmm_", "baddbmm", "baddbmm_", "_addmm_activation")},
    "aten::_scaled_grouped_mm": 0,
}
_HOST_RANGES = frozenset(("user_annotation", "cpu_op", "Operator"))


class _Rows:
    """Rows that are packed into an array after each batch, because tuples take ten times the memory."""

    def __init__(self, dtype: np.dtype[np.void]) -> None:
        self.pending: list[tuple[Any, ...]] = []
        self._events: list[Event] = []
        self._times_ns = array("q")  # each row's start, then its duration
        self._packed = [np.zeros(0, dtype)]

    def add(self, event: Event, *fields: Any) -> None:
        """A row that begins with the event's start and end."""
        self._events.append(event)
        self.pending.append((0, 0, *fields))

    def pack(self, path: Path) -> None:
        if self.pending:
            self._packed.append(np.array(self.pending, self._packed[0].dtype))
            self._times_ns.extend(_starts_and_durations_ns(path, self._events))
            self.pending.clear()
            self._events.clear()

    def taken(self, base_ns: int) -> Records:
        records = np.concatenate(self._packed)
        del self._packed[1:]
        if not self._times_ns:
            return records
        times_ns, self._times_ns = np.frombuffer(self._times_ns, np.int64), array("q")
        records["start_ns"] = base_ns + times_ns[::2]
        records["end_ns"] = records["start_ns"] + times_ns[1::2]
        return by_start(records)


def _unreadable(path: Path, event: Event, error: Exception) -> InputError:
    return InputError(f"{path}: the event {event.name[:60]!r} can't be read: {error}.")


def _starts_and_durations_ns(path: Path, events: list[Event]) -> Iterable[int]:
    text = b",".join([time for event in events for time in (event.ts, event.dur)])
    if _THREE_DECIMALS.fullmatch(text):
        return map(int, text.replace(b".", b"").split(b","))
    times_ns: list[int] = []
    try:
        for event in events:
            times_ns += nanoseconds(event.ts), nanoseconds(event.dur)
            if times_ns[-1] < 0:
                raise ValueError("its duration is negative")
    except ValueError as error:
        raise _unreadable(path, event, error) from None
    return times_ns


@lru_cache(maxsize=4096)  # every layer and step repeats the same shapes
def _size_of(operator: str, dims: bytes, types: bytes) -> tuple[float, ...] | None:
    """A matrix product's shape, or another operator's least work."""
    inputs = _ANNOTATION.decode(b'{"Input Dims": %b, "Input type": %b}' % (dims, types))
    return inputs.gemm_shape(_PRODUCTS[operator]) if operator in _PRODUCTS else least_work(operator, inputs)


def _number_in(label: bytes) -> int:
    """A `pid` or a `tid`, which old files write as "stream 7"."""
    digits = re.search(rb"\d{1,18}", label)
    return int(digits[0]) if digits else 0


class _Collector:
    """Keeps the events that replay and the summaries need. GPU rows are kept by `pid`."""

    def __init__(self) -> None:
        self.operations: dict[bytes, _Rows] = defaultdict(lambda: _Rows(OPERATION))
        self.waits: dict[bytes, _Rows] = defaultdict(lambda: _Rows(STREAM_WAIT))
        self.calls, self.annotations = _Rows(HOST_CALL), _Rows(ANNOTATION)
        self.requests, self.products, self.reserved_bytes = _Rows(REQUEST), _Rows(PRODUCT), 0
        self.work = _Rows(WORK)
        self.names: dict[str, tuple[int, Kind]] = {}
        self.groups: dict[ProcessGroup, int] = {}

    def add(self, path: Path, events: list[Event]) -> None:
        try:
            for event in events:
                category = event.cat
                if category in _HOST_RANGES:
                    if event.name.startswith("nccl:") and event.ph == "X":
                        self._add_annotation(event)
                    elif event.name == "record_param_comms" and event.ph == "X":
                        self._add_request(event)
                    elif event.name in _PRODUCTS and event.ph == "X":
                        self._add_operator(event, self.products)
                    elif event.name in OPERATORS and event.ph == "X":
                        self._add_operator(event, self.work)
                elif category in _ON_GPU:
                    self._add_operation(event)
                elif event.ph != "X":
                    if event.name == "[memory]":
                        self.reserved_bytes = max(
                            self.reserved_bytes, _MEMORY.decode(event.args).on_gpu_bytes
                        )
                elif category in _RUNTIME:
                    self._add_call(event)
                elif category == "cuda_sync" and event.name == "Stream Wait Event":
                    self._add_wait(event)
        except (ValueError, msgspec.DecodeError) as error:
            raise _unreadable(path, event, error) from None
        for rows in (
            *self.operations.values(),
            *self.waits.values(),
            self.calls,
            self.annotations,
            self.requests,
            self.products,
            self.work,
        ):
            rows.pack(path)

    def _add_operation(self, event: Event) -> None:
        if event.ph != "X":
            raise ValueError(f'GPU work must have "ph": "X", not {event.ph[:10]!r}')
        arguments = _ARGUMENTS.decode(event.args)
        if (known := self.names.get(event.name)) is None:
            kind = kernel_kind(event.name) if event.cat in _KERNELS else copy_kind(event.name)
            known = self.names[event.name] = (len(self.names), kind)
        stream = _number_in(bytes(event.tid)) if arguments.stream is None else arguments.stream
        communicates = known[1] is Kind.COMMUNICATION
        sizes = self._collective(event) if communicates else (0, arguments.size_bytes, False, UNKNOWN)
        self.operations[bytes(event.pid)].add(event, stream, arguments.correlation, *known, *sizes)

    def _collective(self, event: Event) -> tuple[Exchange, int, bool, int]:
        arguments = _COLLECTIVE.decode(event.args)
        exchange = exchange_named(arguments.collective or "") or exchange_named(event.name)
        group, size_bytes = arguments.group, arguments.size_bytes
        index = UNKNOWN if group is None else self.groups.setdefault(group, len(self.groups))
        return exchange, size_bytes, size_bytes != UNKNOWN, index

    def _add_call(self, event: Event) -> None:
        if (call := call_named(event.name)) is not None:
            self.calls.add(event, _CALL.decode(event.args).correlation, call)

    def _add_annotation(self, event: Event) -> None:
        input_bytes = _ANNOTATION.decode(event.args).input_bytes
        self.annotations.add(event, exchange_named(event.name), input_bytes)

    def _add_request(self, event: Event) -> None:
        if not _ONE_MESSAGE.search(event.args):
            return
        found = _COLLECTIVE.decode(event.args)
        peer = next((rank for rank in (found.destination, found.source) if rank is not None), UNKNOWN)
        self.requests.add(event, peer, found.collective == "send", found.size_bytes)

    def _add_operator(self, event: Event, rows: _Rows) -> None:
        inputs = _INPUTS.decode(event.args)
        if size := _size_of(event.name, bytes(inputs.dims), bytes(inputs.types)):
            rows.add(event, *size)

    def _add_wait(self, event: Event) -> None:
        found = _ARGUMENTS.decode(event.args)
        if found.stream is not None and min(found.wait_on_stream, found.wait_on_correlation) >= 0:
            row = (found.stream, found.correlation, found.wait_on_stream, found.wait_on_correlation)
            self.waits[bytes(event.pid)].pending.append(row)

    def recording(self, header: Header, pids: list[bytes], rank: int | None) -> Recording:
        base_ns = header.base_time_nanoseconds
        operations = [np.zeros(0, OPERATION), *(self.operations[pid].taken(base_ns) for pid in pids)]
        waits = [np.zeros(0, STREAM_WAIT), *(self.waits[pid].taken(base_ns) for pid in pids)]
        listed = header.device_properties or [DeviceProperties()]
        device = next((device for device in listed if pids and device.id == _number_in(pids[0])), listed[0])
        recording = Recording(
            operations=operations[1] if len(pids) == 1 else by_start(np.concatenate(operations)),
            names=tuple(self.names),
            calls=self.calls.taken(base_ns),
            waits=np.concatenate(waits),
            groups=tuple(_with_own_rank(group, rank or 0) for group in self.groups),
            rank=rank,
            world_size=header.distributed_info.world_size,
            gpu=device.name,
            gpu_memory_bytes=device.memory_bytes,
            simulated_on=header.rackcast.cluster if header.rackcast else None,
            peak_reserved_bytes=self.reserved_bytes or None,
        )
        recording = annotated(recording, self.annotations.taken(base_ns))
        recording = with_gemm_shapes(recording, self.products.taken(base_ns))
        recording = with_operator_work(recording, self.work.taken(base_ns))
        return with_messages(recording, self.requests.taken(base_ns))


def _with_own_rank(group: ProcessGroup, rank: int) -> ProcessGroup:
    if UNKNOWN not in group.ranks:
        return group
    return replace(group, ranks=tuple(rank if member == UNKNOWN else member for member in group.ranks))


def _header(path: Path, fields: dict[str, msgspec.Raw]) -> Header:
    try:
        header = msgspec.json.decode(msgspec.json.encode(fields), type=Header)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} has a header that can't be read: {error}.") from None
    if header.rackcast:
        check_format_version(path, header.rackcast.format_version)
    return header


def read_kineto(path: Path) -> list[Recording]:
    """One recording, or one for each rank of a trace that Rackcast's simulator wrote."""
    collector, fields = _Collector(), dict[str, msgspec.Raw]()
    try:
        for events in event_batches(path, fields):
            collector.add(path, events)
        header, pids = _header(path, fields), sorted(collector.operations, key=_number_in)
        if header.rackcast and pids:
            return [collector.recording(header, [pid], _number_in(pid)) for pid in pids]
        return [collector.recording(header, pids, header.distributed_info.rank)]
    except OverflowError:
        raise InputError(f"{path} holds a time, a size or an id that is too large for 64 bits.") from None
