"""The GPUs that are simulated, one for each class, and the links that they contend for."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from rackcast.models.errors import InputError
from rackcast.models.network.phases import Load, Phase, streaming_time_s
from rackcast.models.simulation.conditions import Conditions
from rackcast.models.simulation.folding import group_classes, numbered
from rackcast.models.simulation.graph import Flow, Ints, Link, Use
from rackcast.models.simulation.layout import Layout
from rackcast.models.training.runs import Runs
from rackcast.models.transfers import host_copy_route

MAX_GPUS = 2**20
# The duplex link behind each of the cost model's loads. Any other load has one resource on each GPU.
DUPLEX_LINKS = {"scaleup": "scaleup", "scaleout": "nic", "uplink": "uplink", "host": "pcie"}
OUT, IN = "_out", "_in"
SMS = "sms"


@dataclass(frozen=True)
class End:
    """One GPU's part in a transfer. `share` is its traffic over the busiest member's."""

    rank: int
    directions: tuple[str, ...]
    share: float = 1.0


@dataclass(frozen=True)
class Cluster:
    layout: Layout
    conditions: Conditions
    ranks: Ints  # the global ranks that are simulated, rising; the lowest of each class
    row_of_rank: Ints  # for every global rank, the place in `ranks` of the one that stands for it
    pcie_bytes_per_s: float

    @classmethod
    def of(cls, runs: Runs, clock_ratio: ArrayLike, fold: bool) -> Self:
        if runs.gpus > MAX_GPUS:
            raise InputError(
                f"topology.gpus={runs.gpus} is more than the {MAX_GPUS:,} that can be simulated. "
                "Use fewer, or `rackcast estimate`."
            )
        layout = Layout.of(runs)
        conditions = Conditions.of(runs.scenarios[0], layout, clock_ratio)
        classes = layout.classes(conditions.traits) if fold else np.arange(runs.gpus, dtype=np.int32)
        ranks = np.unique(classes, return_index=True)[1].astype(np.int32)
        pcie = host_copy_route(runs.links.plain, 1.0).phases[0].loads[0]
        return cls(layout, conditions, ranks, classes, float(pcie.bytes_per_s))

    @cached_property
    def groups(self) -> dict[str, Ints]:
        """By axis, the class of each simulated GPU's group. GPUs of one class of group meet."""
        everyone = np.arange(len(self.row_of_rank))
        return {
            name: group_classes(self.row_of_rank, axis.first_member(everyone))[self.ranks]
            for name, axis in self.layout.axes.items()
        }

    @cached_property
    def _switch_class(self) -> Ints:
        return group_classes(self.row_of_rank, self.layout.switch)

    @cached_property
    def _alike_on_switch(self) -> Ints:
        alike = numbered(self.row_of_rank, self.layout.switch)
        return np.bincount(alike)[alike].astype(np.int32)

    def users(self, link: Link) -> Ints:
        """The global ranks whose links this one stands for."""
        if link.kind.startswith("uplink"):
            return np.flatnonzero(self._switch_class == link.number).astype(np.int32)
        return np.flatnonzero(self.row_of_rank == self.row_of_rank[link.number]).astype(np.int32)

    def flow(self, phase: Phase, ends: list[End], sm_share: float) -> Flow:
        """A phase on these GPUs' links. While it moves data, it takes `sm_share` of their SMs."""
        moving_s = float(streaming_time_s(phase.loads))
        totals: dict[Link, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for kind, size_bytes, busy_s in self._demands(phase.loads, moving_s, sm_share * moving_s):
            for end in ends:
                for link, times in self._links(kind, end, is_send=phase.pattern == "send"):
                    totals[link][0] += size_bytes * end.share * times
                    totals[link][1] += busy_s * end.share * times
        return Flow(
            float(phase.latency_s), moving_s, tuple(Use(link, *sums) for link, sums in totals.items())
        )

    def _demands(
        self, loads: tuple[Load, ...], moving_s: float, sm_s: float
    ) -> Iterator[tuple[str, float, float]]:
        """Each kind of link with its bytes and busy seconds, for one GPU."""
        for load in loads:
            size_bytes, busy_s = float(load.size_bytes), float(load.time_s)
            if load.link == SMS:
                sm_s = min(sm_s + busy_s, moving_s)
            elif size_bytes > 0:
                yield DUPLEX_LINKS.get(load.link, load.link), size_bytes, busy_s
                if load.link == "scaleout":
                    # A NIC is reached over PCIe. One faster than the GPU's is taken to have lanes to match.
                    yield "pcie", size_bytes, min(size_bytes / self.pcie_bytes_per_s, busy_s)
        if sm_s > 0:
            yield SMS, 0.0, sm_s

    def _links(self, kind: str, end: End, is_send: bool) -> Iterator[tuple[Link, float]]:
        """The links of this kind that a GPU uses, each with how many times one GPU's load it carries."""
        rank, conditions = end.rank, self.conditions
        if kind not in DUPLEX_LINKS.values():
            # A send is priced for a rank that both sends and receives, so each end does half the work.
            yield Link(kind, rank), 0.5 if is_send else 1.0
            return
        speed = float(conditions.link_speed[rank]) if kind == conditions.degraded_link else 1.0
        number, times = rank, 1.0
        if kind == "uplink":
            # A leaf's uplinks are pooled and counted for each GPU. The GPUs folded into this one load them too.
            number = int(self._switch_class[rank])
            times = float(self._alike_on_switch[rank]) / self.layout.switch_gpus
        for direction in end.directions:
            yield Link(kind + direction, number, speed), times
