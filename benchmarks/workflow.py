"""Times one estimate, the smoke run, a rerun, and a sweep of 10,000 hardware points.

Memory is the peak of the largest process, which must not grow with the sweep.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RACKCAST = str(Path(sys.executable).with_name("rackcast"))
SWEEP = "run experiment=sweep model=llama3_70b topology.gpus=256 plan.tp=8 plan.pp=4"
BANDWIDTHS = "hardware.hbm_gb_per_s=range(2000,12000,100)"
CASES = {
    "estimate (target: about 1 s)": "estimate hardware=h200_sxm plan.tp=2",
    "experiment=smoke (target: 60 s)": "run experiment=smoke",
    "the same, with nothing to do": "run experiment=smoke",
    "1,000 hardware points": f"{SWEEP} {BANDWIDTHS} hardware.dense_bf16_tflops=range(500,2500,200)",
    "10,000 hardware points": f"{SWEEP} {BANDWIDTHS} hardware.dense_bf16_tflops=range(500,2500,20)",
}
KIB_PER_MIB = 1024


def measure(arguments: str, folder: str) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MiB of a command with its children."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([RACKCAST, *arguments.split()], cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / KIB_PER_MIB


def main() -> None:
    print(f"{'':34}{'wall s':>8}{'CPU s':>8}{'peak MiB':>10}")
    with tempfile.TemporaryDirectory() as folder:
        for name, arguments in CASES.items():
            wall_s, cpu_s, peak_mib = measure(arguments, folder)
            print(f"{name:34}{wall_s:8.1f}{cpu_s:8.1f}{peak_mib:10.0f}", flush=True)


if __name__ == "__main__":
    main()
