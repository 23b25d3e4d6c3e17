"""A job on Hugging Face's Trainer: Transformers, TRL, Axolotl or LLaMA-Factory, and how it is sharded."""

import re
from collections.abc import Sequence
from typing import Any

from rackcast.traces.jobs import deepspeed
from rackcast.traces.jobs.checkpoints import read_checkpoint
from rackcast.traces.jobs.cluster import read_gpus
from rackcast.traces.jobs.job import Job
from rackcast.traces.jobs.options import Options
from rackcast.traces.jobs.rows import offload_of, set_row
from rackcast.traces.jobs.sources import TRAINERS, Source, layers_of, options_of

# In these tables, the first name of each meaning is the one that a launch writes.
LORA_TARGETS = {
    "qv": ["q_proj", "v_proj"],
    "qkv": ["q_proj", "k_proj", "v_proj"],
    "attention": ["q_proj", "k_proj", "v_proj", "o_proj"],
    "all_linear": ["all-linear"],
}
OPTIMIZERS = {
    **dict.fromkeys(("adamw_torch_fused", "adamw_torch", "adamw_hf", "adamw_apex_fused"), ""),
    **dict.fromkeys(("adamw_bnb_8bit", "adamw_8bit", "paged_adamw_8bit", "adamw_torch_8bit"), "adam_8bit"),
    **{"paged_adamw_32bit": "", "muon": "muon"},
}
ATTENTION = {
    "sdpa": "",
    **dict.fromkeys(
        ("flash_attention_2", "fa2", "kernels-community/flash-attn2", "flex_attention"), "flash2"
    ),
    **dict.fromkeys(("flash_attention_3", "fa3", "kernels-community/vllm-flash-attn3"), "tuned"),
    **dict.fromkeys(("eager", "disabled"), "eager"),
    **{"auto": "", "true": "flash2", "false": ""},
}
SYNCS_EACH_BATCH = "accelerator_config.gradient_accumulation_kwargs.sync_each_batch"
_FSDP_STAGES = {
    **dict.fromkeys(("true", "full_shard", "hybrid_shard", "1", "4"), 3),
    **dict.fromkeys(("false", "shard_grad_op", "hybrid_shard_zero2", "2", "5"), 2),
    **dict.fromkeys(("no_shard", "3"), 0),
}
# Each trainer's length, microbatch, accumulation, LoRA's rank and targets, and checkpointing.
_DEFAULTS = {
    "transformers": (0, 8, 1, 8, "qv", False),
    "trl": (1024, 8, 1, 16, "qv", True),
    "axolotl": (512, 1, 1, 8, "qv", False),
    "llama_factory": (2048, 8, 1, 8, "all_linear", True),
}
_HARMLESS = (
    r"^(adam_|max_grad|max_samples|do_|overwrite|plot_|push_|special_tokens|tokens$|model_type|strict|debug|"
    r"lora_(alpha|dropout|model)|train_on|remove_unused|compute_env|machine_rank|main_|same_network|tpu_|"
    r"downcast|use_cpu|enable_cpu_aff|gpu_ids|multi_gpu|tf32|bf16|fp16|eo[st]_|pad_|loss_watchdog|dataloader|"
    r"preprocessing|bnb_4bit|double_quant|quantization_(method|type)|ddp_find|early_stop|fsdp_version|"
    r"(activation|gradient)_checkpointing_kwargs|assistant_only|completion_only|deepspeed_config\.|"
    r"fsdp_config\.(version|state_dict|final_state|auto_wrap|transformer_layer|cpu_ram|sync_module|use_orig|"
    r"limit_all|backward_prefetch)|liger_|parallelism_config\.(sp_|cp_)|pref_|num_machines)"
)


def _respelt(options: Options) -> None:
    """Accelerate repeats a section's name in its keys, and has flags of those names."""
    for name in list(options.values):
        short = re.sub(r"^(?:fsdp_config\.)?fsdp_(?!config|(?<=^.{5})version$)", "fsdp_config.", name)
        short = re.sub(r"^(?:parallelism_config\.)?parallelism_config_", "parallelism_config.", short)
        options.origins[short], options.values[short] = options.origins[name], options.values.pop(name)


def _fsdp(options: Options) -> dict[str, Any]:
    words = [word.lower() for word in options.words("fsdp", "plan.zero_stage")]
    stated = options.text("fsdp_config.sharding_strategy") or options.text(
        "fsdp_config.reshard_after_forward"
    )
    strategy = stated or next((word for word in words if word in _FSDP_STAGES), "true")
    offloads = options.flag("fsdp_config.offload_params fsdp_config.cpu_offload") or "offload" in words
    return {
        "zero_stage": _FSDP_STAGES.get(strategy, 3),
        "offload": offload_of(weights=offloads, optimizer=offloads),
        "is_hybrid": strategy.startswith(("hybrid", "4", "5")),
        "reduces_every_microbatch": options.flag(SYNCS_EACH_BATCH),
    }


def _sharding(options: Options, engine: Options, engine_layers: Sequence[Source]) -> dict[str, Any]:
    kind = options.text("distributed_type")
    uses_deepspeed = engine_layers or kind == "deepspeed" or options.flag("use_deepspeed")
    uses_fsdp = kind == "fsdp" or any(options.flag(name) for name in ("fsdp", "use_fsdp", "fsdp_config"))
    if uses_deepspeed:
        plan = deepspeed.plan_of(engine, options, engine_layers) | {"reduces_every_microbatch": True}
    else:
        plan = _fsdp(options) if uses_fsdp else {"zero_stage": 0}
        plan["bucket_mib"] = options.number("ddp_bucket_cap_mb", "plan.bucket_mib")
    ring = options.count(
        "parallelism_config.cp_size context_parallel_size sequence_parallel_degree", "plan.cp"
    )
    ulysses = options.count("parallelism_config.sp_size sequence_parallel_size", "plan.cp")
    # Axolotl's backend, which under DeepSpeed can only be Ulysses.
    if options.text("context_parallel.backend") == "ulysses" or (
        uses_deepspeed and options.has("context_parallel_size")
    ):
        ulysses = max(ring, ulysses)
    tp = options.count("parallelism_config.tp_size tensor_parallel_size", "plan.tp")
    plan |= {"tp": tp or plan.get("tp") or 1, "cp": max(ring, ulysses, 1), "sequence_parallel": False}
    shards = options.count("parallelism_config.dp_shard_size dp_shard_size", "plan.dp_shard")
    copies = options.count("parallelism_config.dp_replicate_size dp_replicate_size")
    if copies > 1 and shards:
        plan["dp_shard"] = shards * plan["cp"]
    return plan | {
        "cp_kind": "ulysses" if ulysses > 1 else "ring",
        "gpus": shards * max(copies, 1) * plan["tp"] * plan["cp"],
        "uses_deepspeed": bool(uses_deepspeed),
    }


def lora_targets(options: Options, default: str, names: str = "lora_target_modules lora_target") -> str:
    named = {word.strip("[]'\"") for word in options.words(names, "workload.lora_targets")}
    if options.flag("lora_target_linear") or named & {"all", "all-linear"}:
        return "all_linear"
    exact = next((kind for kind, names in LORA_TARGETS.items() if named == set(names)), None)
    if exact or not named:
        return exact or default
    nearest = "all_linear" if re.search("up_proj|down_proj|mlp|fc1", " ".join(named)) else "attention"
    if not named >= {*LORA_TARGETS["attention"], "gate_proj", "up_proj", "down_proj"}:
        options.job.assume("workload.lora_targets", nearest, f"the nearest to {', '.join(sorted(named)):.80}")
    return nearest


def _adapters(options: Options, kind: str, rank: int, targets: str) -> dict[str, Any]:
    method = options.choice("adapter finetuning_type", {name: name for name in ("lora", "qlora", "full")})
    is_lora = method in ("lora", "qlora") or options.flag("use_peft use_lora")
    if not is_lora and (kind != "llama_factory" or options.has("finetuning_type")):
        return {}
    is_narrow = options.flag("load_in_4bit") or options.choice("quantization_bit", {"4": True})
    if options.flag("load_in_8bit"):
        options.job.unmodelled.append("a base in 8 bits, priced as one in 16")
    return {
        "mode": "qlora" if is_narrow else "lora",
        "lora_rank": options.count("lora_r lora_rank", "workload.lora_rank") or rank,
        "lora_targets": lora_targets(options, targets),
    }


def _kernels(options: Options, kind: str) -> dict[str, Any]:
    attention = options.choice("attn_implementation flash_attn flash_attention", ATTENTION)
    plugins = " ".join(options.listed("plugins")).lower()
    is_liger = options.flag("use_liger_kernel enable_liger_kernel") or "liger" in plugins
    is_chunked = "cut_cross_entropy" in plugins or options.flag("cut_cross_entropy chunked_cross_entropy")
    is_chunked |= options.flag("liger_fused_linear_cross_entropy", is_liger and kind != "axolotl")
    optimizer = options.choice("optim optimizer", OPTIMIZERS, "software.optimizer")
    return {
        "flash_attention": attention != "eager",
        "attention_kernel": attention if attention != "eager" else None,
        "compiled": options.flag("torch_compile"),
        "fused_kernels": is_liger or None,
        "loss": "chunked" if is_chunked else "torch_fp32" if kind == "axolotl" else None,
        "optimizer": "adam_bf16" if options.flag("pure_bf16") and not optimizer else optimizer,
    }


def _precision(options: Options, engine: Options, kind: str, is_sharded: bool) -> dict[str, Any]:
    mixed = options.text("mixed_precision", "workload.precision")
    is_fp16 = "true" in (options.raw("fp16").lower(), engine.raw("fp16.enabled").lower()) or mixed == "fp16"
    stored = options.text("dtype torch_dtype")
    # TRL loads in fp32 unless told, and sharding engines then cast for themselves.
    is_wide = stored == "float32" or (kind == "trl" and not stored)
    return {
        "precision": "fp8" if options.flag("fp8") or mixed == "fp8" else "fp16" if is_fp16 else "bf16",
        "weights": "fp32" if is_wide and not is_sharded else None,
    }


def _batch(options: Options, engine: Options, dp: int, micro_batch: int, steps: int) -> dict[str, int]:
    micro = options.count("per_device_train_batch_size micro_batch_size", "plan.micro_batch")
    micro = engine.count("train_micro_batch_size_per_gpu", "plan.micro_batch") or micro
    names, key = (
        "gradient_accumulation_steps deepspeed_config.gradient_accumulation_steps",
        "workload.global_batch",
    )
    steps = engine.count(names, key) or options.count(names, key) or steps
    whole = engine.count("train_batch_size", key) or options.count("batch_size", key)
    micro = micro or (max(whole // (dp * steps), 1) if whole else micro_batch)
    return {"micro_batch": micro, "global_batch": whole or micro * steps * dp}


def read(job: Job, sources: Sequence[Source]) -> None:
    layers, engine_layers = layers_of(sources, "accelerate", *TRAINERS), layers_of(sources, "deepspeed")
    options, engine = options_of(job, layers), options_of(job, engine_layers)
    _respelt(options)
    for missing in (source for source in layers if source.is_missing):
        job.questions[missing.origin] = (
            f"{missing.path} names {missing.origin}, which is not here. Add --like with it."
        )
    kind = next((name for name in TRAINERS if any(source.kind == name for source in layers)), "")
    seq_len, micro_batch, steps, rank, targets, checkpoints = _DEFAULTS[kind or "transformers"]
    main = (layers or engine_layers)[-1]
    read_checkpoint(job, options.raw("model_name_or_path base_model model_name model"), main.path)
    row = _sharding(options, engine, engine_layers)
    stated, nodes = (
        options.count("num_processes", "topology.gpus") or row["gpus"],
        options.count("num_machines"),
    )
    gpus = read_gpus(job, main, stated, nodes, row["tp"] * row["cp"])
    if row.get("is_hybrid"):
        row["dp_shard"] = min(gpus, job.value("topology.gpus_per_node") or 8)
    if kind or engine.count("train_micro_batch_size_per_gpu") or engine.count("train_batch_size"):
        row |= _batch(options, engine, max(gpus // (row["tp"] * row["cp"]), 1), micro_batch, steps)
    names = "sequence_len cutoff_len max_length max_seq_length block_size model_max_length"
    row["seq_len"] = options.count(names, "workload.seq_len") or seq_len or None
    checkpoints = options.flag("activation_checkpointing gradient_checkpointing", checkpoints)
    checkpoints &= not options.flag("disable_gradient_checkpointing")
    row["recompute"] = (
        "full" if checkpoints or options.flag("fsdp_config.activation_checkpointing") else "none"
    )
    if options.flag("activation_offloading") or options.raw("gradient_checkpointing").startswith("offload"):
        parts = row.get("offload", "").split("+")
        row["offload"] = offload_of(activations=True, **dict.fromkeys(parts, True))
    adapters = _adapters(options, kind, rank, targets)
    is_sharded = row["uses_deepspeed"] or row["zero_stage"] > 0
    row |= adapters | _kernels(options, kind) | _precision(options, engine, kind, is_sharded)
    row["packed"] = options.flag("sample_packing neat_packing") or (options.flag("packing") and kind == "trl")
    set_row(job, row, has_experts=False)
    is_plain = kind in ("", "transformers")
    job.settings["software"] = (
        ("deepspeed" if row["uses_deepspeed"] else "transformers") if is_plain else kind
    )
    job.settings["workload"] = adapters.get("mode", "sft")
    if (steps := options.count("max_steps")) and row["seq_len"]:
        job.set("workload", tokens=steps * row["global_batch"] * row["seq_len"])
    method = options.text("stage rl") or "".join(re.findall("dpo|grpo|kto|rloo|reward", main.program)[:1])
    if method not in ("", "sft", "pt"):
        job.unmodelled.append(f"the further passes of {method}, priced as supervised training")
    if row["seq_len"] and not (row["packed"] or options.flag("packing")):
        job.assumed.append(
            f"Every sequence has the full {row['seq_len']} tokens. Give workload.seq_len for fewer."
        )
    options.list_unread(_HARMLESS)
    engine.list_unread(deepspeed.HARMLESS)
