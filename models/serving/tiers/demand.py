"""Each replica's recent demand, smoothed over the controller's ticks."""

from collections import deque
from dataclasses import dataclass, field, replace

from rackcast.models.serving.deployment import compute_load
from rackcast.models.serving.engine.replica import Replica

HALF_LIFE_S = 10.0  # assumed
PEAK_WINDOW_TICKS = 30


@dataclass(slots=True)
class MemoryDemand:
    replica: Replica
    running: float = 0.0
    queue: float = 0.0  # requests that wait for memory
    active_share: float = 0.0
    prefill_share: float = 0.0
    stall_share: float = 0.0
    iterations_per_s: float = 0.0
    turn_s: float = 0.0  # what it adds to a round on its GPUs, on average
    compute_load: float = 0.0
    peak_kv_bytes: int = 0
    kv_blocks: deque[int] = field(default_factory=lambda: deque(maxlen=PEAK_WINDOW_TICKS))
    _totals: tuple[float, float, int] = (0.0, 0.0, 0)

    def observe(self, elapsed_s: float) -> None:
        replica, weight = self.replica, 1 - 0.5 ** (elapsed_s / HALF_LIFE_S)
        prefill_s, stall_s, iterations = self._totals
        self.running += weight * (len(replica.running) - self.running)
        self.queue += weight * (replica.blocked * len(replica.waiting) - self.queue)
        self.active_share += weight * (bool(replica.load) - self.active_share)
        self.prefill_share += weight * ((replica.prefill_s - prefill_s) / elapsed_s - self.prefill_share)
        self.stall_share += weight * ((replica.stall_s - stall_s) / elapsed_s - self.stall_share)
        self.iterations_per_s += weight * (
            (replica.iterations - iterations) / elapsed_s - self.iterations_per_s
        )
        self.kv_blocks.append(replica.kv.blocks)
        self._totals = replica.prefill_s, replica.stall_s, replica.iterations
        decode_s = 0.0 if replica.role == "prefill" else replica.decode_s()
        slo_tpot_s = replica.deployment.service.slo_tpot_s
        self.peak_kv_bytes = max(self.kv_blocks) * replica.kv.block_bytes
        self.turn_s = self.active_share * decode_s
        self.compute_load = compute_load(self.prefill_share, self.active_share, decode_s, slo_tpot_s)


def together(groups: list[MemoryDemand]) -> MemoryDemand:
    """Attention groups have their own requests, and all take the time of the busiest."""
    return replace(
        max(groups, key=lambda one: one.compute_load),
        running=sum(one.running for one in groups),
        queue=sum(one.queue for one in groups),
        peak_kv_bytes=max(one.peak_kv_bytes for one in groups),
    )
