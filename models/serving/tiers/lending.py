"""Offers of idle memory, and the leases taken on them."""

from collections import deque
from typing import Literal

from rackcast.models.serving.engine.replica import Lease, Pool, Replica
from rackcast.models.serving.engine.rounds import Rounds
from rackcast.models.serving.tiers.links import Links

LEAST_HEADROOM_SHARE = 0.05  # assumed
HEADROOM_WINDOW_TICKS = 30  # assumed


class Lending:
    def __init__(self, pools: list[Pool], rounds: Rounds, links: Links) -> None:
        self.pools = pools  # none, unless the policy lends
        self._rounds = rounds
        self._links = links
        self._recent_kv_bytes = {pool: deque[int](maxlen=HEADROOM_WINDOW_TICKS) for pool in pools}

    def update_offers(self) -> None:
        for pool, recent in self._recent_kv_bytes.items():
            recent.append(sum([replica.kv.held_bytes for replica in pool.replicas]))
            pool.headroom_bytes = max(int(LEAST_HEADROOM_SHARE * pool.capacity_bytes), _largest_rise(recent))
            # Memory that was freed by borrowing is never lent on.
            needy = any(replica.blocked or replica.stream_bytes for replica in pool.replicas)
            pool.offer_bytes = 0 if needy or not pool.is_on else max(0, pool.free_bytes - pool.headroom_bytes)

    def lenders(self, replica: Replica, gpu: int, least_bytes: int) -> list[Pool]:
        """The pools that offer this much and beat the host, nearest first and then by spare egress."""
        paths, host_s = self._links.paths, self._links.paths.prices["host"].time_s(least_bytes)
        found = []
        for pool in self.pools:
            if pool.offer_bytes >= least_bytes and pool.gpu not in replica.span:
                price = paths.prices.get(paths.tier(pool.gpu, gpu))
                if price and price.time_s(least_bytes) < host_s:
                    found.append(pool)
        return sorted(
            found,
            key=lambda pool: (
                paths.tier(pool.gpu, gpu) != "peer",
                -round(self._links.spare_bytes_per_s(pool.gpu, gpu), -6),
                -pool.offer_bytes,
            ),
        )

    def borrow(
        self,
        replica: Replica,
        gpu: int,
        unit_bytes: int,
        units: int,
        contents: Literal["weights", "swapped_kv", "live_kv"],
    ) -> list[Lease]:
        """Reserve up to `units` whole units for one rank."""
        leases = []
        for pool in self.lenders(replica, gpu, unit_bytes) if units > 0 else ():
            self._rounds.settle(pool.gpu)
            taken = min(units, min(pool.offer_bytes, pool.free_bytes - pool.headroom_bytes) // unit_bytes)
            if taken > 0:
                leases.append(Lease(pool, replica, gpu, taken * unit_bytes, contents))
                pool.lent.append(leases[-1])
                pool.free_bytes -= taken * unit_bytes
                pool.offer_bytes -= taken * unit_bytes
                units -= taken
            if not units:
                break
        if contents != "swapped_kv":
            replica.leases += leases
        return leases

    def split(self, lease: Lease, size_bytes: int) -> Lease:
        """A lease on just this much of the given one."""
        if size_bytes >= lease.size_bytes:
            return lease
        part = Lease(lease.lender, lease.borrower, lease.gpu, size_bytes, lease.contents, lease.state)
        lease.size_bytes -= size_bytes
        lease.lender.lent.append(part)
        lease.borrower.leases.append(part)
        return part

    def drain(self, lease: Lease) -> None:
        if lease.state != "draining":
            lease.state = "draining"
            lease.lender.incoming_bytes += lease.size_bytes

    def close(self, lease: Lease) -> None:
        if lease.state == "closed":
            return
        pool = lease.lender
        if lease.state == "draining":
            pool.incoming_bytes -= lease.size_bytes
        lease.state = "closed"
        pool.lent.remove(lease)
        pool.free_bytes += lease.size_bytes
        if lease.contents != "swapped_kv":
            lease.borrower.leases.remove(lease)
        self._rounds.wake(range(pool.gpu, pool.gpu + 1))


def _largest_rise(values: deque[int]) -> int:
    lowest, rise = values[0], 0
    for value in values:
        if value < lowest:
            lowest = value
        elif value - lowest > rise:
            rise = value - lowest
    return rise
