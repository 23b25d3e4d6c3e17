"""Engines in separate processes, to which the driver gives equal time on a GPU that they share."""

from rackcast.models.serving.engine.replica import Replica
from rackcast.models.serving.engine.stretch import Stretch


class TimeSlices:
    """Whoever has had the least time runs next, so a light neighbour runs more often than a heavy one."""

    def __init__(self) -> None:
        self._lead_s: dict[Replica, float] = {}  # over the neighbour that has had least; none is saved up

    def start(self, stretch: Stretch, neighbours: list[Replica]) -> None:
        leads_s = {one: self._lead_s.pop(one, 0.0) for one in neighbours}
        wanting = [one for one in neighbours if any(group.load for group in one.team or [one])]
        if len(wanting) == 1:
            stretch.start()
            return
        wanting.sort(key=leads_s.__getitem__)
        while wanting:
            chosen = _apart(wanting)
            stretch.start(chosen)
            if stretch.lanes[0].stretch:
                least_s = leads_s[wanting[0]]
                for one in wanting:
                    self._lead_s[one] = leads_s[one] - least_s + stretch.first_s * (one in chosen)
                return
            wanting = [one for one in wanting if one not in chosen]  # they wait for memory


def _apart(replicas: list[Replica]) -> list[Replica]:
    """In order, those that share no GPU with an earlier choice."""
    chosen: list[Replica] = []
    taken: set[int] = set()
    for replica in replicas:
        if taken.isdisjoint(replica.span):
            chosen.append(replica)
            taken.update(replica.span)
    return chosen
