"""Which replicas sit on which GPUs, and when their next stretch of rounds may start."""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable

from rackcast.models.serving.engine.decoding import Request
from rackcast.models.serving.engine.events import Action, Events
from rackcast.models.serving.engine.log import Log
from rackcast.models.serving.engine.replica import Replica
from rackcast.models.serving.engine.scheduler import Scheduler
from rackcast.models.serving.engine.stretch import Lane, Stretch
from rackcast.models.serving.engine.time_slices import TimeSlices
from rackcast.models.serving.engine.timing import FOREVER


class Rounds:
    scheduler: Scheduler
    on_finish: Callable[[Replica, list[Request]], None]
    slices: TimeSlices | None = None  # without them, neighbours take one iteration each

    def __init__(
        self, events: Events, log: Log, replicas: list[Replica], gpus: int, jump: bool, may_move: bool
    ) -> None:
        """If replicas `may_move` to other GPUs, each GPU is a lane of its own."""
        self._events, self._log = events, log
        self.most_rounds = FOREVER if jump else 1
        spans: list[set[range]] = [{range(gpu, gpu + 1)} if may_move else set() for gpu in range(gpus)]
        for span in {replica.span for replica in replicas}:
            for gpu in span:
                spans[gpu].add(span)
        lanes: dict[frozenset[range], Lane] = defaultdict(Lane)
        self._lane_of = [lanes[frozenset(own)] for own in spans]
        self._stretch_of: dict[Replica, Stretch] = {}
        self.residents = [lane.residents for lane in self._lane_of]  # by GPU, widest first
        self.woken: dict[Lane, None] = {}

    def seat(self, replica: Replica) -> None:
        """Of a team, seat only the first group, which stands for all of them."""
        lanes = list(dict.fromkeys(self._lane_of[gpu] for gpu in replica.span))
        self._stretch_of[replica] = Stretch(self, self._events, self._log, replica, lanes)
        for lane in lanes:
            insort(lane.residents, replica, key=_widest_first)
        self._introduce(lanes)

    def unseat(self, replica: Replica) -> None:
        lanes = self._stretch_of.pop(replica).lanes
        for lane in lanes:
            lane.residents.remove(replica)
        self._introduce(lanes)

    def _introduce(self, lanes: list[Lane]) -> None:
        for replica in {replica for lane in lanes for replica in lane.residents}:
            beside = {one for lane in self._stretch_of[replica].lanes for one in lane.residents}
            neighbours = sorted(beside, key=_widest_first)
            for group in replica.team or [replica]:
                group.neighbours = neighbours

    def wake(self, gpus: range) -> None:
        """Something changed on these GPUs, so their next round must be planned afresh."""
        for gpu in gpus:
            self.woken[self._lane_of[gpu]] = None

    def at_boundary(self, replica: Replica, action: Action) -> None:
        """Act as soon as the replica is between iterations."""
        self.wake(replica.gpus)
        if replica.iterating:
            replica.at_boundary.append(action)
        else:
            action()

    def catch_up(self, gpu: int) -> None:
        """Bring a GPU's state up to the present, so that it can be read."""
        if stretch := self._lane_of[gpu].stretch:
            stretch.catch_up()

    def settle(self, gpu: int) -> None:
        """Bring it up to date and plan its next round afresh, so that its memory can be taken."""
        if stretch := self._lane_of[gpu].stretch:
            stretch.catch_up()
            stretch.cut()

    def start_woken(self) -> None:
        woken = self.woken
        while woken:
            lane, _ = woken.popitem()
            if lane.stretch:
                lane.stretch.cut()
                continue
            for widest in lane.residents:
                if widest.load or (widest.team and any(group.load for group in widest.team)):
                    stretch = self._stretch_of[widest]
                    if len(stretch.lanes) == 1 or self._acquire(stretch.lanes):
                        if self.slices:
                            self.slices.start(stretch, widest.neighbours)
                        else:
                            stretch.start()
                    break

    def _acquire(self, lanes: list[Lane]) -> bool:
        """A replica takes all of its GPUs at once, so it waits for the rounds on each to end."""
        free = True
        for lane in lanes:
            self.woken.pop(lane, None)
            if lane.stretch:
                lane.stretch.cut()
                free = False
        return free


def _widest_first(replica: Replica) -> tuple[int, int]:
    return -len(replica.span), replica.index
