"""The servers that a script starts with vLLM, SGLang or TensorRT-LLM."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rackcast.models.errors import InputError
from rackcast.models.serving.launch import sglang, trtllm, vllm
from rackcast.models.units import GB, GIB
from rackcast.traces.jobs.checkpoints import choice_named, precision_named, read_checkpoint
from rackcast.traces.jobs.job import Job, Settings
from rackcast.traces.jobs.options import Options
from rackcast.traces.jobs.sources import Source, layers_of, options_of

POLICY = "serving_policy"
HICACHE_RATIO = 2.0  # SGLang's host pool over its GPUs', unless told
_OF_PROMPTS = r"serving_policy\.(token_budget|(host|disk)_cache_\w+)"  # what a prefill pool sets
_POOL_KEYS = ("tp", "ep", "attention_dp", "replicas")
_KV_TYPES = {
    **dict.fromkeys(("auto", "bf16")),
    **{name: ours for ours, name in vllm.KV_TYPES.items()},
    **dict.fromkeys(("fp8_e4m3", "fp8_e5m2", "fp8_ds_mla"), "fp8"),
}
_QUANTIZATIONS = {
    **dict.fromkeys(("fp8", "modelopt_fp8", "fbgemm_fp8", "w8a8_fp8"), "fp8"),
    **dict.fromkeys(("awq", "gptq", "awq_marlin", "gptq_marlin", "moe_wna16"), "int4"),
    **{"modelopt_fp4": "nvfp4", "mxfp4": "mxfp4", "modelopt": None, "compressed-tensors": None},
}
_CHECKPOINT = "model model_path"
_HARMLESS = (
    r"parser|tool_c|headless|^(node_rank|master|dist_init|distributed_exec|data_parallel_(size_local|addr|rpc|backend|"
    r"start|rank|hybrid)|disaggregation_|kv_transfer_config|cache_transceiver|enable_cache_report|lora_(modules|"
    r"paths|target)|enable_eplb|eplb_config|moe_config.load_balancer|deepep_mode|enable_dp_lm_head|moe_dense_tp|"
    r"cuda_graph_config|generation_config|uvicorn|ssl|backend$|enable_chunked_prefill|language_model_only|watchdog|"
    r"kv_cache_config.use_kv_cache_manager)"
)


def _inverse(names: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): ours for ours, name in names.items()}


def _draft(job: Job, method: str | None, checkpoint: str, tokens: int, verified: int = 0) -> Settings:
    if method is None:
        return {}
    draft: Settings = {"method": method, "tokens": tokens or None}
    if verified > tokens + 1:
        draft["verified_tokens"] = verified
    if method == "model":
        key = f"{POLICY}.draft.model"
        draft["model"] = choice_named(checkpoint, job.models) or job.ask(
            key, f"The draft model {checkpoint} is not known"
        )
    if f"{POLICY}.draft.accepted_tokens" not in job.given:
        job.assumed.append(
            f"70% of the draft's guesses are accepted. Give {POLICY}.draft.accepted_tokens if you know."
        )
    return {f"{POLICY}.draft.{key}": value for key, value in draft.items()}


def _offloading(name: str) -> str:
    """A setting of vLLM's offloading connector, alone or among others."""
    own = f"kv_transfer_config.{vllm.CONNECTOR_SETTINGS}"
    return f"{own}.{name} {own}.connectors.{vllm.CONNECTOR_SETTINGS}.{name}"


def _note_disk(job: Job, has_disk: bool) -> None:
    if has_disk and f"{POLICY}.disk_cache_gib" not in job.given:
        job.unmodelled.append(f"a disk cache of no stated size: give {POLICY}.disk_cache_gib")


def _vllm(job: Job, options: Options, has_experts: bool) -> Settings:
    tp, dp = (
        options.count("tensor_parallel_size tp", "plan.tp") or 1,
        options.count("data_parallel_size dp") or 1,
    )
    groups, block = dp if has_experts else 1, options.count("block_size", f"{POLICY}.block_tokens")
    method = options.text("speculative_config.method")
    drafter = options.raw("speculative_config.model")
    methods = (
        _inverse(vllm.DRAFT_METHODS)
        | {"eagle": "eagle3"}
        | ({method: "mtp"} if method.endswith("mtp") else {})
    )
    backend = options.text("all2all_backend")
    caches = (
        False if options.flag("no_enable_prefix_caching") else options.flag("enable_prefix_caching", True)
    )
    is_async = options.flag("async_scheduling", True) and not options.flag("no_async_scheduling")
    blocks = options.count("num_gpu_blocks_override")
    host_gib = options.number("kv_offloading_size") or options.count(_offloading("cpu_bytes_to_use")) / GIB
    _note_disk(job, options.has(_offloading("secondary_tiers")))
    return {
        "role": _inverse(vllm.KV_ROLES).get(options.text("kv_transfer_config.kv_role")),
        "plan.tp": tp * groups,
        "plan.pp": options.count("pipeline_parallel_size pp", "plan.pp") or 1,
        "plan.ep": tp * groups if options.flag("enable_expert_parallel ep") and has_experts else 1,
        "plan.attention_dp": groups,
        "plan.replicas": dp // groups,
        "plan.redundant_experts": options.count("eplb_config.num_redundant_experts num_redundant_experts")
        or None,
        "model.max_context": options.count("max_model_len", "model.max_context") or None,
        "software.expert_backend": ("deepep" if "deepep" in backend else "gather_scatter")
        if groups > 1
        else None,
        "software.splits_prompts": False if options.flag("no_enable_chunked_prefill") else None,
        "software.async_scheduling": False if not is_async else None,
        f"{POLICY}.two_batch_overlap": (options.flag("enable_dbo") and groups > 1) or None,
        f"{POLICY}.token_budget": options.count("max_num_batched_tokens", f"{POLICY}.token_budget") or None,
        f"{POLICY}.max_sequences": options.count("max_num_seqs", f"{POLICY}.max_sequences") * groups or None,
        f"{POLICY}.memory_share": options.number("gpu_memory_utilization", f"{POLICY}.memory_share"),
        f"{POLICY}.block_tokens": block or None,
        f"{POLICY}.kv_capacity_tokens": blocks * (block or 16) or None,
        f"{POLICY}.prefix_cache": caches,
        f"{POLICY}.host_cache_gib": host_gib * groups or None,
        **_adapters(options, options.flag("enable_lora"), "max_loras", "max_lora_rank"),
        **_draft(
            job,
            options.choice("speculative_config.method", methods) if method else "model" if drafter else None,
            drafter,
            options.count("speculative_config.num_speculative_tokens"),
        ),
    }


def _sglang(job: Job, options: Options, has_experts: bool) -> Settings:
    tp = options.count("tp_size tensor_parallel_size tp", "plan.tp") or 1
    pp = options.count("pp_size pipeline_parallel_size pp", "plan.pp") or 1
    dp = options.count("dp_size data_parallel_size dp") or 1
    splits_attention = options.flag("enable_dp_attention")
    groups = options.count("attn_dp_size", "plan.attention_dp") or (dp if splits_attention else 1)
    backend = options.choice("moe_a2a_backend", {"deepep": "deepep", "none": ""})
    is_dealt = options.raw("moe_a2a_backend") not in ("", "none") or options.flag(
        "enable_ep_moe enable_deepep_moe"
    )
    ep = max(options.count("ep_size expert_parallel_size ep", "plan.ep"), tp if is_dealt else 1)
    drafter = options.raw("speculative_draft_model_path speculative_draft_model")
    method = options.choice(
        "speculative_algorithm speculative_algo", _inverse(sglang.DRAFT_METHODS) | {"nextn": "mtp"}
    )
    has_tiers, ratio = options.flag("enable_hierarchical_cache"), options.number("hicache_ratio")
    host_gb = options.count("hicache_size") * has_tiers
    is_by_ratio = has_tiers and not host_gb and f"{POLICY}.host_cache_gib" not in job.given
    _note_disk(job, has_tiers and options.has("hicache_storage_backend"))
    return {
        "role": options.text("disaggregation_mode"),
        "static_memory_share": options.number("mem_fraction_static", f"{POLICY}.memory_share"),
        "plan.tp": tp,
        "plan.pp": pp,
        "plan.ep": ep if has_experts else 1,
        "plan.attention_dp": groups,
        "plan.replicas": 1 if splits_attention else dp,
        "plan.redundant_experts": options.count("ep_num_redundant_experts") or None,
        "model.max_context": options.count("context_length", "model.max_context") or None,
        "software.expert_backend": backend or ("gather_scatter" if groups > 1 and not is_dealt else None),
        "software.mixes_batches": options.flag("enable_mixed_chunk"),
        "software.async_scheduling": False if options.flag("disable_overlap_schedule") and pp == 1 else None,
        f"{POLICY}.two_batch_overlap": (options.flag("enable_two_batch_overlap") and groups > 1) or None,
        f"{POLICY}.token_budget": options.count("chunked_prefill_size", f"{POLICY}.token_budget") or None,
        f"{POLICY}.max_sequences": options.count("max_running_requests", f"{POLICY}.max_sequences") or None,
        f"{POLICY}.block_tokens": options.count("page_size", f"{POLICY}.block_tokens") or None,
        f"{POLICY}.kv_capacity_tokens": options.count("max_total_tokens", f"{POLICY}.kv_capacity_tokens")
        or None,
        f"{POLICY}.prefix_cache": not options.flag("disable_radix_cache"),
        f"{POLICY}.host_cache_gib": host_gb * GB * tp * pp / GIB or None,
        f"{POLICY}.host_cache_ratio": (ratio or HICACHE_RATIO) if is_by_ratio else None,
        **_adapters(
            options, options.flag("enable_lora"), "max_device_loras max_loras_per_batch", "max_lora_rank"
        ),
        **_draft(
            job,
            "eagle3" if method == "mtp" and "eagle" in drafter.lower() else method,
            drafter,
            options.count("speculative_num_steps"),
            options.count("speculative_num_draft_tokens") * (options.count("speculative_eagle_topk") > 1),
        ),
    }


def _trtllm(job: Job, options: Options, has_experts: bool) -> Settings:
    tp = options.count("tp_size tensor_parallel_size", "plan.tp") or 1
    pp = options.count("pp_size pipeline_parallel_size", "plan.pp") or 1
    groups, cache = tp if options.flag("enable_attention_dp") else 1, "kv_cache_config"
    slots = options.count("moe_config.load_balancer.num_slots")
    scheduler = options.text("scheduler_config.capacity_scheduler_policy")
    share = f"free_gpu_memory_fraction kv_cache_free_gpu_memory_fraction {cache}.free_gpu_memory_fraction"
    return {
        "role": options.text("server_role").replace("context", "prefill"),
        "plan.tp": tp,
        "plan.pp": pp,
        "plan.ep": (options.count("ep_size moe_expert_parallel_size", "plan.ep") or 1) if has_experts else 1,
        "plan.attention_dp": groups,
        "plan.replicas": 1,
        "plan.redundant_experts": slots - job.shape.get("experts", 0) if slots else None,
        "model.max_context": options.count("max_seq_len", "model.max_context") or None,
        "software.memory_share": options.number(share, "software.memory_share"),
        "software.splits_prompts": options.flag("enable_chunked_prefill"),
        "software.async_scheduling": False if options.flag("disable_overlap_scheduler") else None,
        f"{POLICY}.token_budget": options.count("max_num_tokens", f"{POLICY}.token_budget") or None,
        f"{POLICY}.max_sequences": options.count("max_batch_size", f"{POLICY}.max_sequences") * groups
        or None,
        f"{POLICY}.block_tokens": options.count(f"{cache}.tokens_per_block") or None,
        f"{POLICY}.kv_capacity_tokens": options.count(f"{cache}.max_tokens") or None,
        f"{POLICY}.prefix_cache": options.flag(f"{cache}.enable_block_reuse", default=True),
        f"{POLICY}.host_cache_gib": options.count(f"{cache}.host_cache_size") * tp * pp / GIB or None,
        f"{POLICY}.disk_cache_gib": options.count(f"{cache}.disk_cache_size") * tp * pp / GIB or None,
        f"{POLICY}.reserves_output": False if scheduler == "max_utilization" else None,
        **_adapters(
            options, options.has("lora_config"), "lora_config.max_loras", "lora_config.max_lora_rank"
        ),
        **_draft(
            job,
            options.choice(
                "speculative_config.decoding_type",
                _inverse(trtllm.DRAFT_METHODS) | {"eagle": "eagle3", "drafttarget": "model"},
            ),
            options.raw("speculative_config.speculative_model speculative_config.speculative_model_dir"),
            options.count("speculative_config.max_draft_len speculative_config.num_nextn_predict_layers"),
        ),
    }


def _adapters(options: Options, is_on: bool, slots_name: str, rank_name: str) -> Settings:
    if not is_on:
        return {}
    slots = options.count(slots_name, f"{POLICY}.max_adapters") or 1
    options.job.assume("workload.adapters", slots, "as many as a replica holds")
    rank = options.count(rank_name) if "workload.adapter_rank" not in options.job.given else 0
    return {f"{POLICY}.max_adapters": slots, "workload.adapter_rank": rank or None}


def _array_size(source: Source) -> int:
    """A Slurm array starts the server once for each of its tasks."""
    spans = (
        re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?(?:%[0-9]+)?", source.command.slurm.get("array", ""))
        if source.command
        else []
    )
    return sum(int(last or first) - int(first) + 1 for first, last in spans) or 1


def _server(job: Job, source: Source, configs: Sequence[Source]) -> Settings:
    layers = layers_of([*configs, source], source.kind)
    if missing := next((one for one in layers if one.is_missing), None):
        raise InputError(
            f"{missing.path} names {missing.origin}, which is not here. Put it beside that file."
        )
    options = options_of(job, layers)
    options.takes_abbreviations = source.kind == "sglang"
    checkpoint = options.raw(_CHECKPOINT)
    if "model" not in job.settings:
        read_checkpoint(job, checkpoint, source.path)
    reader = {"vllm": _vllm, "sglang": _sglang, "trtllm": _trtllm}[source.kind]
    server = reader(job, options, bool(job.shape.get("experts")))
    is_fp16 = options.choice("dtype", {"half": 1, "float16": 1, "bfloat16": 0, "auto": 0})
    named = precision_named(checkpoint) if "model.path" not in {*job.settings, *job.given} else None
    precision = options.choice("quantization q", _QUANTIZATIONS, "workload.precision") or named
    server["workload.precision"] = precision or ("fp16" if is_fp16 else None)
    server["workload.kv_dtype"] = options.choice(
        "kv_cache_dtype kv_cache_config.dtype", _KV_TYPES, "workload.kv_dtype"
    )
    server["plan.replicas"] *= _array_size(source)
    server["port"] = options.raw("port")
    options.list_unread(_HARMLESS)
    return {key: value for key, value in server.items() if value not in (None, "")}


def _pool(job: Job, servers: Sequence[Settings]) -> Settings:
    """Servers that differ from the first only in their ports are its replicas."""

    def layout(server: Settings) -> Settings:
        return {key: value for key, value in server.items() if key != "port"}

    alike = {server.get("port"): server for server in servers if layout(server) == layout(servers[0])}
    if any(layout(server) != layout(servers[0]) for server in servers):
        job.assumed.append(
            "The first server is the one to price: the files start others that differ from it."
        )
    return servers[0] | {"plan.replicas": sum(server["plan.replicas"] for server in alike.values())}


def read(job: Job, sources: Sequence[Source]) -> None:
    configs = [source for source in sources if not source.command]
    started = [source for source in sources if source.command] or configs[-1:]
    servers = [_server(job, source, configs) for source in started]
    prefill = [server for server in servers if server.get("role") == "prefill"]
    others = [server for server in servers if server.get("role") != "prefill"]
    main: dict[str, Any] = _pool(job, others or prefill)
    if prefill and others:
        pool = _pool(job, prefill)
        main |= {f"plan.prefill.{key}": pool[f"plan.{key}"] for key in _POOL_KEYS}
        main |= {key: value for key, value in pool.items() if re.fullmatch(_OF_PROMPTS, key)}
    elif main.get("role") in ("prefill", "decode"):
        main["workload.phase"] = main["role"]
    job.static_memory_share = main.get("static_memory_share")
    job.settings |= {"workload": "serving", "software": started[0].kind}
    job.settings |= {key: value for key, value in main.items() if "." in key}
