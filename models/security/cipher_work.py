"""What each rank seals and opens in one phase. The executable protocol's tests count the same."""

from dataclasses import dataclass

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.network.phases import Phase, Route

TAG_BYTES = 16
SEAL_ONCE = "seal_once"  # how the name of an algorithm ends if its gathers forward ciphertext


@dataclass(frozen=True)
class CipherWork:
    """Means over the ranks. A rank sends as many bytes as it opens."""

    sealed_bytes: Array
    opened_bytes: Array
    stages: Array  # seals and opens on the critical path
    message_bytes: Array

    @property
    def size_bytes(self) -> Array:
        return self.sealed_bytes + self.opened_bytes

    def records_per_message(self, record_bytes: Array) -> Array:
        return np.maximum(np.ceil(self.message_bytes / record_bytes), 1)


def link_bytes(phase: Phase, link: str) -> Array:
    return next(load.size_bytes for load in phase.loads if load.link == link)


def _phase_work(phase: Phase, size_bytes: Array, seals_once: bool) -> CipherWork:
    local_bytes, remote_bytes = link_bytes(phase, "scaleup"), link_bytes(phase, "scaleout")
    peers = np.maximum(phase.ranks - 1, 1)
    if phase.pattern == "direct":
        sent_bytes = local_bytes + remote_bytes
        return CipherWork(sent_bytes, sent_bytes, 2 * phase.steps, sent_bytes / peers)
    if phase.collective == "all_reduce":  # a tree: the whole vector goes up and down each of its edges
        sent_bytes = 2 * size_bytes * (1 - 1 / phase.ranks)
        return CipherWork(sent_bytes, sent_bytes, 2 * phase.steps, size_bytes)
    # A ring's hop is local or remote, and its local load already counts both kinds.
    sent_bytes = np.maximum(local_bytes, remote_bytes)
    if seals_once and phase.collective == "all_gather":
        return CipherWork(sent_bytes / peers, sent_bytes, 2 * np.minimum(phase.steps, 1), sent_bytes / peers)
    is_chain = phase.collective in ("broadcast", "reduce")
    message_bytes = sent_bytes if is_chain else sent_bytes / np.maximum(phase.steps, 1)
    return CipherWork(sent_bytes, sent_bytes, 2 * phase.steps, message_bytes)


def cipher_work(route: Route, size_bytes: Array) -> list[CipherWork]:
    """The work of each phase of a route for a collective of `size_bytes`."""
    return [_phase_work(phase, size_bytes, route.algorithm.endswith(SEAL_ONCE)) for phase in route.phases]
