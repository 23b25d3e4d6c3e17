"""The untrusted byte transport that is all that ranks share, and a launcher of one process for each rank."""

import multiprocessing
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from multiprocessing.queues import Queue
from queue import Empty
from typing import Protocol, TypeVar

Result = TypeVar("Result")
_WATCH_INTERVAL_S = 0.2


class ProtocolError(RuntimeError):
    """A record was altered or lost, or a rule that keeps nonces unique would be broken."""


class Transport(Protocol):
    """Ordered frames between pairs of ranks. Sending never blocks."""

    rank: int
    ranks: int

    def send(self, destination: int, frame: bytes) -> None: ...

    def receive(self, source: int) -> bytes: ...


class QueueTransport:
    def __init__(self, rank: int, inboxes: Sequence["Queue[tuple[int, bytes]]"], timeout_s: float) -> None:
        self.rank = rank
        self.ranks = len(inboxes)
        self._inboxes = inboxes
        self._timeout_s = timeout_s
        self._arrived: defaultdict[int, deque[bytes]] = defaultdict(deque)

    def send(self, destination: int, frame: bytes) -> None:
        self._inboxes[destination].put((self.rank, frame))

    def receive(self, source: int) -> bytes:
        while not self._arrived[source]:
            try:
                sender, frame = self._inboxes[self.rank].get(timeout=self._timeout_s)
            except Empty:
                raise ProtocolError(f"rank {source} sent nothing for {self._timeout_s:g} s") from None
            self._arrived[sender].append(frame)
        return self._arrived[source].popleft()


def run_ranks(
    ranks: int, program: Callable[[Transport], Result], timeout_s: float = 30.0
) -> list[Result | Exception]:
    """Run `program` in one forked process for each rank. A rank that raised gives its exception."""
    context = multiprocessing.get_context("fork")
    inboxes: list[Queue[tuple[int, bytes]]] = [context.Queue() for _ in range(ranks)]
    finished: Queue[tuple[int, Result | Exception]] = context.Queue()

    def run(rank: int) -> None:
        try:
            finished.put((rank, program(QueueTransport(rank, inboxes, timeout_s))))
        except Exception as error:
            finished.put((rank, error))

    processes = [context.Process(target=run, args=(rank,), daemon=True) for rank in range(ranks)]
    outcomes: dict[int, Result | Exception] = {}
    for process in processes:
        process.start()
    try:
        while len(outcomes) < ranks:
            all_exited = not any(process.is_alive() for process in processes)
            try:
                outcomes.update([finished.get(timeout=_WATCH_INTERVAL_S)])
            except Empty:
                if all_exited or any(process.exitcode for process in processes):
                    raise ProtocolError("a rank's process ended without a result") from None
    finally:
        for process in processes:
            process.kill()  # after an abort it may be stuck flushing frames that nobody will read
            process.join()
    return [outcomes[rank] for rank in range(ranks)]
