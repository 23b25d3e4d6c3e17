"""A job on Hugging Face's Trainer, by a framework's script or our own, with DeepSpeed or FSDP."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from rackcast.models.parallel.plans import PlanValues, chosen_values
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.limits import refusals
from rackcast.models.units import MIB
from rackcast.pipeline.config.catalogue import Catalogue
from rackcast.pipeline.jobs.launch import scripts
from rackcast.pipeline.jobs.launch.recipes import RECIPES, Config, Recipe
from rackcast.traces.jobs.deepspeed import GRADIENT_BYTES
from rackcast.traces.jobs.trainer import ATTENTION, LORA_TARGETS, OPTIMIZERS

TRAIN_SCRIPT = Path(__file__).with_name("train.py.txt")


def _named(meanings: Mapping[str, str], ours: str) -> str:
    """The first name with this meaning, or else the first of all."""
    return next((name for name, meaning in meanings.items() if meaning == ours), next(iter(meanings)))


def _engine(scenario: Scenario, plan: PlanValues) -> str:
    """The one that the profile is priced with, unless only the other has the plan."""
    parts, is_deepspeed = plan["offload"], scenario.software.name == "deepspeed"
    cp_kind = plan["cp_kind"] if plan["cp"] > 1 else ""
    needs_fsdp = cp_kind == "ring" or plan["dp_shard"]
    needs_deepspeed = cp_kind == "ulysses" or parts in ("optimizer", "activations+optimizer")
    prefers_fsdp = needs_fsdp or not (scenario.software.reduces_every_microbatch or needs_deepspeed)
    if plan["zero_stage"] > 1 and prefers_fsdp and (plan["dp_overlap"] or needs_fsdp):
        return "fsdp"
    is_plain = not plan["zero_stage"] and plan["tp"] * plan["cp"] == 1 and plan["dp_overlap"]
    return "ddp" if is_plain and not is_deepspeed else "deepspeed"


def _lacking(scenario: Scenario, plan: PlanValues, engine: str) -> dict[str, object]:
    workload, software = scenario.training, scenario.software
    return {
        "ring attention below ZeRO-2: give plan.cp_kind=ulysses": plan["cp"] > 1
        and plan["cp_kind"] == "ring"
        and engine != "fsdp",
        "Ulysses with plan.dp_shard": engine == "fsdp" and plan["cp"] > 1 and plan["cp_kind"] == "ulysses",
        "FSDP without overlap, or with buckets": engine == "fsdp"
        and (plan["bucket_mib"] or not plan["dp_overlap"]),
        "FSDP that offloads only the optimizer": engine == "fsdp"
        and plan["offload"] in ("optimizer", "activations+optimizer"),
        f"workload.precision={workload.precision}": workload.precision in ("fp8", "fp4"),
        "software.optimizer=muon": software.optimizer == "muon",
        f"software.cuda_graphs={software.cuda_graphs}": software.cuda_graphs != "none",
        "workload.packed=true, which software=trl has": workload.packed
        and software.name not in ("trl", *RECIPES),
    }


def _offloads(plan: PlanValues, part: str) -> bool:
    return part in plan["offload"] or plan["offload"] == "all"


def _deepspeed(plan: PlanValues) -> dict[str, Any]:
    host = {"device": "cpu", "pin_memory": True}
    optional = {
        "reduce_bucket_size": round(plan["bucket_mib"] * MIB / GRADIENT_BYTES),
        "offload_optimizer": _offloads(plan, "optimizer") and host,
        "offload_param": _offloads(plan, "weights") and host,
        "stage3_gather_16bit_weights_on_model_save": plan["zero_stage"] == 3,
    }
    zero = {"stage": plan["zero_stage"], "overlap_comm": plan["dp_overlap"]}
    return {
        **dict.fromkeys(
            ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping"), "auto"
        ),
        **{name: {"enabled": "auto"} for name in ("bf16", "fp16")},
        "zero_optimization": zero | {name: value for name, value in optional.items() if value},
        **({"tensor_parallel": {"autotp_size": plan["tp"]}} if plan["tp"] > 1 else {}),
    }


def _accelerate(scenario: Scenario, plan: PlanValues, engine: str, dp: int) -> dict[str, Any]:
    gpus = scenario.topology.gpus
    config: dict[str, Any] = {
        "compute_environment": "LOCAL_MACHINE",
        "distributed_type": engine.upper() if engine != "ddp" else "MULTI_GPU" if gpus > 1 else "NO",
        "num_machines": scripts.nodes_of(scenario, gpus)[0],
        "num_processes": gpus,
        "rdzv_backend": "static",
    }
    shards = plan["dp_shard"] // plan["cp"] if engine == "fsdp" and plan["dp_shard"] else dp
    degrees = {"dp_replicate_size": dp // max(shards, 1), "dp_shard_size": shards}
    if engine == "deepspeed":
        config["deepspeed_config"] = {
            "deepspeed_config_file": "deepspeed.json",
            "deepspeed_multinode_launcher": "standard",
            "zero3_init_flag": plan["zero_stage"] == 3,
        }
        degrees = degrees | {"sp_size": plan["cp"], "sp_backend": "deepspeed"} if plan["cp"] > 1 else {}
    elif engine == "fsdp":
        config["fsdp_config"] = {
            "fsdp_version": 2,
            "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP",
            "fsdp_reshard_after_forward": plan["zero_stage"] == 3,
            "fsdp_offload_params": _offloads(plan, "weights"),
        }
        degrees = degrees | {"tp_size": plan["tp"], "cp_size": plan["cp"]} if shards < gpus else {}
    if degrees and engine != "ddp":
        config["parallelism_config"] = {
            f"parallelism_config_{name}": value for name, value in degrees.items()
        }
    return config


def _training(scenario: Scenario, plan: PlanValues, engine: str, dp: int, steps: int) -> dict[str, Any]:
    workload, software = scenario.training, scenario.software
    # SDPA stands for the tuned kernel, as PyTorch prefers cuDNN.
    kernel = (
        "eager" if not software.flash_attention else "flash2" * (software.attention_generation == "flash2")
    )
    adapters = {
        "use_peft": True,
        "lora_r": workload.lora_rank,
        "lora_target_modules": LORA_TARGETS[workload.lora_targets],
    }
    optional = {
        "load_in_4bit": workload.training_mode == "qlora",
        "bnb_4bit_quant_storage": workload.training_mode == "qlora" and "bfloat16",
        "packing": workload.packed,
        "activation_offloading": _offloads(plan, "activations"),
        "accelerator_config": engine == "fsdp"
        and software.reduces_every_microbatch
        and {"gradient_accumulation_kwargs": {"sync_each_batch": True}},
        "torch_compile": software.compiled,
        "use_liger_kernel": software.fused_kernels,
        "ddp_bucket_cap_mb": engine == "ddp" and round(plan["bucket_mib"]),
    }
    return {
        "output_dir": "checkpoints",
        "max_steps": steps,
        "max_length": workload.seq_len,
        "per_device_train_batch_size": plan["micro_batch"],
        "gradient_accumulation_steps": workload.global_batch // (dp * plan["micro_batch"]),
        "activation_checkpointing": plan["recompute"] == "full",
        workload.precision: True,
        **({"bf16": False} if workload.precision == "fp16" else {}),
        "dtype": "float32"
        if software.weights == "fp32"
        else "float16"
        if workload.precision == "fp16"
        else "bfloat16",
        "attn_implementation": _named(ATTENTION, kernel),
        "optim": _named(OPTIMIZERS, software.optimizer),
        **(adapters if workload.has_adapters else {}),
        **{name: value for name, value in optional.items() if value},
    }


def _under_accelerate(scenario: Scenario, _: PlanValues, training: Config, __: Config) -> Recipe:
    command = [
        f"accelerate launch --config_file accelerate.yaml --machine_rank {scripts.NODE_RANK}",
        f"--main_process_ip {scripts.MASTER} --main_process_port {scripts.MASTER_PORT}",
        f"{'-m trl.scripts.sft' if scenario.software.name == 'trl' else 'train.py'} --config train.yaml",
        '--model_name_or_path "$CHECKPOINT" --dataset_name "$DATASET"',
    ]
    set_up = [scripts.required("DATASET", "its Hugging Face name or full path")]
    return Recipe(
        training, {}, set_up, command, "Set CHECKPOINT and DATASET. Put your learning rate in train.yaml."
    )


def launch(scenario: Scenario, notes: Mapping[str, Any], _: Catalogue) -> scripts.Launch:
    steps, plan, name = scripts.training_steps(scenario), chosen_values(scenario), scenario.software.name
    engine, dp = _engine(scenario, plan), scenario.topology.gpus // (plan["tp"] * plan["cp"])
    training, accelerate = (
        _training(scenario, plan, engine, dp, steps),
        _accelerate(scenario, plan, engine, dp),
    )
    recipe = RECIPES.get(name, _under_accelerate)(scenario, plan, training, accelerate)
    lacking = _lacking(scenario, plan, engine) | recipe.lacking
    unknown = [f"No config is known for {what}." for what, is_needed in lacking.items() if is_needed]
    scripts.refuse(scenario, refusals(scenario) + unknown)
    files = {"train.yaml": yaml.safe_dump(recipe.config, sort_keys=False)}
    if name not in RECIPES:
        files["accelerate.yaml"] = yaml.safe_dump(accelerate, sort_keys=False)
    if engine == "deepspeed":
        files["deepspeed.json"] = json.dumps(_deepspeed(plan), indent=2) + "\n"
    if name not in ("trl", *RECIPES):
        files["train.py"] = TRAIN_SCRIPT.read_text()
    left = [recipe.left]
    if engine == "deepspeed" and plan["zero_stage"] > 1 and not scenario.software.reduces_every_microbatch:
        left.append(
            "This plan needs DeepSpeed, which reduces gradients after every microbatch. To price that, add "
            "software.reduces_every_microbatch=true."
        )
    set_up = [*scripts.checkpoint_lines(scenario, notes), *recipe.set_up]
    return scripts.Launch(files | scripts.training_scripts(scenario, notes, {}, set_up, recipe.command), left)
