"""Time and memory at a usual size and at ten times it. Neither may grow faster than the work."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks.bench import Bench
from benchmarks.speed import CHAT, step_line, sweep_line
from benchmarks.timing import Command, rackcast

GROWTH = 10


@dataclass(frozen=True)
class Row:
    work: str
    size: int
    cpu_s: float
    tenfold_cpu_s: float
    peak_mib: float
    tenfold_peak_mib: float

    @property
    def met(self) -> bool:
        return self.tenfold_cpu_s <= GROWTH * self.cpu_s and self.tenfold_peak_mib <= GROWTH * self.peak_mib


def grown(bench: Bench, work: str, size: int, command: Callable[[int], Command]) -> Row:
    usual, large = (bench.once(command(count)) for count in (size, GROWTH * size))
    return Row(work, size, usual.cpu_s, large.cpu_s, usual.peak_mib, large.peak_mib)


def rows(bench: Bench) -> Iterator[Row]:
    def predict(count: int) -> Command:
        table = bench.input("training_runs", f"runs{count}.csv", count)
        return rackcast(f"predict --out predicted{count}.csv", table)

    def ingest(count: int) -> Command:
        return rackcast("ingest", bench.input("requests", f"requests{count}.csv", count))

    yield grown(bench, "rows predicted", bench.size(200), predict)
    yield grown(bench, "request rows ingested", bench.size(100_000), ingest)


def requests(bench: Bench) -> Iterator[Row]:
    yield grown(
        bench,
        "requests served",
        bench.size(50_000),
        lambda count: rackcast(f"{CHAT} workload.requests={count}"),
    )


def ranks(bench: Bench) -> Iterator[Row]:
    """One GPU is slow, since a step of equal replicas is simulated as one."""
    size = 256 if bench.trial else 16_384
    yield grown(
        bench, "ranks simulated", size, lambda count: rackcast(f"{step_line(count)} faults.slow_gpu=100")
    )


def trace_bytes(bench: Bench) -> Iterator[Row]:
    def ingest(size_mb: int) -> Command:
        return rackcast("ingest", bench.input("long_trace", f"trace{size_mb}.json", size_mb * 10**6))

    bench.h100_job()
    yield grown(bench, "MB of trace ingested", bench.size(100), ingest)


def points(bench: Bench) -> Iterator[Row]:
    yield grown(bench, "sweep points", bench.size(1000), lambda count: rackcast(sweep_line(count)))


BENCHMARKS = (rows, requests, ranks, trace_bytes, points)
