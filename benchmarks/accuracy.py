"""Serving errors beside aiconfigurator's. The peer runs as installed, and its data is never read."""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.peers import peer, python_of
from benchmarks.timing import SCRIPTS, work

STRIDE, TRIAL_STRIDE = 4, 100  # the peer takes seconds for each run
PEER_SCRIPT = "aiconfigurator_answers.py"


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


def peer_answers(bench: Bench, stride: int) -> Path:
    """They take minutes and are not timed, so they are kept until the runs or the peer's script change."""
    bench.once(work("serving_errors.py", "list", stride))
    asked = (bench.folder / "runs.json").read_bytes() + (SCRIPTS / "peers" / PEER_SCRIPT).read_bytes()
    answers = python_of("planners").parents[1] / f"answers-{sha256(asked).hexdigest()[:16]}.json"
    if not answers.exists():
        bench.once(peer(PEER_SCRIPT, answers, "runs.json"))
    return answers


def errors(bench: Bench) -> Iterator[Row]:
    stride = TRIAL_STRIDE if bench.trial else STRIDE
    tables = filter(None, [peer_answers(bench, stride), bench.held_out])
    scored = bench.once(work("serving_errors.py", "score", stride, *tables))
    return (Row(**fields) for fields in scored.result)


BENCHMARKS = (errors,)
