"""Each kind of file gives the job that its framework would run."""

import json
import shlex
from math import prod
from pathlib import Path

import pytest

import rackcast
from rackcast import InputError
from rackcast.pipeline.config.catalogue import open_catalogue
from rackcast.pipeline.jobs.start import Start
from rackcast.traces.jobs.checkpoints import choice_named

LOGS = Path(__file__).parents[2] / "traces/fixtures"
SHAPE = (
    "--num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --num-attention-heads 32 --swiglu "
    "--group-query-attention --num-query-groups 8 --untie-embeddings-and-output-weights "
    "--position-embedding-type rope --seq-length 4096 --micro-batch-size 1 --global-batch-size 32 --bf16"
)
MEGATRON = f"""#!/bin/bash
#SBATCH --nodes=2 --gres=gpu:h200:8
TP=${{TP:-8}}
srun torchrun --nnodes $SLURM_NNODES --nproc_per_node 8 pretrain_gpt.py {SHAPE} \\
  --tensor-model-parallel-size $TP --recompute-granularity full --use-nccl-ub --lr 1e-4 --save $1
"""
TITAN = """[model]
name = "llama3"
flavor = "70B"
converters = ["float8"]
[training]
local_batch_size = 8
seq_len = 8192
[parallelism]
data_parallel_shard_degree = 4
data_parallel_replicate_degree = 2
pipeline_parallel_degree = 4
pipeline_parallel_schedule = "Interleaved1F1B"
"""
ZERO = json.dumps(
    {"train_batch_size": "auto", "zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}}}
)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def files(**texts):
        names = [".".join(name.rsplit("_", 1)) for name in texts]
        for name, text in zip(names, texts.values(), strict=True):
            Path(name).write_text(text)
        return names

    return files


def read(paths, **given):
    return Start(paths, open_catalogue()).job({key.replace("__", "."): value for key, value in given.items()})


def holds(job, expected):
    pairs = dict(pair.split("=") for pair in expected.split())
    assert {key: str(job.settings.get(key)).replace(" ", "") for key in pairs} == pairs


def test_a_script_is_priced_as_its_keys_are_and_overrides_win(files):
    script = files(train_sh=MEGATRON)
    keys = (
        "hardware=h200_sxm topology.gpus=16 software=megatron_lm software.loss=eager_fp32 plan.zero_stage=0"
    )
    keys += " workload.global_batch=32 plan.recompute=full plan.dp_overlap=false plan.sequence_parallel=false"
    result, *swept = rackcast.estimate(like=script), *rackcast.estimate("plan.tp=4,2", like=script)
    for tp, one in zip((8, 4, 2), (result, *swept), strict=True):
        assert one["step_time_s"] == rackcast.estimate(*keys.split(), f"plan.tp={tp}")["step_time_s"]
    assert swept[0]["like"]["overridden"] == {"plan.tp": 8}
    assert result["like"]["unmodelled"] == ["attention_dropout=0.1", "hidden_dropout=0.1", "use_nccl_ub"]
    assert all(
        word in " ".join(result["like"]["assumed"]) for word in ("TP=8", "model.vocab=128256", "nic_gbps")
    )
    assert rackcast.estimate("model=qwen3_14b", like=script)["parameters"] > 14e9


def test_a_value_that_needs_a_command_is_asked_for(files, cli):
    text = MEGATRON.replace("${TP:-8}", "$(cat tp.txt)").replace("$SLURM_NNODES", "`wc -l < hosts`")
    code, _, error = cli("estimate", "--like", *files(train_sh=text))
    assert code == 2
    assert all(words in error for words in ("$(cat tp.txt)", "Give plan.tp=", "wc -l", "Give topology.gpus="))
    code, shown, _ = cli("estimate", "--like", "train.sh", "plan.tp=2", "topology.gpus=32")
    assert code == 0
    assert all(words in shown for words in ("tp=2 dp=16", "Read", "Assumed", "use_nccl_ub"))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 2", "plan.vpp=4"),
        (
            "--pipeline-model-parallel-size 4 --decoder-last-pipeline-num-layers 5",
            "plan.layers_per_stage=[9,9,9,5]",
        ),
        (
            "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*7|(t*9|)*2t*7L'",
            "plan.vpp=2 plan.layers_per_stage=None",
        ),
        (
            "--num-experts 8 --moe-layer-freq '([0]*2+[1]*30)'",
            "model.dense_layers=2 model.layer_pattern=None",
        ),
        (
            "--num-experts 8 --moe-layer-freq 2",
            f"model.layer_pattern={'RD' * 16} software.groups_experts=False",
        ),
        (
            "--activations-checkpoint-method uniform --train-iters 10",
            "plan.recompute=full workload.tokens=1310720",
        ),
        ("--deepspeed --deepspeed_config zero.json", "software=megatron_deepspeed plan.zero_stage=3"),
        ("--deepspeed --num-experts 8", "workload.routing=token_drop model.top_k=1 model.dense_layers=16"),
    ],
)
def test_megatrons_flags(files, flags, expected):
    script, _ = files(train_sh=f"python pretrain_gpt.py {SHAPE} --vocab-size 1000 {flags}", zero_json=ZERO)
    holds(read([script]), expected)


@pytest.mark.parametrize(
    ("start", "gpus"),
    [
        ("torchrun --nnodes=4 --nproc-per-node=4", 16),
        ("#SBATCH -N 4\n#SBATCH --ntasks-per-node=8\nsrun python", 32),
        ("#SBATCH --nodes 3 --gpus-per-node=a100:4\nsrun python", 12),
        ("srun -N2 -n 16 python", 16),
        ("mpirun -np 24 python", 24),
        ("deepspeed --include localhost:0,1", 2),
        ("accelerate launch --num_processes 6", 6),
    ],
)
def test_launchers_count_the_gpus(files, start, gpus):
    holds(read(files(train_sh=f"{start} pretrain_gpt.py {SHAPE}")), f"topology.gpus={gpus}")


def test_torchtitans_flags_overrule_its_toml(files):
    command = "torchrun --nnodes 4 --nproc_per_node 8 -m torchtitan.train --job.config_file ./x/job.toml"
    script, config = files(run_sh=f"{command} --training.seq-len 4096 --compile.enable", job_toml=TITAN)
    both = "model=llama3_70b topology.gpus=32 plan.pp=4 plan.vpp=2 plan.dp_shard=4 workload.global_batch=64"
    holds(read([config]), f"{both} workload.seq_len=8192 software.compiled=False workload.precision=fp8")
    holds(read([script]), f"{both} workload.seq_len=4096 software.compiled=True plan.micro_batch=1")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "base_model: Qwen/Qwen3-32B\nadapter: qlora\nload_in_4bit: true\nlora_r: 32\n"
            "lora_target_linear: true\nsequence_len: 4096\n"
            "micro_batch_size: 2\ngradient_checkpointing: offload\nsample_packing: true",
            "software=axolotl model=qwen3_32b workload=qlora workload.lora_rank=32 workload.global_batch=32 "
            "workload.lora_targets=all_linear "
            "plan.offload=activations workload.packed=True plan.zero_stage=0",
        ),
        (
            "model_name_or_path: meta-llama/Llama-3.1-8B-Instruct\nfinetuning_type: full\n"
            "deepspeed: zero.json\nper_device_train_batch_size: 1\ngradient_accumulation_steps: 4",
            "software=llama_factory workload=sft workload.seq_len=2048 workload.global_batch=64 "
            "plan.zero_stage=3 plan.offload=optimizer plan.recompute=full",
        ),
        (
            "model_name_or_path: Qwen/Qwen2.5-0.5B\ndataset_name: d",
            "software=trl model=qwen25_0p5b workload.seq_len=1024 plan.micro_batch=8 software.weights=fp32",
        ),
    ],
)
def test_trainers_configs(files, text, expected):
    holds(read(files(job_yaml=text, zero_json=ZERO)[:1], topology__gpus=16), expected)


def test_a_trainer_accelerate_and_a_config_json_combine(files, cases):
    paths = files(
        sft_yaml="model_name_or_path: my/own\nuse_peft: true\nper_device_train_batch_size: 2",
        fsdp_yaml="distributed_type: FSDP\nnum_processes: 16\n"
        "fsdp_config:\n  fsdp_sharding_strategy: SHARD_GRAD_OP",
    )
    with pytest.raises(InputError, match=r"my/own.*config\.json"):
        read(paths)
    job = read([*paths, cases / "dense_32b.config.json"])
    holds(job, "model=hf_config workload=lora topology.gpus=16 workload.global_batch=32 plan.zero_stage=2")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            "$ vllm serve Qwen/Qwen3-30B-A3B-FP8 -tp 2 -dp 4 --enable-expert-parallel --max-num-seqs 64",
            "model=qwen3_30b_a3b workload.precision=fp8 plan.tp=8 plan.ep=8 plan.attention_dp=4 "
            "plan.replicas=1 serving_policy.max_sequences=256",
        ),
        (
            "vllm serve Qwen/Qwen3-8B -dp 4 --max-model-len 32K",
            "plan.tp=1 plan.replicas=4 model.max_context=32768",
        ),
        (
            "python -m sglang.launch_server --model Qwen/Qwen3-8B --enable-hierarchical-cache",
            "serving_policy.host_cache_ratio=2.0 serving_policy.host_cache_gib=None",
        ),
        (
            "for port in 1 2 3; do vllm serve Qwen/Qwen3-8B --port $port & done",
            "plan.replicas=3 software=vllm workload=serving",
        ),
        (
            "python3 -m sglang.launch_server --model deepseek-ai/DeepSeek-R1 --tp 8 --dp 8 "
            "--enable-dp-attention "
            "--moe-a2a-backend deepep --speculative-algorithm NEXTN --speculative-num-steps 2",
            "model=deepseek_v3 plan.tp=8 plan.ep=8 plan.attention_dp=8 serving_policy.draft.method=mtp",
        ),
    ],
)
def test_servers_commands(files, command, expected):
    holds(read(files(serve_sh=command)), expected)


def test_sglangs_memory_fraction_leaves_activations_out(files, cli):
    script = files(serve_sh="python -m sglang.launch_server --model-path Qwen/Qwen3-8B --mem-frac 0.6")
    _, shown, _ = cli("simulate", "workload.requests=2", "--like", *script, "--launch", "out")
    assert shown.count("by the name Qwen") == shown.count("sbatch serve.sbatch") == 1
    assert "--mem-fraction-static 0.6 " in Path("out/serve.sh").read_text()


def test_a_secret_is_not_printed(files):
    job = read(files(serve_sh="vllm serve Qwen/Qwen3-8B --api-key s3cret --hf-token s3cret --enforce-eager"))
    assert "s3cret" not in repr(job.unmodelled) and "enforce_eager" in job.unmodelled


@pytest.mark.parametrize(
    ("name", "choice"),
    [
        ("meta-llama/Meta-Llama-3.1-405B-Instruct-FP8", "llama3_405b"),
        ("/hub/models--zai-org--GLM-4.5-Air/snapshots/ab12", "glm4p5_air"),
        ("deepseek-ai/DeepSeek-V3.2-Exp", "deepseek_v3p2"),
        ("deepseek-ai/DeepSeek-R1-Distill-Llama-8B", None),
        ("zai-org/GLM-4.5V", None),
        ("Qwen/Qwen3-8B-eagle3", None),
    ],
)
def test_only_a_name_that_settles_the_shape_is_matched(name, choice):
    assert choice_named(name, open_catalogue().names("model")) == choice


@pytest.mark.parametrize("log", ["megatron.log", "torchtitan.log"])
def test_a_log_shows_the_job_as_it_ran_whatever_is_asked(log):
    (logged,) = rackcast.ingest(LOGS / log)
    result, changed = (rackcast.estimate(*more, like=LOGS / log) for more in ([], ["plan.recompute=full"]))
    measured = result["like"]["measured"]
    assert (measured["step_time_s"], result["plan"]["tp"]) == (logged["step_time_s"], logged["tp"])
    assert measured["error_percent"] == pytest.approx(
        100 * (result["step_time_s"] / logged["step_time_s"] - 1)
    )
    assert changed["step_time_s"] > result["step_time_s"]
    assert changed["like"]["measured"] == pytest.approx(measured)


def test_a_search_says_what_each_change_gains(files):
    script = files(train_sh=MEGATRON)
    found = rackcast.search("plan.cp=1", like=script)
    like, best_s = found["like"], found["best"][0]["step_time_s"]
    own_s, overrides = rackcast.estimate(like=script)["step_time_s"], []
    assert like["yours"]["step_time_s"] == pytest.approx(own_s) and len(like["changes"]) > 1
    assert own_s * prod(1 - change["gain"] for change in like["changes"]) == pytest.approx(best_s)
    for change in like["changes"]:
        overrides += [f"plan.{key}={step['to']}" for key, step in change["keys"].items()]
        result = rackcast.estimate(*overrides, like=script)
        assert result["fits"] and result["step_time_s"] == pytest.approx(change["step_time_s"])
    assert rackcast.estimate(*shlex.split(found["overrides"]), like=script)["step_time_s"] == pytest.approx(
        best_s
    )


def test_a_plan_that_the_new_framework_lacks_is_priced_in_its_own(files):
    script = files(train_sh=MEGATRON)
    like = rackcast.search("software=torchtitan", "plan.cp=1", "plan.pp=1", like=script)["like"]
    assert (like["yours"]["software"], like["changes"]) == ("megatron_lm", None)
    assert like["yours"]["step_time_s"] == pytest.approx(rackcast.estimate(like=script)["step_time_s"])


def test_a_fleet_search_is_set_beside_the_users_replica(files, tmp_path):
    traffic = ("workload.rate_per_s=2", "workload.requests=60", "workload.seeds=1")
    found = rackcast.search(*traffic, like=files(serve_sh="vllm serve Qwen/Qwen3-8B -tp 4"), launch="out")
    assert (found["like"]["yours"]["gpus"], found["gpus"], found["like"]["gain"]) == (4, 1, 0.75)
    assert "--tensor-parallel-size 1 " in (tmp_path / "out/serve.sh").read_text()


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ({"a_sh": "echo vllm serve x"}, "starts no job"),
        ({"a_yaml": "colour: red"}, "none of the keys"),
        ({"a_toml": "[model]\nflavor = 8B"}, "not valid TOML"),
        ({"a_toml": TITAN.replace("8192", '"long"')}, "training.seq_len is 'long', and should be a number"),
        ({"a_toml": TITAN, "b_sh": MEGATRON}, "one job's files"),
        ({"a_sh": "python -m torchtitan.train --job.config_file gone.toml"}, "gone.toml, which is not here"),
        ({"a_sh": f"python pretrain_bert.py {SHAPE}"}, "another kind of model"),
        ({"a_sh": MEGATRON.replace("TP:-8", "TP:-3")}, r"(?s)Impossible plan.*From a\.sh.*tp=3"),
    ],
)
def test_bad_files_get_their_cause(files, texts, cause):
    with pytest.raises(InputError, match=cause):
        rackcast.estimate(like=files(**texts))


@pytest.mark.parametrize(
    ("name", "text", "framework", "key", "value"),
    [
        ("run_sh", MEGATRON, "megatron", "plan.tp", 8),
        ("job_toml", TITAN, "torchtitan", "plan.pp", 4),
        ("ds_json", ZERO, "deepspeed", "plan.offload", "optimizer"),
        ("pasted_txt", "vllm serve Qwen/Qwen3-8B -tp 2", "vllm", "plan.tp", 2),
    ],
    ids=range(4),
)
def test_ingest_reads_what_like_reads(files, cli, name, text, framework, key, value):
    (path,) = files(**{name: text})
    (summary,) = rackcast.ingest(path)
    assert (summary["kind"], summary["framework"], summary["read"][key]) == ("job", framework, value)
    assert summary["read"] == read([path]).stated
    assert f"{key.partition('.')[2]}={value}" in cli("ingest", ".")[1]


def test_ingest_warns_of_what_like_would_ask_for(files):
    (summary,) = rackcast.ingest(*files(run_sh=MEGATRON.replace("${TP:-8}", "$(nproc)")))
    assert "Give plan.tp=VALUE" in summary["warnings"][0]
    assert ("plan.tp" in summary["read"], summary["read"]["topology.gpus"]) == (False, 16)


VERL = """python3 -m verl.trainer.main_ppo algorithm.adv_estimator=grpo data.train_batch_size=64 \\
  data.max_response_length=1536 actor_rollout_ref.model.path=Qwen/Qwen3-4B actor_rollout_ref.rollout.n=4 \\
  actor_rollout_ref.actor.ppo_mini_batch_size=32 actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=7 \\
  +actor_rollout_ref.rollout.enforce_eager=True trainer.logger='["console"]' $@
"""


def test_verl_counts_prompts_and_has_its_own_defaults(files):
    job = read(files(run_sh=VERL))
    expected = {"global_batch": 256, "seq_len": 2048, "rl.mini_batches": 2, "rl.engine_tp": 2}
    assert {key: job.settings[f"workload.{key}"] for key in expected} == expected
    assert job.settings["workload.rl.reference_log_probs"] is False
    assert job.settings["plan.micro_batch"] == 3  # seven answers of 896 tokens, in rows of 2,048
    assert job.unmodelled == ["actor_rollout_ref.rollout.enforce_eager=True"]
    with pytest.raises(InputError, match="trains with megatron"):
        read(files(run_sh=VERL.replace("$@", "--config-name=ppo_megatron_trainer.yaml")))


def test_a_search_improves_a_verl_job_and_keeps_it_on_policy(files):
    found = rackcast.search(like=files(run_sh=VERL), launch="out")
    best, like = found["best"][0], found["like"]
    assert best["rl"]["placement"] == "colocated"
    assert like["yours"]["step_time_s"] == rackcast.estimate(like="run.sh")["step_time_s"]
    assert like["gain"] == pytest.approx(1 - best["step_time_s"] / like["yours"]["step_time_s"])
    assert like["gain"] > 0
    assert rackcast.estimate(like="out")["step_time_s"] == pytest.approx(best["step_time_s"], rel=2e-3)
