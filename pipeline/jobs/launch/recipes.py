"""Axolotl and LLaMA-Factory, whose one config has their own names for the Trainer's arguments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rackcast.models.parallel.plans import PlanValues
from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.jobs.launch import scripts

Config = dict[str, Any]
LEARNING_RATE = 1e-5  # Axolotl has no default


@dataclass(frozen=True)
class Recipe:
    config: Config
    lacking: dict[str, object]  # each with whether the plan needs it
    set_up: list[str]
    command: list[str]
    left: str  # to the user


def _renamed(training: Mapping[str, Any], same: str, **names: str) -> Config:
    """`names` gives the Trainer's name for each of the framework's."""
    pairs = {name: name for name in f"output_dir max_steps bf16 fp16 {same}".split()} | names
    return {own: training[name] for own, name in pairs.items() if name in training}


def _axolotl_sharding(plan: PlanValues, accelerate: Config) -> Config:
    config: Config = {"tensor_parallel_size": plan["tp"]} if plan["tp"] > 1 else {}
    if plan["cp"] > 1:
        config |= {"context_parallel_size": plan["cp"], "context_parallel": {"backend": plan["cp_kind"]}}
    if "deepspeed_config" in accelerate:
        return config | {"deepspeed": "deepspeed.json"}
    if fsdp := {
        name.removeprefix("fsdp_"): value for name, value in accelerate.get("fsdp_config", {}).items()
    }:
        config |= {"fsdp_version": fsdp.pop("version"), "fsdp_config": fsdp}
    degrees = accelerate.get("parallelism_config", {}).items()
    return config | {
        name.removeprefix("parallelism_config_"): size for name, size in degrees if "_dp_" in name
    }


def _axolotl(scenario: Scenario, plan: PlanValues, training: Config, accelerate: Config) -> Recipe:
    workload, software = scenario.training, scenario.software
    config = _renamed(
        training,
        "gradient_accumulation_steps attn_implementation activation_offloading accelerator_config "
        "torch_compile ddp_bucket_cap_mb load_in_4bit lora_r",
        sequence_len="max_length",
        micro_batch_size="per_device_train_batch_size",
        gradient_checkpointing="activation_checkpointing",
        sample_packing="packing",
        optimizer="optim",
    )
    if software.optimizer == "adam_8bit":  # it refuses bitsandbytes' under FSDP or TP
        config["optimizer"] = "adamw_torch_8bit"
    if workload.has_adapters:
        config |= {
            "adapter": "qlora" if "load_in_4bit" in config else "lora",
            "lora_alpha": workload.lora_rank,
        }
        is_all = workload.lora_targets == "all_linear"
        config |= (
            {"lora_target_linear": True}
            if is_all
            else {"lora_target_modules": training["lora_target_modules"]}
        )
    if software.fused_kernels:
        config["plugins"] = ["axolotl.integrations.liger.LigerPlugin"]
        config |= dict.fromkeys(("liger_rope", "liger_rms_norm", "liger_glu_activation"), True)
    config |= {"chunked_cross_entropy": software.loss == "chunked"} | _axolotl_sharding(plan, accelerate)
    config |= {"learning_rate": LEARNING_RATE, "datasets": [{"path": "data.jsonl", "type": "completion"}]}
    lacking: dict[str, object] = {
        "offloaded activations without plan.recompute=full": "activation_offloading" in config
        and plan["recompute"] != "full",
        "Liger's kernels under tensor parallelism": software.fused_kernels and plan["tp"] > 1,
        "context parallelism with eager attention": plan["cp"] > 1 and not software.flash_attention,
    }
    command = [*scripts.torchrun(scenario), '-m axolotl.cli.train train.yaml --base_model "$CHECKPOINT"']
    return Recipe(
        config, lacking, [], command, "Set CHECKPOINT. Put your datasets and learning rate in train.yaml."
    )


def _llama_factory(scenario: Scenario, plan: PlanValues, training: Config, accelerate: Config) -> Recipe:
    workload = scenario.training
    config = {"stage": "sft", "do_train": True, "template": "default"} | _renamed(
        training,
        "per_device_train_batch_size gradient_accumulation_steps optim torch_compile ddp_bucket_cap_mb",
        cutoff_len="max_length",
        neat_packing="packing",
        enable_liger_kernel="use_liger_kernel",
        lora_rank="lora_r",
    )
    kernels = {"eager": "disabled", "flash_attention_2": "fa2", "sdpa": "sdpa"}
    optional = {
        "lora_target": ",".join(training.get("lora_target_modules", ())).replace("all-linear", "all"),
        "quantization_bit": 4 * (workload.training_mode == "qlora"),
        "disable_gradient_checkpointing": plan["recompute"] == "none",
        "pure_bf16": scenario.software.optimizer == "adam_bf16",
        "deepspeed": "deepspeed_config" in accelerate and "deepspeed.json",
    }
    config |= {
        "finetuning_type": "lora" if workload.has_adapters else "full",
        "flash_attn": kernels[training["attn_implementation"]],
        **{name: value for name, value in optional.items() if value},
    }
    lacking: dict[str, object] = {
        "context parallelism, which only its v1 trainer has": plan["cp"] > 1,
        "FSDP, which plan.dp_shard needs": "fsdp_config" in accelerate,
        "bf16 optimizer states under ZeRO-3": optional["pure_bf16"] and plan["zero_stage"] == 3,
    }
    nodes, node_gpus = scripts.nodes_of(scenario, scenario.topology.gpus)
    set_up = [
        scripts.required("DATASET", "a name in data/dataset_info.json"),
        f"export FORCE_TORCHRUN=1 NNODES={nodes} NPROC_PER_NODE={node_gpus} NODE_RANK={scripts.NODE_RANK}",
        f"export MASTER_ADDR={scripts.MASTER} MASTER_PORT={scripts.MASTER_PORT}",
    ]
    command = ['llamafactory-cli train train.yaml model_name_or_path="$CHECKPOINT" dataset="$DATASET"']
    left = "Set CHECKPOINT and DATASET. Put your template, dataset_dir and learning rate in train.yaml."
    return Recipe(config, lacking, set_up, command, left)


RECIPES: dict[str, Callable[[Scenario, PlanValues, Config, Config], Recipe]] = {
    "axolotl": _axolotl,
    "llama_factory": _llama_factory,
}
