"""Serving errors beside aiconfigurator's. The peer runs as installed, and its data is never read."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.bench import Bench
from benchmarks.peers import peer
from benchmarks.timing import work

STRIDE, TRIAL_STRIDE = 4, 100  # the peer takes seconds for each run


@dataclass(frozen=True)
class Row:
    work: str
    runs: int  # that both answer
    measured_runs: int
    error: float
    peer_error: float

    @property
    def met(self) -> bool:
        return self.error < self.peer_error


def errors(bench: Bench) -> Iterator[Row]:
    stride = TRIAL_STRIDE if bench.trial else STRIDE
    bench.once(work("serving_errors.py", "list", stride))
    bench.once(peer("aiconfigurator_answers.py", "answers.json", "runs.json"))
    scored = bench.once(work("serving_errors.py", "score", stride, *filter(None, [bench.held_out])))
    return (Row(**fields) for fields in scored.result)


BENCHMARKS = (errors,)
