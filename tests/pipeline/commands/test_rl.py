"""`workload=rl`, through each command."""

import json
import shlex

import pytest

import rackcast
from rackcast.models.rl.search import RlSearch
from rackcast.pipeline.rl.results import job_of

SMALL = (
    "workload=rl",
    "model=llama3_1b",
    "topology.gpus=4",
    "workload.global_batch=64",
    "workload.seq_len=2048",
)


def test_an_estimate_adds_up(cli):
    code, out, _ = cli("estimate", *SMALL, "--json")
    result = json.loads(out)
    assert code == 0
    assert sum(result["breakdown_s"].values()) == pytest.approx(result["step_time_s"])
    assert sum(result["update_breakdown_s"].values()) == pytest.approx(result["phases_s"]["update"])
    assert sum(result["memory_gib"].values()) == pytest.approx(result["peak_memory_gib"])
    assert result["energy_j"] == pytest.approx(4 * result["mean_power_w"] * result["step_time_s"])
    assert result["tokens_per_s"] * result["step_time_s"] == pytest.approx(64 * (512 + 384))
    assert set(rackcast.estimate("model=llama3_1b", "topology.gpus=4")) - {"stages"} <= set(result)


@pytest.mark.parametrize(
    "more",
    [
        "workload.rl.placement=overlapped",
        "workload.training_mode=rl_lora security=link_gcm",
        "software=prime_rl hardware.power_limit_w=300",
        "software=megatron_core plan.tp=2 plan.pp=2 workload.packed=false",
    ],
)
def test_the_simulation_agrees_with_the_estimate(more, tmp_path):
    timeline = tmp_path / "generation.json"
    simulated = rackcast.simulate(*SMALL, *more.split(), timeline=timeline)
    estimated = rackcast.estimate(*SMALL, *more.split())
    assert simulated["analytical_step_time_s"] == estimated["step_time_s"]
    assert simulated["step_time_s"] == pytest.approx(estimated["step_time_s"], rel=0.05)
    assert simulated["phases_s"]["generation"] == pytest.approx(estimated["phases_s"]["generation"], rel=0.05)
    assert json.loads(timeline.read_text())["traceEvents"]


def test_the_searchs_overrides_give_its_winner():
    found = rackcast.search(*SMALL)
    again = rackcast.estimate(*SMALL, *shlex.split(found["overrides"]))
    assert again["step_time_s"] == pytest.approx(found["best"][0]["step_time_s"])
    assert again["rl"] == found["best"][0]["rl"]


def test_prime_rl_brings_its_own_loop_and_given_keys_win():
    job = (*SMALL, "software=prime_rl")
    usual = rackcast.estimate(*job)
    assert (usual["rl"]["placement"], usual["rl"]["mini_batches"]) == ("overlapped", 1)
    assert usual["phases_s"]["old_log_probs"] == usual["phases_s"]["reference_log_probs"] == 0
    assert {one["rl"]["placement"] for one in rackcast.search(*job)["best"]} == {"overlapped"}
    given = rackcast.estimate(*job, "workload.rl.old_log_probs=true", "workload.rl.placement=colocated")
    assert given["phases_s"]["old_log_probs"] > 0
    assert "prime_rl has no colocated placement" in " ".join(given["warnings"])


def test_a_search_says_when_nothing_fits():
    found = rackcast.search("workload=rl", "model=llama3_70b", "topology.gpus=2")
    assert found["best"] == []
    assert "Add GPUs" in found["reason"]


@pytest.mark.parametrize("command", ["estimate", "simulate", "search"])
@pytest.mark.parametrize("placement", ["separate", "colocated,separate"])
def test_people_get_tables(cli, command, placement):
    code, out, _ = cli(command, *SMALL, f"workload.rl.placement={placement}")
    assert code == 0
    assert "separate" in out


@pytest.mark.parametrize(
    ("wrong", "fix"),
    [
        ("workload.rl.samples=5", "Try workload.global_batch=65"),
        ("workload.rl.mini_batches=65", "raise workload.global_batch"),
        ("workload.rl.prompt_tokens=2048", "workload.seq_len=2048"),
        ("workload.rl.generation_gpus=4", "lower workload.rl.generation_gpus"),
        ("workload.rl.generation_gpus=2 workload.rl.placement=colocated", "placement=separate"),
        ("workload.rl.engine_tp=3", "doesn't divide"),
        ("workload.rl.engine=trl", "Use vllm or sglang"),
        ("workload.rl.engine=vlm", "vllm"),
        ("workload.training_mode=sft", "training_mode rl"),
        ("serving_policy.autoscale.max_replicas=4", "fixed size"),
        ("serving_policy=elastic", "serving_policy=dedicated"),
    ],
)
@pytest.mark.parametrize("command", ["estimate", "search"])
def test_bad_input_names_its_fix(cli, command, wrong, fix):
    code, _, err = cli(command, *SMALL, *wrong.split())
    assert code == 2
    assert fix in " ".join(err.split())


@pytest.mark.parametrize(
    "mode",
    [
        *("security=hopper_ppcie", "security=link_gcm", "security=co_encryption"),
        *(f"hardware=b200 security={name}" for name in ("blackwell_spt", "blackwell_mpt", "tdisp")),
        "security=hopper_spt topology.gpus=1",
    ],
)
def test_every_security_mode_costs_something(mode):
    keys = dict(one.split("=") for one in (*SMALL, *mode.split()))
    assert rackcast.estimate(*map("=".join, keys.items()))["security_slowdown"] > 1


def test_every_width_in_a_domain_is_tried_since_time_can_rise_and_then_fall(scenario):
    load = "workload=rl model=qwen3_30b_a3b hardware=gb200 topology.gpus=32 workload.rl.placement=colocated"
    searching = RlSearch(job_of(scenario(*load.split()), None))
    best, *_ = searching.run(lambda share: None)
    assert best.engine.deployment.tp < 16
    assert {step.engine.deployment.tp for step in searching.steps} == {1, 2, 4, 8, 16, 32}
