"""Time trace ingestion beside HolisticTraceAnalysis, and measure its memory on a 1 GB trace.

Both tools read the public 8-rank H100 job and work out compute, communication and overlap. Times are CPU
seconds without imports and with child processes. Exits with 1 if a target is missed.
"""

import argparse
import gzip
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

from rackcast.models.units import GB
from rackcast.pipeline.studies.public_traces.pinned import pinned
from rackcast.pipeline.workflow.download import fetch

JOB = "kineto/nanogpt_h100_dp8/"
SPEEDUP_TARGET, PEAK_TARGET_GB, GROWTH_TARGET = 8.0, 0.75, 1.1
REPEATS, LARGE_RANKS = 3, 4
# The peer gets an environment of its own: it needs an older pandas, and would bring JupyterLab.
PEER_HOME = Path.home() / ".cache" / "rackcast" / "holistic-trace-analysis"
PEER_INSTALLS = (
    ("--no-deps", "HolisticTraceAnalysis==0.5.0"),
    ("pandas<2.3", "numpy<2.3", "plotly", "networkx", "psutil", "pydot", "pyyaml"),
)
TIMED = """
import os, sys
{imports}
before = os.times()
{work}
print(sum(os.times()[:4]) - sum(before[:4]))
"""
OURS = TIMED.format(
    imports="from rackcast import ingest; from rackcast.traces.detection import all_formats; all_formats()"
    "; import google.protobuf.message_factory, google.protobuf.descriptor_pb2",
    work="assert all(row['gpu_kernels'] for row in ingest(sys.argv[1]))",
)
PEER = TIMED.format(
    imports="from hta.trace_analysis import TraceAnalysis",
    work="job = TraceAnalysis(trace_dir=sys.argv[1]); job.get_temporal_breakdown(visualize=False)"
    "; job.get_comm_comp_overlap(visualize=False)",
)


def peer_python() -> Path:
    python, done = PEER_HOME / "bin" / "python", PEER_HOME / "installed"
    if not done.exists():
        venv.create(PEER_HOME, with_pip=True)
        for packages in PEER_INSTALLS:
            subprocess.run(
                [python, "-m", "pip", "install", "--quiet", "--no-warn-conflicts", *packages], check=True
            )
        done.touch()
    return python


def run(python: Path | str, script: str, path: Path) -> tuple[float, float]:
    """The script's own CPU seconds, and its process's peak memory in GB."""
    child = subprocess.Popen([python, "-c", script, path], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    printed = child.stdout.read() if child.stdout else b""
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{python} failed to read {path}")
    return float(printed.split()[-1]), usage.ru_maxrss * 1024 / GB


def gzipped_job(folder: Path, mirror: Path | None) -> Path:
    """As the job was published."""
    (folder / "job").mkdir()
    for download in (file for file in pinned() if file.name.startswith(JOB)):
        plain = folder / Path(download.name).name
        fetch(download, plain, mirror)
        with plain.open("rb") as source, gzip.open(folder / "job" / f"{plain.name}.gz", "wb", 6) as target:
            shutil.copyfileobj(source, target)
    return folder / "job"


def large_job(folder: Path) -> Path:
    """Ranks of 1 GB each: one rank's events, repeated."""
    text = (folder / "rank0.json").read_bytes()
    first, last = text.index(b"[", text.index(b'"traceEvents"')) + 1, text.rindex(b"]")
    (large := folder / "large").mkdir()
    with (large / "rank0.json").open("wb") as target:
        target.write(text[:last])
        while target.tell() < GB:
            target.write(b"," + text[first:last])
        target.write(text[last:])
    for rank in range(1, LARGE_RANKS):
        (large / f"rank{rank}.json").hardlink_to(large / "rank0.json")
    return large


def main() -> int:
    samples = Path(__file__).resolve().parents[2] / "shared" / "samples"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--mirror", type=Path, default=samples if samples.is_dir() else None, help="as inputs.mirror"
    )
    parser.add_argument("--peer-python", type=Path, help="a Python that has HolisticTraceAnalysis")
    args = parser.parse_args()
    peer = args.peer_python or peer_python()
    with TemporaryDirectory(prefix="rackcast-") as scratch:
        job = gzipped_job(Path(scratch), args.mirror)
        turns = [(run(sys.executable, OURS, job)[0], run(peer, PEER, job)[0]) for _ in range(REPEATS)]
        ours_s, peer_s = map(min, zip(*turns, strict=True))
        large = large_job(Path(scratch))
        large_s, one_gb = run(sys.executable, OURS, large / "rank0.json")
        _, many_gb = run(sys.executable, OURS, large)
    results = {
        f"8-rank H100 job: {ours_s:.2f} CPU s, HolisticTraceAnalysis {peer_s:.2f}: "
        f"{peer_s / ours_s:.1f} times as fast (target {SPEEDUP_TARGET:g})": peer_s / ours_s >= SPEEDUP_TARGET,
        f"1 GB trace: {large_s:.1f} CPU s, peak {one_gb:.2f} GB (target {PEAK_TARGET_GB})": one_gb
        <= PEAK_TARGET_GB,
        f"{LARGE_RANKS} such ranks: peak {many_gb:.2f} GB (target: at most {GROWTH_TARGET} times one's)": (
            many_gb <= GROWTH_TARGET * one_gb
        ),
    }
    for line, met in results.items():
        print(f"{line}: {'met' if met else 'MISSED'}")
    return int(not all(results.values()))


if __name__ == "__main__":
    sys.exit(main())
