"""The parts of a running cluster that every mover of memory works with."""

from dataclasses import dataclass, field

from rackcast.models.serving.engine.events import Events
from rackcast.models.serving.engine.log import Log, Move
from rackcast.models.serving.engine.replica import Pool, Replica
from rackcast.models.serving.engine.rounds import Rounds
from rackcast.models.serving.tiers.lending import Lending
from rackcast.models.serving.tiers.links import Links
from rackcast.models.specs.serving import ServingPolicy


@dataclass(frozen=True)
class Context:
    policy: ServingPolicy
    events: Events
    log: Log
    rounds: Rounds
    links: Links
    lending: Lending
    # Bytes that a moving replica, or each of its groups, holds in each pool of its other home.
    in_flight: dict[Replica, tuple[list[Pool], int]] = field(default_factory=dict)

    def restream(self, replica: Replica) -> None:
        """Follow a change in what the replica keeps off its GPUs."""
        weights_bytes = replica.weights.streamed_layers * replica.weights.layer_bytes
        for group in replica.whole:
            group.stream_bytes = weights_bytes + group.kv.remote_blocks * group.kv.block_bytes
        self.links.refresh()
        self.rounds.wake(replica.span)

    def record(self, replica: Replica, kind: str, size_bytes: int, migration: bool = False) -> None:
        self.log.moves.append(Move(self.events.now_s, replica.index, kind, size_bytes, migration))
