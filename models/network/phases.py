"""A transfer as phases. The formulas add them up; the simulator lets their loads contend."""

from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from rackcast.models.columns import Array

Pattern = Literal["ring", "direct", "tree", "switch", "send", "copy"]


@dataclass(frozen=True)
class Load:
    """What each rank pushes through one kind of link, and the rate it gets when alone there."""

    # scaleup, scaleout (the NIC), host, or a GPU's share of the links out of its leaf (uplink) or pod (spine)
    link: str
    size_bytes: Array
    bytes_per_s: Array

    @property
    def time_s(self) -> Array:
        return self.size_bytes / self.bytes_per_s


def streaming_time_s(loads: tuple[Load, ...]) -> Array:
    """Loads run at the same time, so the slowest sets the pace."""
    return reduce(np.maximum, (load.time_s for load in loads))


@dataclass(frozen=True)
class Phase:
    collective: str  # what this phase alone achieves: an all-reduce is often a scatter, then a gather
    pattern: Pattern
    ranks: Array
    steps: Array  # link crossings on the critical path
    latency_s: Array  # everything that streaming doesn't hide: launch, hops and pipeline fill
    loads: tuple[Load, ...]

    @property
    def time_s(self) -> Array:
        return self.latency_s + streaming_time_s(self.loads)


@dataclass(frozen=True)
class Route:
    """One algorithm's way of carrying out a transfer."""

    algorithm: str
    phases: tuple[Phase, ...]
    usable: Array = True  # whether the fabric and the library offer it

    @property
    def time_s(self) -> Array:
        return sum(phase.time_s for phase in self.phases)
