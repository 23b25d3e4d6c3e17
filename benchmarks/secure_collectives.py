"""Time the executable protocol on the CPU: per-hop encryption beside the confidential-aware algorithms.

CPU seconds are summed over the ranks' processes, transport included, so the result doesn't depend on how
many cores they share. This times the reference code; it says nothing of a GPU.
"""

import secrets
import time
from functools import partial

import numpy as np

from rackcast.models.security.protocol import collectives
from rackcast.models.security.protocol.communicator import Communicator
from rackcast.models.security.protocol.session import CipherEvent, Session
from rackcast.models.security.protocol.transport import Transport, run_ranks
from rackcast.models.units import MIB, MS

RANKS = 8
SIZE_BYTES = 16 * MIB
REPEATS = 7
CASES = [(name, algorithm) for name, algorithms in collectives.ALGORITHMS.items() for algorithm in algorithms]


def time_cases(secret: bytes, transport: Transport) -> list[list[tuple[float, float, int]]]:
    """CPU seconds, wall seconds and cipher bytes, for each repeat and case."""
    events: list[CipherEvent] = []
    group = Communicator(Session(transport, secret, observer=events.append))
    vector = np.random.default_rng(transport.rank).random(SIZE_BYTES // 4, np.float32)

    def time_case(name: str, algorithm: str) -> tuple[float, float, int]:
        array = vector[: len(vector) // RANKS] if name == "all_gather" else vector
        options = {"ranks_per_node": RANKS // 2} if algorithm == "hierarchical" else {}
        barrier = partial(collectives.all_gather, group, np.zeros(0))
        barrier()
        events.clear()
        cpu_s, wall_s = time.process_time(), time.perf_counter()
        getattr(collectives, name)(group, array, algorithm, **options)
        barrier()  # a queue's thread sends in the background, and its work must be counted
        return time.process_time() - cpu_s, time.perf_counter() - wall_s, sum(e.size_bytes for e in events)

    return [[time_case(*case) for case in CASES] for _ in range(REPEATS)]


def main() -> None:
    outcomes = run_ranks(RANKS, partial(time_cases, secrets.token_bytes(32)), timeout_s=120)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    samples = np.array(outcomes)  # rank, repeat, case, figure
    cpu_s, _, cipher_bytes = np.median(samples.sum(axis=0), axis=0).T
    wall_s = np.median(samples[..., 1].max(axis=0), axis=0)
    print(
        f"{RANKS} processes, {SIZE_BYTES // MIB} MiB; median of {REPEATS}; ratios are to the first algorithm"
    )
    print(f"{'':34}{'cipher MiB':>11}{'ratio':>7}{'CPU ms':>9}{'ratio':>7}{'wall ms':>9}")
    for row, (name, algorithm) in enumerate(CASES):
        first = [case[0] for case in CASES].index(name)
        print(
            f"{name:16}{algorithm:18}"
            f"{cipher_bytes[row] / MIB:11.0f}{cipher_bytes[row] / cipher_bytes[first]:7.2f}"
            f"{cpu_s[row] / MS:9.0f}{cpu_s[row] / cpu_s[first]:7.2f}{wall_s[row] / MS:9.0f}"
        )


if __name__ == "__main__":
    main()
