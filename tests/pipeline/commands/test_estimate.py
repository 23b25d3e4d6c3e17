import json
import re
import subprocess
import sys

import pytest

import rackcast

LARGE = ("model=llama3_70b", "topology.gpus=64", "plan.tp=4", "plan.pp=4", "software=nemo")


def test_the_parts_add_up(cli):
    code, out, _ = cli("estimate", *LARGE, "--json")
    result = json.loads(out)
    low_s, high_s = result["step_time_interval_s"]
    assert code == 0
    assert result == json.loads(json.dumps(rackcast.estimate(*LARGE)))
    assert sum(result["breakdown_s"].values()) == pytest.approx(result["step_time_s"])
    assert sum(result["memory_gib"].values()) == pytest.approx(result["peak_memory_gib"])
    assert result["tokens_per_s"] * result["step_time_s"] == pytest.approx(1024 * 4096)
    assert low_s < result["step_time_s"] < high_s
    assert [stage["layers"] for stage in result["stages"]] == [20] * 4
    assert (result["evidence"], result["warnings"], result["fits"]) == ("validated", [], True)


def test_the_default_fits_and_a_plan_that_does_not_is_a_result(cli):
    assert rackcast.estimate()["fits"]
    code, out, _ = cli("estimate", "model=llama3_405b")
    assert code == 0
    assert "DOES NOT FIT" in out


def test_an_unknown_framework_gets_a_wider_interval():
    def width(*overrides):
        result = rackcast.estimate(*overrides)
        return (result["step_time_interval_s"][1] - result["step_time_interval_s"][0]) / result["step_time_s"]

    assert width() > width("software=nemo")


@pytest.mark.parametrize(
    ("overrides", "evidence", "warning"),
    [
        ("hardware.hbm_gb_per_s=9000", "projected", "uncalibrated"),
        ("hardware=h100_pcie", "extrapolated", "uncalibrated"),
        ("topology.gpus=65536 workload.global_batch=65536", "extrapolated", "more than 16,384 GPUs"),
        ("hardware=a100_sxm_80 model=mixtral_8x7b", "extrapolated", "an MoE model"),
        ("topology=full_flat", "projected", "FullFlat"),
        ("software.name=mine", "extrapolated", "mine"),
        ("workload.global_batch=8 workload.seq_len=128", "extrapolated", "far from it"),
        ("workload=qlora", "extrapolated", "QLoRA"),
        ("plan.offload=optimizer", "extrapolated", "offloading"),
    ],
)
def test_it_says_where_it_leaves_the_measurements(overrides, evidence, warning):
    result = rackcast.estimate(*overrides.split())
    assert result["evidence"] == evidence
    assert warning in " ".join(result["warnings"])


@pytest.mark.parametrize(
    ("overrides", "nearest"),
    [
        ("workload.global_batch=100", "workload.global_batch=96 or 104"),
        ("plan.tp=3", "plan.tp=2 or 4"),
        ("plan.micro_batch=3", "plan.micro_batch=2 or 4"),
        ("topology.gpus=64 plan.tp=64", "plan.tp=32"),
        ("topology.gpus=64 plan.pp=64", "plan.pp=32"),
        ("plan.vpp=2", "plan.vpp=1"),
        ("plan.ep=2", "plan.ep=1"),
        ("model=mixtral_8x7b topology.gpus=16 plan.ep=16", "plan.ep=8"),
        ("plan.dp=4", "plan.dp=8"),
        ("software=vllm", "software=generic"),
        ("plan.pp=2 plan.layers_per_stage=[1,2]", "plan.layers_per_stage=[16,16]"),
        ("hardware=a100_sxm_80 workload.precision=fp8", "workload.precision=bf16"),
    ],
)
def test_an_impossible_plan_is_refused_with_values_that_work(cli, overrides, nearest):
    code, _, error = cli("estimate", *overrides.split())
    assert code == 2
    assert nearest in " ".join(error.split())
    assert cli("estimate", *overrides.split(), re.sub(" or .*", "", nearest))[0] == 0


@pytest.mark.parametrize(
    "override",
    ["plan.tp=-1", "plan.tp=0", "workload.tokens=nan", "hardware.hbm_gib=inf", "plan.tpp=2", "plan.tp=[1,2]"],
)
def test_bad_values_name_their_key(cli, override):
    code, _, error = cli("estimate", override)
    assert code == 2
    assert override.partition("=")[0] in error


def test_it_starts_without_the_heavy_libraries():
    script = "import sys, rackcast; rackcast.estimate(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"pandas", "numba", "scipy", "matplotlib", "snakemake"} & set(loaded)


def test_the_advice_for_a_plan_that_does_not_fit_names_only_what_is_left():
    (advice, *_) = rackcast.estimate("model=llama3_405b", "plan.recompute=full")["warnings"]
    assert "plan.zero_stage=3" in advice
    assert "plan.recompute=full" not in advice


def nearly(value):
    if isinstance(value, dict):
        return {key: nearly(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(nearly, value))
    return pytest.approx(value, rel=1e-9) if isinstance(value, float) else value


@pytest.mark.parametrize(
    "axes",
    [
        ("model=llama3_8b,deepseek_v3,qwen3p5_397b_a17b", "plan.pp=1,3,4", "hardware.hbm_gb_per_s=2000,4000"),
        ("security=none,co_encryption", "plan.offload=none,optimizer", "hardware.power_limit_w=400,700"),
        ("hardware=a100_sxm_80,h100_sxm", "workload.precision=bf16,fp8", "workload=pretrain,lora"),
    ],
)
def test_each_point_of_a_sweep_is_its_own_estimate(axes):
    for row in rackcast.estimate("topology.gpus=64", *axes):
        point = row.pop("point")
        try:
            alone = rackcast.estimate("topology.gpus=64", point)
        except rackcast.InputError as error:
            alone = {"error": str(error)}
        assert row == nearly(alone), point
