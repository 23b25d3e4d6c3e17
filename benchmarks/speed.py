"""The rows of the speed table. Each function times Rackcast, and where it can the release and a peer."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from math import isqrt

from benchmarks.bench import Bench
from benchmarks.peers import peer
from benchmarks.timing import ROOT, Command, Timed, rackcast, release, work

GPT3 = "model=gpt3_175b topology.gpus=4096 workload.seq_len=2048 workload.global_batch=4096"
ESTIMATE = f"estimate {GPT3} plan.tp=8 plan.pp=8 plan.recompute=full"
GPT4 = "model=gpt4_1p8t topology.gpus=65536 workload.seq_len=32768"
# As the release and Calculon do, these try every plan, whether or not a framework can launch it.
EVERY_PLAN = "search.launchable=false search.one_per_layout=false search.tie_share=0 search.memory_margin=0"
# The engine's settings are given, since the release has other defaults.
CHAT = "simulate workload=serving serving_policy.max_sequences=256 serving_policy.block_tokens=16 --json"
SIZING = (
    "search workload=serving model=qwen3_32b hardware=h200_sxm workload.precision=fp8 "
    "workload.input_tokens=4000 workload.output_tokens=500 workload.rate_per_s=50 "
    "workload.slo_ttft_ms=2000 workload.slo_tpot_ms=30 --json"
)
AS_AICONFIGURATOR = "software=trtllm workload.kv_dtype=fp8"  # its defaults for this checkpoint
TIMES_THE_PEER, CALCULON_SAMPLE_S, STEP_TARGET_MIB = 10, 10, 1024
# Each loads compiled code that the benchmarks use, or compiles it.
WARM_UPS = (f"{CHAT} workload.requests=50000", "simulate plan.tp=2 plan.pp=2 workload.global_batch=4")


@dataclass(frozen=True)
class Row:
    work: str
    cpu_s: float | None = None
    peak_mib: float | None = None
    wall_s: float | None = None  # where the target is for this instead
    release_cpu_s: float | None = None
    target_s: float | None = None
    target_mib: float | None = None
    peer: str = ""
    peer_cpu_s: float | None = None
    note: str = ""

    @property
    def met(self) -> bool | None:
        if self.target_s is None:
            return None
        fits = self.target_mib is None or self.peak_mib <= self.target_mib
        return fits and (self.cpu_s or self.wall_s) <= self.target_s


def row(name: str, timed: dict[str, Timed], share: float | None = None, **fields: object) -> Row:
    """`share` is the target as a share of the release's time, so that it scales with the machine."""
    fields |= {f"{side}_cpu_s": timed[side].cpu_s for side in ("release", "peer") if side in timed}
    if share:
        fields["target_s"] = share * timed["release"].cpu_s
    return Row(name, timed["ours"].cpu_s, timed["ours"].peak_mib, **fields)


def both(line: str, *paths: object) -> dict[str, Command]:
    return {
        "ours": rackcast(line, *paths),
        "release": rackcast(line, *paths, checkout=release()),
    }


def sweep_line(points: int, name: str = "sweep") -> str:
    """A grid of HBM bandwidths and peak rates. Each size has a results folder of its own."""
    side = max(count for count in range(1, isqrt(points) + 1) if points % count == 0)
    return (
        f"run experiment=sweep model=llama3_70b topology.gpus=256 plan.tp=8 plan.pp=4 --name {name}{points} "
        f"hardware.hbm_gb_per_s=range(2000,{2000 + 100 * side},100) "
        f"hardware.dense_bf16_tflops=range(500,{500 + 20 * points // side},20)"
    )


def step_line(gpus: int) -> str:
    job = f"model=llama3_405b topology.gpus={gpus} workload.seq_len=8192 workload.global_batch={gpus // 8}"
    return f"simulate {job} plan.tp=8 plan.pp=16 plan.vpp=8"


def scaled_s(bench: Bench, target_s: float) -> float:
    """A target that was set where the release's estimate took 0.8 s, on this machine."""
    return target_s * bench.least(3, release=both(ESTIMATE)["release"])["release"].cpu_s / 0.8


def estimate(bench: Bench) -> Iterator[Row]:
    commands = both(ESTIMATE)
    if bench.calculon:
        commands["calculon"] = peer("calculon_answers.py", path=bench.calculon)
    timed = bench.least(3, **commands, peer=peer("llm_analysis_answers.py"))
    note = f"Calculon: {timed['calculon'].cpu_s:.2f} s" if bench.calculon else "Calculon: not run"
    yield row("One `estimate`", timed, share=0.8 / 0.8, peer="llm-analysis", note=note)


def plans(bench: Bench) -> Iterator[Row]:
    """The peer stops at a plan that doesn't fit, and Rackcast prices all, so the ratio favours the peer."""
    bench.once(work("distinct_plans.py", "list"))
    timed = bench.least(
        2, ours=work("distinct_plans.py", "price"), peer=peer("llm_analysis_answers.py", "plans.json")
    )
    ours, theirs = timed["ours"].result, timed["peer"].result
    note = f"{theirs['pricing_cpu_s'] / ours['pricing_cpu_s']:.0f} times the peer without start-up"
    yield row(f"Pricing {ours['priced']:,} distinct plans", timed, peer="llm-analysis", note=note)


def sweep(bench: Bench) -> Iterator[Row]:
    """The release would take minutes, so its time is on the line through two smaller sweeps."""
    points, few, more = map(bench.size, (10_000, 100, 1000))
    ours = bench.once(rackcast(sweep_line(points)))
    few_s, more_s = (
        bench.once(rackcast(sweep_line(size, "release"), checkout=release())).cpu_s for size in (few, more)
    )
    release_s = more_s + (more_s - few_s) * (points - more) / (more - few)
    fields = {"release_cpu_s": release_s, "target_s": release_s * 15 / 146}
    note = f"The release is extrapolated from {few:,} and {more:,} points"
    yield row(f"A sweep of {points:,} hardware points", {"ours": ours}, note=note, **fields)


def _searched(name: str, timed: dict[str, Timed], **fields: object) -> Row:
    priced, space = (timed["ours"].result[key] for key in ("plans_costed", "plans_in_space"))
    return row(name, timed, note=f"Prices {priced:,} plans, prunes {space - priced:,}", **fields)


def search(bench: Bench) -> Iterator[Row]:
    calculon: dict[str, object] = {"peer": "Calculon"}
    if bench.calculon:
        sample = bench.once(peer("calculon_answers.py", bench.size(CALCULON_SAMPLE_S), path=bench.calculon))
        calculon = {
            "peer": "Calculon, extrapolated:",
            "peer_cpu_s": sample.result["search_cpu_s"],
        }
    for name, job, share, fields in (
        ("GPT-3 search on 4,096 GPUs", GPT3, 1.2 / 2.0, calculon),
        ("GPT4-1.8T search on 65,536 GPUs", GPT4, 2.5 / 4.3, {}),
    ):
        line = f"search {job} --json"
        timed = bench.least(2, **both(line), every=rackcast(f"{line} {EVERY_PLAN}"))
        yield _searched(f"{name}, launchable plans", timed, share=share)
        yield _searched(f"{name}, every plan", timed | {"ours": timed["every"]}, share=share, **fields)


def serving(bench: Bench) -> Iterator[Row]:
    """Long enough for start-up not to decide it."""
    requests = bench.size(500_000)
    commands = both(f"{CHAT} workload.requests={requests}")
    timed = bench.least(2, ours=commands["ours"]) | {"release": bench.once(commands["release"])}
    note = f"{requests / timed['ours'].cpu_s:,.0f} requests/s"
    name = f"Serving {requests:,} requests"
    yield row(name, timed, share=20_900 / 60_000, peer="Vidur", note=note)


def sizing(bench: Bench) -> Iterator[Row]:
    """The slower of Rackcast's defaults and the peer's counts. The release has no disaggregation."""
    timed = bench.least(2, **both(SIZING), alike=rackcast(f"{SIZING} {AS_AICONFIGURATOR}"))
    timed["ours"] = max(timed["ours"], timed["alike"])
    timed["peer"] = bench.once(peer("aiconfigurator_answers.py", "sized.json"))
    target_s = timed["peer"].cpu_s / TIMES_THE_PEER
    note = "The release tries no disaggregation"
    yield row("Sizing a fleet", timed, target_s=target_s, peer="aiconfigurator", note=note)


def trace(bench: Bench) -> Iterator[Row]:
    job = bench.h100_job()
    timed = bench.least(2, **both("ingest", job), peer=peer("hta_answers.py", job, environment="profiles"))
    target_s = timed["peer"].cpu_s / TIMES_THE_PEER
    yield row("Ingesting an 8-rank H100 trace", timed, target_s=target_s, peer="HolisticTraceAnalysis")


def step(bench: Bench) -> Iterator[Row]:
    gpus = 1024 if bench.trial else 131_072
    timed = bench.least(2, **both(step_line(gpus)))
    yield row(
        f"A simulated step on {gpus:,} GPUs", timed, target_s=scaled_s(bench, 5), target_mib=STEP_TARGET_MIB
    )


def smoke(bench: Bench) -> Iterator[Row]:
    line = "run experiment=smoke --name"
    bench.once(rackcast(f"{line} warm_up"))  # fills the caches of fonts and compiled code
    commands = {
        "ours": rackcast(f"{line} smoke"),
        "release": rackcast(f"{line} old_smoke", checkout=release()),
    }
    yield row("`smoke`", bench.least(1, **commands), share=12 / 12)
    yield row("`smoke` with nothing to do", bench.least(1, **commands), share=3 / 5)


def studies(bench: Bench) -> Iterator[Row]:
    line = "run experiment=smoke --name trial" if bench.trial else "run"
    wall_s = bench.studies_wall_s or bench.once(rackcast(f"{line} -- --cores 2")).wall_s
    yield Row("Every study, on two cores", wall_s=wall_s, target_s=scaled_s(bench, 600))


def heavier(bench: Bench) -> Iterator[Row]:
    """The costliest forms of the questions above."""
    hour = "workload.duration_s=36" if bench.trial else ""
    tenants = f"simulate workload=many_tenants serving_policy=peer_offload {hour} --config-dir"
    settled = (
        "model=gpt3_175b plan.tp=8 plan.pp=8 workload.seq_len=2048 topology.gpus=64 workload.global_batch"
    )
    for name, command in {
        "GPT-3 search under a 400 W limit": rackcast(
            f"search {GPT3} {EVERY_PLAN} hardware.power_limit_w=400"
        ),
        "A step on 64 air-cooled GPUs": rackcast(
            f"simulate {settled}={8 if bench.trial else 128} cooling=air"
        ),
        "An hour of 27 tenants on 8 GPUs": rackcast(tenants, bench.input("tenants", "tenants", 27)),
    }.items():
        yield row(name, bench.least(1, ours=command))


def warm_up(bench: Bench) -> None:
    """Compiles both checkouts, so that no benchmark pays for it."""
    for checkout in (ROOT, release()):
        folders = [checkout / "src" / "rackcast" / name for name in ("models", "traces", "pipeline")]
        bench.once(Command((sys.executable, "-m", "compileall", "-q", *folders)))
        for line in WARM_UPS:
            rackcast(line, checkout=checkout).timed(bench.folder)  # `once` would pass its time on


BENCHMARKS = (estimate, plans, sweep, search, serving, sizing, trace, step, smoke, heavier, studies)
