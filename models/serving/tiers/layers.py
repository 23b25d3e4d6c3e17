"""Moving a replica's layers out of and into its own HBM: reserve, copy, switch between iterations, free.

Attention groups need each other's experts, so all of a replica's ranks move the same layers at once.
"""

from rackcast.models.parallel.paths import HOST
from rackcast.models.serving.engine.replica import Lease, Replica, expect, take
from rackcast.models.serving.tiers.context import Context
from rackcast.models.serving.tiers.links import Leg

HIDDEN_SHARE = 0.8  # of an iteration that streaming may take; assumed


class LayerMover:
    def __init__(self, context: Context) -> None:
        self._context = context

    def fetch_times_s(self, replica: Replica, layers: int) -> list[float]:
        """What each of so many further offloaded layers would add to the slowest rank's streaming."""
        links, layer_bytes = self._context.links, replica.weights.layer_bytes
        slowest = [0.0] * layers
        for gpu in replica.span:
            lenders = self._context.lending.lenders(replica, gpu, layer_bytes)
            sources = [
                pool.gpu
                for pool in lenders
                for _ in range(pool.offer_bytes // len(replica.span) // layer_bytes)
            ]
            sources = (sources + [HOST] * layers)[:layers]
            time_s = {}
            for source in set(sources):
                # The replica's own stream is part of the load, and leaves the link between its fetches.
                own = replica.stream_bytes / max(replica.decode_s(), replica.stream_s)
                price = links.paths.price(source, gpu)
                rate = max(min(links.spare_bytes_per_s(source, gpu) + own, price.bytes_per_s), 1.0)
                time_s[source] = price.latency_s + layer_bytes / rate
            slowest = [max(other_s, time_s[source]) for other_s, source in zip(slowest, sources, strict=True)]
        return slowest

    def hidden_layers(self, replica: Replica) -> int:
        """The most layers that can be offloaded in all, with their fetches hidden behind a decode."""
        weights = replica.weights
        left_s, offloaded = HIDDEN_SHARE * replica.decode_s() - replica.stream_s, weights.offloaded
        for time_s in self.fetch_times_s(replica, weights.layers - 1 - offloaded):
            left_s -= time_s
            if left_s < 0:
                break
            offloaded += 1
        return offloaded

    def demote(
        self, replica: Replica, offloaded: int, kind: str, migration: bool = False, to_peers: bool = True
    ) -> None:
        """Layers go to peers that offer room. The rest are just dropped, since the host has them."""
        context, weights = self._context, replica.weights
        freed_bytes = weights.held_bytes - weights.local_bytes(offloaded)
        lent_layers = offloaded - weights.offloaded if to_peers else 0
        promised_bytes = 0 if migration else freed_bytes
        leases = [
            lease
            for group, gpu in ranks_of(replica)
            for lease in context.lending.borrow(group, gpu, weights.layer_bytes, lent_layers, "weights")
        ]
        weights.moving, pools = True, replica.span_pools
        for group in replica.whole:
            group.paused = offloaded == weights.layers
        expect(pools, promised_bytes)

        def switch() -> None:
            _activate(leases)
            expect(pools, -promised_bytes)
            take(pools, -freed_bytes)
            self._finish(replica, offloaded, kind, migration)

        if leases:
            legs = [(lease.gpu, lease.lender.gpu, lease.size_bytes) for lease in leases]
            context.links.copy(
                legs, lambda: context.rounds.at_boundary(replica, switch), urgent=not migration
            )
        else:
            context.rounds.at_boundary(replica, switch)

    def promote(self, replica: Replica, offloaded: int, kind: str, migration: bool = False) -> bool:
        """Bring layers home, those on the host first. False if there is no room for them."""
        context, weights = self._context, replica.weights
        extra_bytes = weights.local_bytes(offloaded) - weights.held_bytes
        if not take(replica.span_pools, extra_bytes):
            return False
        weights.moving, weights.reserved_bytes = True, extra_bytes
        legs: list[Leg] = []
        emptied: list[Lease] = []
        for group, gpu in ranks_of(replica):
            left_bytes = (weights.offloaded - offloaded) * weights.layer_bytes
            legs.append((HOST, gpu, min(left_bytes, host_bytes(group, gpu))))
            left_bytes -= legs[-1][2]
            for lease in weight_leases(group, gpu):
                if left_bytes > 0:
                    emptied.append(
                        part := lease
                        if lease.state == "draining"
                        else context.lending.split(lease, left_bytes)
                    )
                    context.lending.drain(part)
                    legs.append((part.lender.gpu, gpu, part.size_bytes))
                    left_bytes -= part.size_bytes

        def switch() -> None:
            for lease in emptied:
                context.lending.close(lease)
            weights.reserved_bytes = 0
            self._finish(replica, offloaded, kind, migration)

        # Never queued behind the replica's own streams, which carry these very bytes.
        context.links.copy(legs, lambda: context.rounds.at_boundary(replica, switch))
        return True

    def refill(self, replica: Replica, at_once: bool = False) -> None:
        """Put layers that only the host holds onto peers that offer room."""
        context, weights = self._context, replica.weights
        leases = [
            lease
            for group, gpu in ranks_of(replica)
            for lease in context.lending.borrow(
                group, gpu, weights.layer_bytes, host_bytes(group, gpu) // weights.layer_bytes, "weights"
            )
        ]

        def switch() -> None:
            _activate(leases)
            weights.moving = False
            context.restream(replica)

        if at_once:
            switch()
        elif leases:
            weights.moving = True
            legs = [(HOST, lease.lender.gpu, lease.size_bytes) for lease in leases]
            context.links.copy(legs, lambda: context.rounds.at_boundary(replica, switch), urgent=False)

    def _finish(self, replica: Replica, offloaded: int, kind: str, migration: bool) -> None:
        weights = replica.weights
        moved_bytes = abs(offloaded - weights.offloaded) * weights.layer_bytes * len(replica.span)
        weights.offloaded, weights.moving, weights.moved_s = offloaded, False, self._context.events.now_s
        for group in replica.whole:
            group.paused = False
        self._context.record(replica, kind, moved_bytes, migration)
        self._context.restream(replica)


def ranks_of(replica: Replica) -> list[tuple[Replica, int]]:
    """Each GPU of the whole replica, after the attention group that it serves."""
    return [(group, gpu) for group in replica.whole for gpu in group.gpus]


def weight_leases(replica: Replica, gpu: int) -> list[Lease]:
    return [lease for lease in replica.leases if lease.gpu == gpu and lease.contents == "weights"]


def host_bytes(replica: Replica, gpu: int) -> int:
    """The offloaded weights of one rank that no peer holds."""
    leased_bytes = sum(lease.size_bytes for lease in weight_leases(replica, gpu))
    return replica.weights.offloaded * replica.weights.layer_bytes - leased_bytes


def _activate(leases: list[Lease]) -> None:
    for lease in leases:
        lease.state = "active"
