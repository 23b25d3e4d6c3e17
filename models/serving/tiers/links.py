"""Copies and weight streams as flows. Collectives go first, then demand traffic, then migration."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from math import inf
from operator import attrgetter

from rackcast.models.network.max_min import fair_rates
from rackcast.models.parallel.paths import HOST, Link, Paths, Tier
from rackcast.models.serving.engine.events import TRANSFER_END, Action, Events
from rackcast.models.serving.engine.replica import Replica
from rackcast.models.serving.engine.rounds import Rounds

# Source, destination and bytes.
Leg = tuple[int, int, int]
# Keeps a link from being given wholly to collectives, which leave gaps (assumed).
MOST_COLLECTIVE_SHARE = 0.9
MOST_HBM_SHARE = 0.9
# A migration that streams have starved for this long counts as demand traffic, since it holds memory.
PATIENCE_S = 5.0
# Legs of a copy that end this close together end as one.
SAME_TIME_S = 1e-12
KNOWN_PATTERNS = 4096  # of flows that meet; a fleet repeats a few


@dataclass(slots=True, eq=False)
class Copy:
    """Legs that move at once. `done` is called when the last has arrived."""

    done: Action
    urgent_from_s: float
    legs_left: int


@dataclass(slots=True, eq=False)
class LinkFlow:
    links: tuple[Link, ...]
    gpus: tuple[int, ...]  # whose HBM it reads or writes
    left_bytes: float = inf
    copy: Copy | None = None  # none for a stream
    mask: int = 0  # of a copy's leg: a bit for each of its links
    bytes_per_s: float = 0.0
    # A stream's legs. A GPU fetches one layer at a time, so all its streams from one tier are one flow.
    fetches: list[tuple[Replica, int, int]] = field(default_factory=list)


class Links:
    def __init__(self, events: Events, rounds: Rounds, paths: Paths, replicas: list[Replica]) -> None:
        self.paths = paths
        self._events = events
        self._rounds = rounds
        self._replicas = replicas
        self._copies: list[LinkFlow] = []
        self._streamed_bytes_per_s: dict[Link, float] = {}
        self._offloaded: dict[Link, float] | None = None  # with the copies too, once it has been asked for
        self._streamed_bytes: dict[Link, float] = defaultdict(float)
        self._begun_bytes: dict[tuple[Link, ...], float] = defaultdict(float)  # of copies, by path
        self._only_copies = True  # and all of them urgent, slowing no GPU
        self._bits: dict[Link, int] = defaultdict(lambda: 1 << len(self._bits))
        self._updated_s = 0.0
        self._version = 0
        self._capacity = cache(paths.capacity_bytes_per_s)
        self._wide = [one for one in replicas if len(one.span) > 1 and "peer" in paths.prices]
        self._route = cache(self._find_route)
        self._communicating: list[tuple[Replica, range]] = []
        self._collectives: dict[Link, float] = {}
        self._uncontended = cache(self._left_by_collectives)
        self._rates = lru_cache(KNOWN_PATTERNS)(self._fair_rates)
        self._affected: set[Replica] = set()  # by streams, or by transfers through their HBM

    @property
    def in_use(self) -> bool:
        return bool(self._streamed_bytes_per_s or self._copies)

    @property
    def carried_bytes(self) -> dict[Link, float]:
        """By copies and streams, so far."""
        carried = defaultdict(float, self._streamed_bytes)
        unsent = [(flow.links, -flow.left_bytes) for flow in self._copies]
        for links, size_bytes in (*self._begun_bytes.items(), *unsent):
            for link in links:
                carried[link] += size_bytes
        return carried

    def set_copied(self, size_bytes: dict[Link, float]) -> None:
        """For copies that were simulated elsewhere."""
        self._begun_bytes.update({(link,): size for link, size in size_bytes.items()})

    @property
    def _offload_bytes_per_s(self) -> dict[Link, float]:
        if self._offloaded is None:
            self._offloaded = load = dict(self._streamed_bytes_per_s)
            for flow in self._copies:
                for link in flow.links:
                    load[link] = load.get(link, 0.0) + flow.bytes_per_s
        return self._offloaded

    @property
    def load_bytes_per_s(self) -> dict[Link, float]:
        """The mean, for now."""
        links = self._collectives | self._offload_bytes_per_s
        return {link: self._load(link) for link in links}

    def _load(self, link: Link) -> float:
        return self._collectives.get(link, 0.0) + self._offload_bytes_per_s.get(link, 0.0)

    def spare_bytes_per_s(self, source: int, destination: int) -> float:
        return min(self._capacity(link) - self._load(link) for link in self.paths.links(source, destination))

    def copy(self, legs: Iterable[Leg], done: Action, urgent: bool = True, slows_gpus: bool = True) -> Copy:
        """Without `slows_gpus`, the HBM bandwidth that it takes at its ends is too little to count."""
        copy = Copy(done, self._events.now_s + (0.0 if urgent else PATIENCE_S), 0)
        flows, latency_s = [], 0.0
        for source, to, size_bytes in legs:
            if size_bytes:
                links, mask, gpus, leg_s = self._route(source, to)
                flows.append(LinkFlow(links, gpus if slows_gpus else (), size_bytes, copy, mask))
                if leg_s > latency_s:
                    latency_s = leg_s
        copy.legs_left = len(flows)
        self._events.at(self._events.now_s + latency_s, TRANSFER_END, lambda: self._begin(copy, flows))
        return copy

    def _find_route(self, source: int, to: int) -> tuple[tuple[Link, ...], int, tuple[int, ...], float]:
        links, gpus = self.paths.links(source, to), tuple({source, to} - {HOST})
        return links, sum({self._bits[link] for link in links}), gpus, self.paths.price(source, to).latency_s

    def cancel(self, copy: Copy) -> None:
        self._advance()
        copy.legs_left = -1
        for flow in self._copies:
            if flow.copy is copy:
                self._begun_bytes[flow.links] -= flow.left_bytes
        self._copies = [flow for flow in self._copies if flow.copy is not copy]
        self.refresh()

    def _begin(self, copy: Copy, flows: list[LinkFlow]) -> None:
        if copy.legs_left == 0:
            copy.done()
        elif copy.legs_left > 0:
            self._advance()
            self._copies += flows
            mask = 0
            for flow in flows:
                self._begun_bytes[flow.links] += flow.left_bytes
                mask |= flow.mask
            if flows[0].gpus or copy.urgent_from_s > self._events.now_s:
                self._only_copies = False
            self._refresh_around(mask)

    def _refresh_around(self, mask: int) -> None:
        """A copy began or ended on these links. Among copies alone, that matters only to those connected."""
        if not self._only_copies or self._follow_collectives():
            self.refresh()
            return
        near: list[LinkFlow] = []
        while len(more := [flow for flow in self._copies if flow.mask & mask]) > len(near):
            near = more
            for flow in near:
                mask |= flow.mask
        if near:
            for flow, rate in zip(near, self._rates(*[flow.links for flow in near]), strict=True):
                flow.bytes_per_s = rate
        self._offloaded = None
        self._schedule_next_end()

    def refresh(self) -> None:
        """Share the links out again. Call it whenever a flow starts or ends."""
        self._advance()
        streams = self._streams()
        self._follow_collectives()
        hbm_bytes_per_s: dict[int, float] = defaultdict(float)
        urgent, now_s = list(streams), self._events.now_s
        patient: list[LinkFlow] = []
        for flow in self._copies:
            (urgent if flow.copy and flow.copy.urgent_from_s <= now_s else patient).append(flow)
        self._streamed_bytes_per_s = {}
        if urgent:
            self._assign(urgent, self._rates(*[flow.links for flow in urgent]), hbm_bytes_per_s)
        if patient:
            for flow in patient:
                flow.bytes_per_s = 0.0
            self._offloaded = None
            rates = self._fair_rates(*[flow.links for flow in patient], taken=self._offload_bytes_per_s)
            self._assign(patient, rates, hbm_bytes_per_s)
        self._offloaded, self._only_copies = None, not (hbm_bytes_per_s or patient)
        if hbm_bytes_per_s or self._affected:
            self._tell_replicas(streams, hbm_bytes_per_s)
        self._schedule_next_end()

    def _advance(self) -> None:
        elapsed_s, self._updated_s = self._events.now_s - self._updated_s, self._events.now_s
        if not elapsed_s:
            return
        for flow in self._copies:
            flow.left_bytes -= flow.bytes_per_s * elapsed_s
        for link, rate in self._streamed_bytes_per_s.items():
            self._streamed_bytes[link] += rate * elapsed_s

    def _follow_collectives(self) -> bool:
        """Whether they have changed."""
        communicating = [(replica, replica.gpus) for replica in self._wide if replica.load]
        if has_changed := communicating != self._communicating:
            self._communicating, self._collectives = communicating, {}
            self._uncontended.cache_clear()
            self._rates.cache_clear()
            for replica, _ in communicating:
                for link, rate in collective_load(self.paths, replica).items():
                    self._collectives[link] = max(self._collectives.get(link, 0.0), rate)
        return has_changed

    def _left_by_collectives(self, links: tuple[Link, ...]) -> dict[Link, float]:
        return {link: self._capacity(link) - self._collectives.get(link, 0.0) for link in links}

    def _streams(self) -> list[LinkFlow]:
        flows: dict[tuple[int, Tier], LinkFlow] = {}
        for replica in self._replicas:
            if replica.stream_bytes and replica.whole_load:
                for source, gpu, size_bytes in streamed_legs(replica):
                    flow = flows.setdefault((gpu, self.paths.tier(source, gpu)), LinkFlow((), (gpu,)))
                    flow.links = tuple(dict.fromkeys(flow.links + self.paths.links(source, gpu)))
                    flow.fetches.append((replica, source, size_bytes))
        return list(flows.values())

    def _fair_rates(self, *paths: tuple[Link, ...], taken: dict[Link, float] | None = None) -> list[float]:
        left: dict[Link, float] = {}
        for path in paths:
            left |= self._uncontended(path)
        if taken:
            for link in taken.keys() & left.keys():
                left[link] -= taken[link]
        return fair_rates(paths, left)

    def _assign(self, flows: list[LinkFlow], rates: list[float], hbm_bytes_per_s: dict[int, float]) -> None:
        load = self._streamed_bytes_per_s
        for flow, rate in zip(flows, rates, strict=True):
            flow.bytes_per_s = rate
            if flow.copy:
                for gpu in flow.gpus:
                    hbm_bytes_per_s[gpu] += rate
                continue
            # A stream bursts at its fair rate, but needs each byte only once in a round.
            round_s = sum(_shortest_decode_s(other) for other in self._rounds.residents[flow.gpus[0]])
            round_s = max(round_s, sum(size_bytes for _, _, size_bytes in flow.fetches) / rate)
            for _, source, size_bytes in flow.fetches:
                hbm_bytes_per_s[source] += size_bytes / round_s
                for link in self.paths.links(source, flow.gpus[0]):
                    load[link] = load.get(link, 0.0) + size_bytes / round_s

    def _tell_replicas(self, streams: list[LinkFlow], hbm_bytes_per_s: dict[int, float]) -> None:
        rank_s: dict[Replica, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for flow in streams:
            for replica, source, size_bytes in flow.fetches:
                # KV blocks are coalesced into one transfer per layer, as weights are.
                transfers = -(-size_bytes // replica.weights.layer_bytes)
                latency_s = transfers * self.paths.price(source, flow.gpus[0]).latency_s
                rank_s[replica][flow.gpus[0]] += latency_s + size_bytes / flow.bytes_per_s
        residents = (one for gpu in hbm_bytes_per_s if gpu != HOST for one in self._rounds.residents[gpu])
        affected = {*rank_s, *(group for one in set(residents) for group in one.team or (one,))}
        before, self._affected = self._affected, affected
        for replica in sorted(before | affected, key=attrgetter("index")):
            hbm = replica.deployment.costs.hbm_bytes_per_s
            taken = min(max([hbm_bytes_per_s.get(gpu, 0.0) for gpu in replica.gpus]), MOST_HBM_SHARE * hbm)
            stream_s = max(rank_s[replica].values()) if replica in rank_s else 0.0
            state = stream_s, 1 / (hbm - taken) - 1 / hbm
            if state != (replica.stream_s, replica.hbm_delay_s_per_byte):
                replica.stream_s, replica.hbm_delay_s_per_byte = state
                self._rounds.wake(replica.gpus)

    def _schedule_next_end(self) -> None:
        self._version = version = self._version + 1
        first, soonest_s = None, inf
        for flow in self._copies:
            if flow.bytes_per_s > 0 and (left_s := flow.left_bytes / flow.bytes_per_s) < soonest_s:
                first, soonest_s = flow, left_s
        if first:
            end_s = self._events.now_s + max(soonest_s, 0.0)
            self._events.at(end_s, TRANSFER_END, partial(self._end, first, version))

    def _end(self, flow: LinkFlow, version: int) -> None:
        if version == self._version and (copy := flow.copy):
            self._advance()
            flow.left_bytes = 0.0
            going, mask = [], 0
            for one in self._copies:
                if one.copy is not copy or one.left_bytes > one.bytes_per_s * SAME_TIME_S:
                    going.append(one)
                else:
                    mask |= one.mask
            copy.legs_left -= len(self._copies) - len(going)
            self._copies = going
            self._refresh_around(mask)
            if copy.legs_left == 0:
                copy.done()


def collective_load(paths: Paths, replica: Replica) -> dict[Link, float]:
    """The bytes each second that its collectives take of its links, while it has requests."""
    most = MOST_COLLECTIVE_SHARE * paths.prices["peer"].bytes_per_s
    rate = min(replica.deployment.costs.collective_bytes_per_s, most)
    return {(kind, gpu): rate for gpu in replica.gpus for kind in ("scaleup_in", "scaleup_out")}


def streamed_legs(replica: Replica) -> list[Leg]:
    """What each rank fetches in an iteration. Whatever no lease holds comes from the host."""
    legs = []
    for gpu in replica.gpus:
        leased = [lease for lease in replica.leases if lease.gpu == gpu and lease.state != "filling"]
        legs += [(lease.lender.gpu, gpu, lease.size_bytes) for lease in leased]
        if host_bytes := replica.stream_bytes - sum(lease.size_bytes for lease in leased):
            legs.append((HOST, gpu, host_bytes))
    return legs


def _shortest_decode_s(replica: Replica) -> float:
    return replica.deployment.costs.decode_s(max(len(replica.batch.endings), 1), 0) if replica.load else 0.0
