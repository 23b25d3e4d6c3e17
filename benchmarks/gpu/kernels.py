"""Measure the sustained time, power, clock and temperature of training kernels on one Hopper GPU.

    python benchmarks/gpu/kernels.py FOLDER [PART...]

It needs PyTorch, nvidia-ml-py and CuPy, and takes about eight minutes.
It writes kernels.csv, bursts.csv and heating.csv.
"""

import argparse
import csv
import math
import sys
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import cupy
import kernel_cases
import layer_cases
import torch
from kernel_cases import Case, random
from power_meter import Meter, Sample, as_graph, repeat_for, timed_s

SENSORS = ["mean_power_w", "sm_clock_mhz", "temperature_c"]
SHAPE = ["m", "n", "k", "batch", "seq_len", "heads", "kv_heads", "head_dim", "causal"]
KERNEL_COLUMNS = [
    "source_id",
    "gpu",
    "op",
    "dtype",
    *SHAPE,
    "time_us",
    "strict",
    "implementation",
    "hbm_bytes",
]
BURST_COLUMNS = ["gpu", "m", "n", "k", "gemms", "pause_us", "time_us", *SENSORS]
KERNELS = {
    "launches": kernel_cases.launches,
    "gemms": kernel_cases.gemms,
    "experts": kernel_cases.expert_gemms,
    "attention": kernel_cases.attentions,
    "memory": kernel_cases.memory_bound,
    "layers": layer_cases.layers,
}
BEYOND_L2_BYTES = 200e6
MOST_COPIES = 128
GRAPH_CALLS = 16
BURST_WIDTH = 4096
HEATING_S = ((False, 3), (True, 35), (False, 25))


def gpu_name() -> str:
    return "h200_sxm" if "H200" in torch.cuda.get_device_name() else "h100_sxm"


def measure(meter: Meter, case: Case) -> dict[str, float]:
    if not case.graphed:
        return meter.sustain(case.build())
    # Rotating among copies of the inputs keeps them out of the L2 cache.
    copies = min(MOST_COPIES, math.ceil(BEYOND_L2_BYTES / case.row.get("hbm_bytes", 1)))
    works = [case.build() for _ in range(copies)]
    works[0]()
    if timed_s(works[0], 2) < 1e-3:
        works *= math.ceil(GRAPH_CALLS / copies)
    return meter.sustain(as_graph(works), len(works))


def kernel_rows(meter: Meter, parts: list[str]) -> Iterator[dict[str, object]]:
    common = {"source_id": "rackcast", "gpu": gpu_name(), "strict": "true"}
    time.sleep(1)
    start_s = time.monotonic()
    time.sleep(1)
    yield common | {"op": "idle_with_context"} | meter.means_since(start_s)
    for part in parts:
        for case in KERNELS[part]():
            try:
                yield common | case.row | measure(meter, case)
            except RuntimeError as error:
                print(f"Not measured: {case.row}: {str(error)[:300]}", file=sys.stderr)
        print(f"{part} done after {time.monotonic() - start_s:.0f} s", flush=True)


def burst_rows(meter: Meter) -> Iterator[dict[str, object]]:
    """GEMMs between pauses. They show power below the limit, and over how long the governor averages."""
    gemm = partial(torch.mm, random(BURST_WIDTH, BURST_WIDTH), random(BURST_WIDTH, BURST_WIDTH).T)
    gemm()
    gemm_s = timed_s(gemm, 5)
    patterns = [(1, pause) for pause in (7, 3, 1.5, 1, 0.5, 0.25, 0.1)]
    patterns += [(gemms, pause) for gemms in (8, 64, 256, 1024) for pause in (1, 0.25)]
    for gemms, pause in patterns:
        pause_us = round(gemms * gemm_s * pause * 1e6)
        wait = partial(_spin, pause_us)
        burst = as_graph(([gemm] * gemms + [wait]) * max(1, GRAPH_CALLS // gemms))
        measured = meter.sustain(burst, max(1, GRAPH_CALLS // gemms), measure_s=1.5)
        shape = dict.fromkeys("mnk", BURST_WIDTH)
        yield {"gpu": gpu_name(), **shape, "gemms": gemms, "pause_us": pause_us} | measured


def _spin(pause_us: int) -> None:
    # PyTorch's own sleep counts cycles, so its length would follow the clock.
    source = """extern "C" __global__ void spin(long long ns) {
        long long start, now;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
        do { asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); } while (now - start < ns); }"""
    with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
        cupy.RawKernel(source, "spin")((1,), (1,), (cupy.int64(pause_us * 1000),))


def heating_rows(meter: Meter) -> Iterator[dict[str, object]]:
    gemm = partial(torch.mm, random(8192, 8192), random(8192, 8192).T)
    start_s = time.monotonic()
    for loaded, duration_s in HEATING_S:
        if loaded:
            repeat_for(gemm, 10, duration_s)
        else:
            time.sleep(duration_s)
    for sample in meter.since(start_s)[::5]:
        yield sample._replace(time_s=round(sample.time_s - start_s, 3))._asdict()


def write(path: Path, columns: Iterable[str], rows: Iterable[dict[str, object]]) -> None:
    with path.open("w", newline="", buffering=1) as file:
        writer = csv.DictWriter(file, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", choices=[*KERNELS, "bursts", "heating"])
    arguments = parser.parse_args()
    parts = arguments.parts or [*KERNELS, "bursts", "heating"]
    torch.manual_seed(0)
    torch.zeros(1, device="cuda")
    meter = Meter()
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__, "cuDNN", torch.backends.cudnn.version())
    if "heating" in parts:
        write(arguments.folder / "heating.csv", Sample._fields, heating_rows(meter))
    if kernel_parts := [part for part in parts if part in KERNELS]:
        write(arguments.folder / "kernels.csv", KERNEL_COLUMNS + SENSORS, kernel_rows(meter, kernel_parts))
    if "bursts" in parts:
        write(arguments.folder / "bursts.csv", BURST_COLUMNS, burst_rows(meter))


if __name__ == "__main__":
    main()
