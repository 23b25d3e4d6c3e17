import json

import pytest

import rackcast
from rackcast.models.simulation.step import simulate_step
from rackcast.pipeline.config.catalogue import open_catalogue
from rackcast.pipeline.config.overrides import parse_overrides
from rackcast.pipeline.replaying.replayer import Replayer
from rackcast.pipeline.studies.traces.simulated import what_if_checks
from rackcast.traces.recordings.jobs import read_job
from rackcast.traces.step_timeline import write_timeline


def test_a_job_replays_on_the_gpu_that_it_was_recorded_on(cli, job):
    code, out, _ = cli("replay", job, "--json")
    result = json.loads(out)
    assert (code, result["recorded_hardware"], result["limiting_rank"]) == (0, "a100_sxm_80", 1)
    assert result["recorded_s"] == pytest.approx(result["replayed_s"]) == pytest.approx(0.004)
    parts = {"compute": 0.003, "exposed_transfer": 0.0005, "waiting_for_peers": 0.0005, "idle": 0}
    assert result["breakdown_s"] == pytest.approx(parts)
    assert [row["rank"] for row in result["ranks"]] == [0, 1]
    assert "Limited by GPU kernels" in cli("replay", job)[1]


def test_a_sweep_is_relative_to_the_recorded_gpu(job):
    same, faster = rackcast.replay(job, "hardware=a100_sxm_80,h100_sxm")
    assert same["replayed_s"] == pytest.approx(0.004)
    assert faster["replayed_s"] < 0.0025
    renamed = rackcast.replay(job, "replay.recorded_hardware=h100_sxm", "hardware=h100_sxm")
    assert renamed["replayed_s"] == pytest.approx(0.004)


def test_a_power_limit_slows_the_replay(job):
    free, capped = rackcast.replay(job, "hardware.power_limit_w=400,200", "replay.tokens=1000")
    assert capped["replayed_s"] > free["replayed_s"] == pytest.approx(0.004)
    assert capped["tokens_per_joule"] == pytest.approx(1000 / capped["energy_j"])


def test_one_rank_states_its_assumption(job):
    assert "1 of 2 ranks recorded (missing: 0)" in rackcast.replay(job / "rank1.json")["warnings"][0]


def test_a_secured_replay_gives_its_slowdown_and_what_it_rests_on(job):
    modes = "security=none,hopper_ppcie,co_encryption"
    plain, shipping, projected = rackcast.replay(job, "hardware=h100_sxm", modes)
    assert shipping["security_slowdown"] == pytest.approx(shipping["replayed_s"] / plain["replayed_s"])
    assert (shipping["evidence"], projected["evidence"]) == ("extrapolated", "projected")
    assert (projected["pad_buffer_gib"], projected["pad_share"] > 0) == (1, True)
    assert "1 GiB of HBM free for the keystream buffer" in " ".join(projected["warnings"])
    large = rackcast.replay(job, "hardware=h100_sxm", "security=co_encryption", "security.pad_buffer_gib=90")
    assert "doesn't fit" in " ".join(large["warnings"])


def test_a_timeline_reads_back(job, tmp_path):
    path = tmp_path / "out.json.gz"
    first = rackcast.replay(job, "hardware=h100_sxm", timeline=path)
    again = rackcast.replay(path)
    assert again["recorded_s"] == pytest.approx(first["replayed_s"], abs=1e-8)
    assert again["breakdown_s"] == pytest.approx(first["breakdown_s"], abs=1e-8)
    assert rackcast.replay(path, "hardware=a100_sxm_80")["replayed_s"] == pytest.approx(0.004, rel=0.01)
    assert [row["simulated"] for row in rackcast.ingest(path)] == [True, True]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("plan.dp=4", "set topology.gpus"),
        ("model=llama3_8b", "takes its work from the trace"),
        ("replay.kernel_sped=2", "replay.kernel_speedup"),
        ("replay.straggler_slowdown=2", "needs a rank"),
        ("replay.recorded_hardware=h100_sxm,b200", "can't be swept"),
        ("replay.recorded_hardware=h100x", "h100"),
        ("replay.communication_kernels='('", "regular expression"),
        ("security=hopper_spt", "needs a Hopper GPU"),
    ],
)
def test_overrides_that_replay_cannot_honour_are_refused(cli, job, override, message):
    code, out, err = cli("replay", job, override)
    assert (code, out) == (2, "")
    assert message in err


def test_the_trace_is_never_overwritten(cli, job):
    assert cli("replay", job, "--timeline", job / "rank0.json")[0] == 2


def test_an_unknown_gpu_replays_but_cannot_be_swapped(cli, write_rank, tmp_path):
    path = write_rank(tmp_path / "a.json", 0, gpu="AMD Radeon Graphics")
    assert rackcast.replay(path)["energy_j"] is None
    assert "replay.recorded_hardware" in cli("replay", path, "hardware=b200")[2]


LARGE = "model=llama3_70b topology.gpus=64 workload.global_batch=32 plan.tp=4 plan.pp=4"
GPU_BOUND_STEPS = [
    f"{LARGE} plan.micro_batch=2",
    "model=llama3_8b topology.gpus=16 workload.global_batch=32 plan.zero_stage=3",
    f"{LARGE} plan.vpp=5 plan.tp_overlap=true plan.dp_overlap=true",
    "model=llama3_8b workload.global_batch=8 plan.tp=8 plan.micro_batch=4",
    "model=llama3_8b workload.global_batch=8",
    "model=mixtral_8x7b topology.gpus=64 workload.global_batch=64 plan.ep=8 plan.pp=4",
    "model=llama3_8b topology.gpus=32 workload.global_batch=8 workload.seq_len=65536 plan.cp=4 plan.tp=4",
]


@pytest.mark.parametrize(
    "step",
    [*GPU_BOUND_STEPS[:2], *(pytest.param(step, marks=pytest.mark.slow) for step in GPU_BOUND_STEPS[2:])],
)
def test_what_ifs_match_a_fresh_simulation(scenario, tmp_path, step):
    exported = simulate_step(scenario(*step.split()))
    write_timeline(tmp_path / "step.json", exported)
    replayer = Replayer.of(read_job(tmp_path / "step.json"), {}, open_catalogue(None))
    checks = list(what_if_checks(replayer, parse_overrides(step.split())))
    # The export cuts an overlapped call in two. Each part beats a whole call of its size, so replay takes
    # the job to slow its transfers less than it does, and a cipher's added time comes out low.
    cut_and_sealed = "security=link_gcm" if "tp_overlap=true" in step else None
    for check in checks:
        assert abs(check["error"]) < (0.08 if check["what_if"] == cut_and_sealed else 0.05), checks
    if step in GPU_BOUND_STEPS[:2]:  # here, ignoring the slower links or the faster kernels would fail
        assert all(abs(check["simulated_s"] / exported.step_time_s - 1) > 0.05 for check in checks[:2])
