"""What --launch writes, --like reads back as the same plan and time."""

import json
import random
import re
import subprocess

import pytest
import yaml

import rackcast
from rackcast import InputError
from rackcast.pipeline.jobs import each_job_point

PLANS = 6
TRAINING = {
    "megatron_core": {
        "model": "llama3_8b llama3_405b gpt3_20b mixtral_8x7b deepseek_v3 gpt_oss_20b "
        "qwen3_next_80b_a3b nemotron3_nano",
        "plan.tp": "1 2",
        "plan.pp": "1 2 4",
        "plan.vpp": "1 1 2",
        "plan.cp": "1 1 2",
        "plan.cp_kind": "ring ulysses",
        "plan.ep": "1 4",
        "plan.zero_stage": "0 1 1 3",
        "plan.recompute": "none selective full",
        "plan.bucket_mib": "auto 64",
        "plan.dp_shard": "auto auto 8",
        "plan.dp_overlap": "true false",
        "workload.precision": "bf16 fp8",
        "software.dispatcher": "all_to_all deepep",
        "software.cuda_graphs": "none none partial",
    },
    "torchtitan": {
        "model": "llama3_70b llama3_405b llama2_13b qwen3_32b qwen3_30b_a3b deepseek_v3",
        "plan.tp": "1 2",
        "plan.pp": "1 2 4",
        "plan.vpp": "1 2",
        "plan.cp": "1 2",
        "plan.ep": "1 4",
        "plan.recompute": "none selective full",
        "plan.dp_shard": "auto 4",
        "plan.offload": "none weights+optimizer",
        "workload.precision": "bf16 fp8",
        "software.compiled": "true false",
    },
    **{
        name: {
            "model": "llama3_8b qwen3_14b",
            "workload": "sft lora qlora",
            "workload.lora_rank": "8 64",
            "workload.lora_targets": "qv attention all_linear",
            "plan.tp": "1 1 2",
            "plan.sequence_parallel": "false",
            "plan.cp": "1 1 2",
            "plan.zero_stage": "0 1 2 3 3",
            "plan.recompute": "none full",
            "plan.dp_shard": "auto auto 8",
            "plan.dp_overlap": "true true false",
            "plan.offload": "none none optimizer weights+optimizer",
        }
        for name in ("deepspeed", "transformers", "trl", "axolotl", "llama_factory")
    },
}
EVERY_TRAINING = {
    "hardware": "h100_sxm h200_sxm",
    "topology.gpus": "32 64",
    "workload.global_batch": "256 512",
    "workload.seq_len": "2048 8192",
    "plan.micro_batch": "1 2",
}
SERVING = {
    "model": "llama3_8b qwen3_30b_a3b",
    "hardware": "h100_sxm h200_sxm",
    "plan.tp": "1 2 4",
    "plan.ep": "1 1 4",
    "plan.attention_dp": "1 1 4",
    "plan.replicas": "1 3",
    "plan.prefill.tp": "auto auto 2",
    "workload.kv_dtype": "bf16 fp8",
    "workload.precision": "bf16 fp8",
    "serving_policy.token_budget": "2048 8192",
    "serving_policy.max_sequences": "8 256",
    "serving_policy.draft.method": "none none eagle3",
    "serving_policy.prefix_cache": "true false",
}


RL = {
    "topology.gpus": "16 32",
    "workload.global_batch": "256 512",
    "workload.seq_len": "2048 4096",
    "workload.packed": "true true false",
    "workload.training_mode": "rl rl_lora",
    "workload.lora_targets": "qv all_linear",
    "plan.micro_batch": "1 2",
    "plan.cp": "1 2",
    "plan.zero_stage": "2 3",
    "plan.dp_shard": "auto auto 8",
    "plan.offload": "none activations",
    "workload.rl.placement": "colocated overlapped",
    "workload.rl.offloads_trainer": "true false",
    "workload.rl.answer_tokens": "300 900",
    "workload.rl.mini_batches": "1 4",
    "workload.rl.old_log_probs": "true false",
    "workload.rl.reference_log_probs": "true false",
    "workload.rl.engine": "vllm sglang",
    "workload.rl.engine_tp": "1 2",
    "workload.rl.engine_precision": "bf16 fp8",
    "workload.rl.kv_dtype": "bf16 fp8",
}


def in_effect(plan):
    shards = plan["dp"] * plan["cp"] if plan["dp_shard"] == "auto" else plan["dp_shard"]
    return plan | {"dp_shard": shards, "cp_kind": plan["cp"] > 1 and plan["cp_kind"]}


def launched(command, fixed, choices, seed, tmp_path):
    """Draws until a plan can be launched."""
    draw = random.Random(seed)
    for _ in range(300):
        overrides = [*fixed, *(f"{key}={draw.choice(values.split())}" for key, values in choices.items())]
        try:
            return overrides, command(*overrides, launch=tmp_path / "out")
        except InputError:
            assert not (tmp_path / "out").exists()
    raise AssertionError("no plan could be launched")


@pytest.mark.parametrize("seed", range(PLANS))
@pytest.mark.parametrize("software", TRAINING)
def test_a_training_plan_comes_back(software, seed, tmp_path):
    choices = TRAINING[software] | EVERY_TRAINING
    overrides, written = launched(rackcast.estimate, [f"software={software}"], choices, seed, tmp_path)
    read = rackcast.estimate(like=tmp_path / "out")
    if repriced := re.findall(r"To price that, add (\S+)\.", written["launch_files"]["notes"][-1]):
        written = rackcast.estimate(*overrides, *repriced)
    assert in_effect(read["plan"]) == in_effect(written["plan"]), overrides
    for field in ("step_time_s", "peak_memory_gib", "parameters"):
        assert read[field] == pytest.approx(written[field], rel=1e-9), overrides
    assert read["like"]["unmodelled"] == []
    assert "rackcast: plan" not in (tmp_path / "out/run.sh").read_text()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("software", ["vllm", "sglang", "trtllm"])
def test_a_fleet_comes_back(software, seed, tmp_path):
    fixed = ["workload=serving", f"software={software}", "workload.requests=60", "workload.rate_per_s=20"]
    overrides, written = launched(rackcast.simulate, fixed, SERVING, seed, tmp_path)
    read = rackcast.simulate(like=tmp_path / "out")
    for key in ("pool", "tp", "ep", "attention_dp", "replicas"):
        assert [pool[key] for pool in read["pools"]] == [pool[key] for pool in written["pools"]], overrides
    for field in ("ttft_p99_ms", "tpot_p99_ms", "output_tokens_per_s"):
        assert read[field] == pytest.approx(written[field], rel=1e-6), overrides
    assert read["like"]["unmodelled"] == []


@pytest.mark.parametrize("pool", ["plan.prefill.replicas=0", "plan.prefill.replicas=1"])
@pytest.mark.parametrize("software", ["vllm", "sglang", "trtllm"])
def test_the_tiers_of_a_prefix_cache_come_back(software, pool, tmp_path):
    load = {"requests": 40, "rate_per_s": 5, "distinct_prompts": 12, "input_tokens": 4000, "output_tokens": 4}
    tiers = {"kv_capacity_tokens": 8192, "host_cache_gib": 2e9 / 2**30, "disk_cache_gib": 50}
    written = rackcast.simulate(
        *("workload=serving", f"software={software}", pool, {"workload": load, "serving_policy": tiers}),
        launch=tmp_path / "out",
    )
    read = rackcast.simulate(like=tmp_path / "out")
    for field in ("host_hit_rate", "disk_hit_rate"):
        assert read[field] == written[field] > 0
    assert read["like"]["unmodelled"] == []


@pytest.mark.parametrize("seed", range(PLANS))
def test_an_rl_step_comes_back(seed, tmp_path):
    overrides, written = launched(rackcast.estimate, ["workload=rl"], RL, seed, tmp_path)
    read = rackcast.estimate(like=tmp_path / "out")
    assert (in_effect(read["plan"]), read["rl"]) == (in_effect(written["plan"]), written["rl"]), overrides
    for field in ("step_time_s", "time_to_train_s"):  # the engine's share and the steps are rounded
        assert read[field] == pytest.approx(written[field], rel=2e-3), overrides
    assert read["like"]["unmodelled"] == []


def test_a_search_launches_its_winner(tmp_path):
    job = ("software=megatron_core", "workload.global_batch=32", "plan.cp=1", "plan.pp=[1,2]")
    found = rackcast.search(*job, launch=tmp_path / "out")
    assert found["launch_files"]["files"] == ["run.sh", "job.sbatch"]
    assert rackcast.estimate(like=tmp_path / "out")["step_time_s"] == pytest.approx(
        found["best"][0]["step_time_s"]
    )


def test_a_winner_that_no_config_gives_makes_way_for_the_next(tmp_path):
    job = "software=transformers workload=lora workload.seq_len=65536"
    job += " workload.global_batch=8 plan.zero_stage=1 plan.tp=1 plan.cp=[2,4] plan.cp_kind=ring"
    with pytest.raises(InputError, match="ring attention below ZeRO-2"):
        rackcast.search(*job.split(), launch=tmp_path / "out")
    ring, plain = ({"plan": {"cp": cp, "zero_stage": 1}} for cp in (2, 1))
    found = {"best": [ring, plain], "overrides": "plan.cp=2 plan.zero_stage=1", "warnings": []}
    result = each_job_point(lambda _: found, ["workload=lora"], None, launch=tmp_path / "out", searches=True)
    assert "plan 2 instead" in result["warnings"][0]
    assert rackcast.estimate(like=tmp_path / "out")["plan"]["cp"] == 1


def started(folder, script, program, **variables):
    """The arguments that Bash gives a stand-in for the launcher."""
    (tools := folder.parent / "tools").mkdir()
    (tools / program).write_text('#!/bin/bash\nprintf "%s\\0" "$@"\n')
    (tools / program).chmod(0o755)
    environment = {"PATH": f"{tools}:/usr/bin:/bin", **variables}
    done = subprocess.run(
        ["bash", folder / script], env=environment, capture_output=True, text=True, check=True
    )
    return done.stdout.split("\0")[:-1]


def test_bash_passes_megatron_its_layout_and_shape(tmp_path):
    job = ("model=deepseek_v3", "topology.gpus=64", "plan.pp=8", "plan.ep=8")
    rackcast.estimate(*job, launch=tmp_path / "out")
    words = started(tmp_path / "out", "run.sh", "torchrun", MEGATRON="/my code")
    assert "/my code/pretrain_gpt.py" in words and "--mock-data" in words
    assert words[words.index("--pipeline-model-parallel-layout") + 1].count("|") > 1
    assert json.loads(words[words.index("--moe-layer-freq") + 1]) == [0] * 3 + [1] * 58


def test_users_text_stays_text(tmp_path, cases):
    (checkpoint := tmp_path / "it's $(touch made) `x`\ntouch made #").mkdir()
    (checkpoint / "config.json").write_bytes((cases / "dense_32b.config.json").read_bytes())
    job = ("workload=lora", "model=hf_config", f"model.path={checkpoint}")
    written = rackcast.estimate(*job, launch=tmp_path / "out")
    words = started(tmp_path / "out", "run.sh", "accelerate", DATASET="d")
    assert words[words.index("--model_name_or_path") + 1] == str(checkpoint)
    assert not list(tmp_path.rglob("made"))
    assert rackcast.estimate(like=tmp_path / "out")["step_time_s"] == written["step_time_s"]


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "run.sh").write_text("mine")
    for folder, cause in ((tmp_path, "already has files"), (tmp_path / "run.sh", "not a folder")):
        with pytest.raises(InputError, match=cause):
            rackcast.estimate(launch=folder)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("plan.tp=1,2", "needs one point"),
        ("software=nanotron", "no files for software=nanotron"),
        ("workload=rl workload.packed=false plan.cp=2", "Ulysses on padded"),
        ("workload=rl plan.offload=optimizer", "plan.offload=optimizer"),
        ("workload=rl software=prime_rl", "for software=verl"),
        ("workload=rl workload.rl.placement=separate", "placement=separate"),
        ("model=kimi_linear_48b_a3b", "model.state_kind"),
        ("software=torchtitan model=mixtral_8x7b", "no flavor"),
        ("software=torchtitan plan.zero_stage=1", "zero_stage=1"),
        ("software=axolotl software.fused_kernels=true plan.tp=2", "Liger's kernels"),
        ("software=llama_factory plan.cp=2", "v1 trainer"),
        ("software=trl workload.precision=fp8", "precision=fp8"),
    ],
)
def test_what_cannot_be_launched_is_refused(overrides, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        rackcast.estimate(*overrides.split(), launch=tmp_path / "out")
    assert not (tmp_path / "out").exists()


SERVED = ("workload=serving", "workload.requests=8")


def test_sglang_gets_a_chunk_of_whole_pages(tmp_path):
    limits = ("serving_policy.token_budget=1000", "serving_policy.block_tokens=64")
    rackcast.simulate(*SERVED, "software=sglang", *limits, launch=tmp_path / "out")
    words = started(tmp_path / "out", "serve.sh", "python", CHECKPOINT="c")
    assert words[words.index("--chunked-prefill-size") + 1] == "960"


def test_tensorrt_llm_gets_its_settings_in_a_config(tmp_path):
    job = ("software=trtllm", "workload.kv_dtype=fp8", "serving_policy.prefix_cache=false")
    draft = ("serving_policy.draft.method=model", "serving_policy.draft.model=llama3_1b")
    rackcast.simulate(*SERVED, *job, *draft, launch=tmp_path / "out")
    words = started(tmp_path / "out", "serve.sh", "trtllm-serve", CHECKPOINT="c")
    config = yaml.safe_load(
        (tmp_path / "out" / words[words.index("--extra_llm_api_options") + 1]).read_text()
    )
    assert config["kv_cache_config"].items() >= {("dtype", "fp8"), ("enable_block_reuse", False)}
    assert config["cuda_graph_config"]["enable_padding"] is True
    assert config["speculative_config"]["decoding_type"] == "Draft_Target"
    assert "--set" not in words
