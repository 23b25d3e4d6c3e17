"""The serving simulator's speed and memory, and how they grow with the number of requests.

Usage: serving.py [AZURE_CONV_CSV]. Without the trace, as many requests are generated from its statistics.
Vidur is not run here, since it needs its own environment and profiles; its figures are given for scale.
"""

import resource
import sys
import time
from pathlib import Path

from rackcast.models.serving.run import simulate
from rackcast.models.serving.summary import summarise
from rackcast.pipeline.config.scenarios import load_scenario
from rackcast.pipeline.serving import load_traffic

SAMPLE = Path(__file__).resolve().parents[2] / "shared" / "samples" / "requests" / "azure_conv.csv"
AZURE_REQUESTS = 19_366
# Vidur at commit 7d47513, with metrics off, on one core of an AMD EPYC.
VIDUR_REQUESTS_PER_S, VIDUR_MIB = 800, 3891
TARGET_REQUESTS_PER_S, TARGET_MIB, TARGET_HOUR_CPU_S = 20_000, 500, 20
TENANTS, REPEATS = 27, 3


def timed(settings: dict[str, object], repeats: int = 1) -> tuple[float, dict[str, object]]:
    """The least CPU time from the requests to the finished summary."""
    scenario = load_scenario(settings)
    traffic, _ = load_traffic(scenario)
    times_s = []
    for _ in range(repeats):
        started_s = time.process_time()
        summary = summarise(simulate(scenario, traffic))
        times_s.append(time.process_time() - started_s)
    return min(times_s), summary


def one_tenant(trace: Path) -> None:
    source = {"workload.trace": str(trace)} if trace.is_file() else {"workload.requests": AZURE_REQUESTS}
    cpu_s, _ = timed({"workload": "serving", **source}, REPEATS)
    rate, peak_mib = AZURE_REQUESTS / cpu_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"Azure conversations ({'recorded' if trace.is_file() else 'generated'}), Llama-3 8B, one H100")
    print(
        f"  {rate:,.0f} requests per CPU s (target {TARGET_REQUESTS_PER_S:,}; Vidur {VIDUR_REQUESTS_PER_S})"
    )
    print(f"  {peak_mib:.0f} MiB at the peak (target {TARGET_MIB}; Vidur {VIDUR_MIB:,})")


def many_tenants() -> None:
    """The packaged tenants over again at Zipf rates, so that their weights overflow the node."""
    listed = load_scenario("workload=multi_tenant").workload.model_dump()["tenants"]
    tenants = [
        listed[n % len(listed)] | {"name": f"t{n}", "rate_per_s": 1.5 / (n + 1)} for n in range(TENANTS)
    ]
    settings = {"workload": "multi_tenant", "serving_policy": "peer_offload", "workload.duration_s": 3600}
    cpu_s, summary = timed(settings | {"workload.tenants": tenants})
    print(
        f"An hour of {TENANTS} tenants on 8 GPUs: {summary['requests']:,} requests, moves {summary['moves']}"
    )
    print(f"  {cpu_s:.1f} CPU s (target {TARGET_HOUR_CPU_S})")


def growth() -> None:
    few_s, many_s = (
        timed({"workload": "serving", "workload.requests": count})[0] for count in (10_000, 100_000)
    )
    print(f"Ten times the requests: {many_s / few_s:.1f} times the CPU time")


if __name__ == "__main__":
    one_tenant(Path(sys.argv[1]) if len(sys.argv) > 1 else SAMPLE)
    many_tenants()
    growth()
