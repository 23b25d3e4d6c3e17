"""The fields of a PyTorch profiler trace that Rackcast reads."""

import math
import re
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta, Raw, Struct, field

from rackcast.models.replay.recording import UNKNOWN, ProcessGroup
from rackcast.models.specs.format_version import FORMAT_VERSION
from rackcast.traces.chrome_trace import Event, span
from rackcast.traces.recordings.names import element_bytes

if TYPE_CHECKING:
    from rackcast.models.specs.scenario import Scenario

MAX_RANKS = 2**20
MAX_TIME_NS = 4 * 10**18  # the year 2096; two such times still add up inside 64 bits

Rank = Annotated[int, Meta(ge=0, lt=MAX_RANKS)]
Ranks = Annotated[int, Meta(ge=1, le=MAX_RANKS)]


class DeviceProperties(Struct):
    id: int = UNKNOWN
    name: str | None = None
    memory_bytes: int | None = field(default=None, name="totalGlobalMem")


class Distributed(Struct):
    rank: Rank | None = None
    world_size: Ranks | None = None


class Simulated(Struct):
    """What Rackcast's simulator adds to the traces that it writes."""

    format_version: int
    cluster: dict[str, dict[str, Any]] = field(default_factory=dict)


def simulated_header(scenario: "Scenario", world_size: int) -> dict[str, Any]:
    cluster = {group: getattr(scenario, group).model_dump() for group in ("hardware", "topology", "security")}
    return {
        "rackcast": Simulated(FORMAT_VERSION, cluster),
        "distributedInfo": {"world_size": world_size},
    }


def stream_wait(
    process: int, track: int, at_s: float, waiting: tuple[int, int], on: tuple[int, int]
) -> Event:
    """The event that makes one operation wait for another. Each is given by its stream and correlation."""
    keys = ("stream", "correlation", "wait_on_stream", "wait_on_cuda_event_record_corr_id")
    arguments = dict(zip(keys, (*waiting, *on), strict=True))
    return span("Stream Wait Event", "cuda_sync", process, track, at_s, at_s, **arguments)


class Header(Struct, rename="camel"):
    distributed_info: Distributed = field(default_factory=Distributed)
    device_properties: list[DeviceProperties] = field(default_factory=list)
    base_time_nanoseconds: Annotated[int, Meta(ge=0, le=MAX_TIME_NS)] = 0
    rackcast: Simulated | None = None


class CallArguments(Struct, gc=False):
    correlation: int = UNKNOWN


class GpuArguments(CallArguments):
    """Of an event on the GPU. ROCm gives a runtime call the same keys, as text."""

    stream: int | None = None
    size_bytes: int = field(default=UNKNOWN, name="bytes")
    wait_on_stream: int = UNKNOWN
    wait_on_correlation: int = field(default=UNKNOWN, name="wait_on_cuda_event_record_corr_id")


class CollectiveArguments(Struct):
    collective: str | None = field(default=None, name="Collective name")
    input_elements: int | None = field(default=None, name="In msg nelems")
    output_elements: int = field(default=0, name="Out msg nelems")
    dtype: str = ""
    group_size: Annotated[int, Meta(le=MAX_RANKS)] = field(default=0, name="Group size")
    group_name: str | int = field(default="", name="Process Group Name")
    description: str = field(default="", name="Process Group Description")
    ranks: str | list[int] = field(default="", name="Process Group Ranks")
    source: Rank | None = field(default=None, name="Src Rank")
    destination: Rank | None = field(default=None, name="Dst Rank")

    @property
    def _is_bare_batch(self) -> bool:
        return self.collective == "coalesced" and not self.input_elements

    @property
    def size_bytes(self) -> int:
        width = element_bytes(self.dtype)
        if self.input_elements is None or width is None or self._is_bare_batch:
            return UNKNOWN
        return max(self.input_elements, self.output_elements, 0) * width

    @property
    def group(self) -> ProcessGroup | None:
        """For a send or a receive, UNKNOWN stands for the recording's own rank."""
        name = str(self.group_name)
        if self.source is not None or self.destination is not None:
            pair = tuple(UNKNOWN if rank is None else rank for rank in (self.source, self.destination))
            return ProcessGroup(name, 2, pair, self.description)
        ranks = _listed_ranks(str(self.ranks), self.group_size)
        size = max(self.group_size, len(ranks))
        return ProcessGroup(name, size, ranks, self.description) if size else None


class MemoryArguments(Struct, gc=False):
    device_type: int = field(default=0, name="Device Type")
    reserved_bytes: int = field(default=0, name="Total Reserved")

    @property
    def on_gpu_bytes(self) -> int:
        return self.reserved_bytes if self.device_type else 0  # type 0 is the CPU


class UndecodedInputs(Struct, gc=False):
    dims: Raw = field(default=Raw(b"[]"), name="Input Dims")
    types: Raw = field(default=Raw(b"[]"), name="Input type")


class AnnotationArguments(Struct):
    dims: list[Any] = field(default_factory=list, name="Input Dims")
    types: list[str] = field(default_factory=list, name="Input type")

    @property
    def input_bytes(self) -> int:
        width = element_bytes(self.types[0]) if self.types and self.dims else None
        if width is None or not isinstance(self.dims[0], list):
            return UNKNOWN
        plain = all(isinstance(extent, int) and extent >= 0 for extent in self.dims[0])
        return math.prod(self.dims[0]) * width if plain else UNKNOWN

    def gemm_shape(self, first: int) -> tuple[float, ...] | None:
        """As in `GEMM_SHAPE`, from the operands at `first` and after it. Either may be a stack."""
        width = element_bytes(self.types[first]) if len(self.types) > first else None
        match self.dims[first : first + 2]:
            case [[*stack, int(m), int(k)], [*weights, int(), int(n)]] if width and min(m, n, k) > 0:
                groups = next((size for size in (*stack, *weights) if isinstance(size, int) and size > 0), 1)
                return (m if stack else m / groups, n, k, groups, width)
        return None


@lru_cache(maxsize=256)
def _listed_ranks(text: str, size: int) -> tuple[int, ...]:
    """PyTorch cuts a long list to "[0, 8, ..., 504]". An even stride restores it."""
    ranks = tuple(int(digits) for digits in re.findall(r"\d{1,7}", text))
    if "..." not in text:
        return ranks
    if len(ranks) < 2 or ranks[1] <= ranks[0]:
        return ()
    stride = ranks[1] - ranks[0]
    whole = tuple(range(ranks[0], ranks[0] + stride * size, stride))
    return whole if set(ranks) <= set(whole) else ()


def nanoseconds(microseconds: Raw) -> int:
    """Exactly: an epoch time with three decimals has more digits than a float holds."""
    text = bytes(microseconds)
    whole, _, fraction = text.partition(b".")
    if whole.isdigit() and len(whole) < 16 and (not fraction or fraction.isdigit()):
        return int(whole + fraction[:3].ljust(3, b"0"))
    try:
        value = Decimal(text.strip(b'"').decode(errors="replace")) * 1000
        if abs(value) <= MAX_TIME_NS:
            return int(value)
    except (InvalidOperation, ArithmeticError):
        pass
    raise ValueError(f"{text[:40].decode(errors='replace')} is not a time in microseconds")
