"""Runs GPU work for long enough that the power limit acts, while sampling NVML."""

import statistics
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import pynvml
import torch

Work = Callable[[], object]

SAMPLE_PERIOD_S = 0.02
BATCH_S = 0.02
SETTLE_S = 0.6
MEASURE_S = 0.7


class Sample(NamedTuple):
    time_s: float
    power_w: float
    sm_clock_mhz: int
    temperature_c: int


class Meter:
    """Samples the first GPU from a thread. It only reads: no setting of the card changes."""

    def __init__(self) -> None:
        pynvml.nvmlInit()
        self.handle = pynvml.nvmlDeviceGetHandleByIndex(0)
        self.samples: list[Sample] = []
        threading.Thread(target=self._sample_forever, daemon=True).start()

    def _sample_forever(self) -> None:
        while True:
            # The usual power reading is a one-second average, too slow for these windows.
            (power,) = pynvml.nvmlDeviceGetFieldValues(self.handle, [pynvml.NVML_FI_DEV_POWER_INSTANT])
            clock_mhz = pynvml.nvmlDeviceGetClockInfo(self.handle, pynvml.NVML_CLOCK_SM)
            temperature_c = pynvml.nvmlDeviceGetTemperature(self.handle, pynvml.NVML_TEMPERATURE_GPU)
            self.samples.append(Sample(time.monotonic(), power.value.uiVal / 1e3, clock_mhz, temperature_c))
            time.sleep(SAMPLE_PERIOD_S)

    def since(self, start_s: float) -> list[Sample]:
        return [sample for sample in self.samples if sample.time_s >= start_s]

    def means_since(self, start_s: float) -> dict[str, float]:
        _, power_w, clock_mhz, temperature_c = zip(*self.since(start_s), strict=True)
        return {
            "mean_power_w": round(statistics.fmean(power_w), 1),
            "sm_clock_mhz": round(statistics.fmean(clock_mhz)),
            "temperature_c": round(statistics.fmean(temperature_c), 1),
        }

    def sustain(self, work: Work, calls_per_work: int = 1, measure_s: float = MEASURE_S) -> dict[str, float]:
        """Time per call, and mean power, clock and temperature, once the governor has settled."""
        for _ in range(3):
            work()
        batch = max(1, round(BATCH_S / timed_s(work, 3)))
        repeat_for(work, batch, SETTLE_S)
        start_s = time.monotonic()
        time_s = repeat_for(work, batch, measure_s) / calls_per_work
        means = self.means_since(start_s)
        torch.cuda.synchronize()
        return {"time_us": round(time_s * 1e6, 3), **means}


def _mark() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def timed_s(work: Work, repeats: int) -> float:
    torch.cuda.synchronize()
    start = _mark()
    for _ in range(repeats):
        work()
    end = _mark()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / repeats


def repeat_for(work: Work, batch: int, duration_s: float) -> float:
    """Seconds per call. One batch is always queued, so the GPU never waits for this loop."""
    marks = [_mark()]
    deadline_s = time.monotonic() + duration_s
    while time.monotonic() < deadline_s or len(marks) < 3:
        for _ in range(batch):
            work()
        marks.append(_mark())
        marks[-2].synchronize()
    return marks[0].elapsed_time(marks[-2]) / 1e3 / (batch * (len(marks) - 2))


def as_graph(works: list[Work]) -> Work:
    """One CUDA graph of all the calls, which takes the CPU's launch cost out of short kernels."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for work in works:
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        for work in works:
            work()
    # The closure keeps the inputs alive for as long as the graph.
    return lambda: (graph.replay(), works)
