"""What one replica serves within its targets, on GPUs of its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, log, sqrt

import numpy as np
from numpy.typing import NDArray

from rackcast.models.serving.deployment import BURST_DEVIATIONS
from rackcast.models.serving.engine.replica import Replica

# Bounds on the share of a replica's time that prompts may take, and on the misses planned for (assumed).
PREFILL_SHARES = (0.1, 0.95)
FEWEST_MISSES = 1e-3


@dataclass(frozen=True)
class Capacity:
    replica: Replica
    computed: NDArray[np.float64]  # prompts less their hits
    inputs: float
    outputs: float

    @property
    def _prefill_s(self) -> float:
        """That a prompt keeps the next one out."""
        deployment = self.replica.deployment
        alone_s = deployment.costs.prefill_s(round(float(self.computed.mean())))
        return 0.0 if self.replica.role == "decode" else alone_s / deployment.stages

    def _batches(self) -> Iterator[tuple[int, float]]:
        """Ever larger ones in each attention group, with their time for a token, while that is on target."""
        replica, deployment, context = self.replica, self.replica.deployment, self.inputs + self.outputs / 2
        most = min(deployment.max_sequences, max(replica.most_blocks // replica.blocks_for(ceil(context)), 1))
        for batch in np.unique(np.geomspace(1, most, 64).round().astype(int)).tolist():
            token_s = deployment.costs.decode_s(batch, batch * context) / replica.batch.gain
            if batch > 1 and token_s > deployment.service.slo_tpot_s:
                return
            yield batch, token_s

    def rate_per_s(self, attainment: float) -> float:
        deployment, prefill_s = self.replica.deployment, self._prefill_s
        service = deployment.service
        # Prompts queue as in M/G/1, whose waits have a tail like exp(-2 (1 - share) t / size-biased service).
        biased_s = prefill_s * float(np.mean(self.computed**2) / self.computed.mean() ** 2)
        tail_s = -log(max(1 - attainment, FEWEST_MISSES)) * biased_s / 2
        slack_s = max(service.slo_ttft_s - prefill_s * deployment.stages, 1e-9)
        most_share = float(np.clip(1 - tail_s / slack_s, *PREFILL_SHARES))
        if self.replica.role == "prefill":
            return most_share / prefill_s
        best = 0.0
        for burst, token_s in self._batches():
            running = deployment.groups * _mean_under(burst)
            rate_per_s = running / (self.outputs * token_s + running * prefill_s)
            share = max(min(most_share, 1 - token_s / service.slo_tpot_s), PREFILL_SHARES[0] * (burst == 1))
            best = max(best, min(rate_per_s, share / prefill_s) if prefill_s else rate_per_s)
        return best

    def concurrency(self) -> float:
        """The requests that it can hold at once. Each answer is held up by one prompt of each of them."""
        deployment, prefill_s = self.replica.deployment, self._prefill_s
        service = deployment.service
        if self.replica.role == "prefill":
            return _mean_under(max(service.slo_ttft_s / prefill_s, 1))
        # Where batches are mixed, decodes ride on the prompts' reads of the weights.
        rides = deployment.mixes_batches * float(self.computed.mean()) / deployment.token_budget
        stall_s = max(prefill_s - rides * deployment.costs.decode_s(1, 0) / deployment.stages, 0.0)
        each_s = deployment.groups * stall_s / self.outputs
        met = (batch for batch, token_s in self._batches() if token_s + batch * each_s <= service.slo_tpot_s)
        return deployment.groups * max(met, default=1)


def _mean_under(burst: float) -> float:
    """The mean of a Poisson count whose bursts are so large."""
    return (sqrt(BURST_DEVIATIONS**2 / 4 + burst) - BURST_DEVIATIONS / 2) ** 2
