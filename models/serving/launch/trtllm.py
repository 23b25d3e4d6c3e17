"""The flags of `trtllm-serve`, from TensorRT-LLM's source at commit 000f4ba. `--set` takes its YAML keys."""

from rackcast.models.parallel.shard import ModelShard
from rackcast.models.serving.launch.server import CACHE_FOLDER, DRAFT_CHECKPOINT, Flags, Server, as_json
from rackcast.models.specs.scenario import Scenario

DRAFT_METHODS = {"mtp": "MTP", "eagle3": "Eagle3", "model": "Draft_Target"}


def lacks(_: Scenario, shard: ModelShard, role: str) -> dict[str, object]:
    return {
        "attention groups of more than one GPU": 1 < shard.attention_dp < shard.tp,
        "two-batch overlap": shard.two_batch_overlap and shard.attention_dp > 1,
        "a tree of drafts that is given only by its size": (
            shard.draft and shard.verified_tokens > shard.draft.tokens + 1
        ),
    }


def _free_memory_share(server: Server) -> float:
    """Its fraction is of what the weights and activations leave."""
    if server.engine.shares_free_memory and server.engine.memory_share:
        return server.memory_share
    kv_bytes = server.weights_and_kv_bytes - server.deployment.weight_bytes
    return round(kv_bytes / (kv_bytes + (1 - server.memory_share) * server.hbm_bytes), 3)


def _settings(server: Server) -> Flags:
    shard, deployment, draft = server.shard, server.deployment, server.shard.draft
    speculation = draft and {
        "decoding_type": DRAFT_METHODS[draft.method],
        "max_draft_len": draft.tokens,
        "speculative_model": None if draft.method == "mtp" else DRAFT_CHECKPOINT,
    }
    balancer = {"load_balancer": {"num_slots": shard.held_experts, "layer_updates_per_iter": 1}}
    adapters = {"max_loras": shard.adapter_slots, "max_lora_rank": shard.adapter_rank}
    return [
        ("dtype", shard.precision == "fp16" and "float16"),
        ("cuda_graph_config", as_json({"max_batch_size": deployment.max_sequences, "enable_padding": True})),
        ("kv_cache_config.dtype", shard.kv_dtype == "fp8" and "fp8"),
        ("kv_cache_config.tokens_per_block", deployment.block_tokens),
        ("kv_cache_config.max_tokens", server.scenario.serving_policy.kv_capacity_tokens),
        ("kv_cache_config.enable_block_reuse", str(deployment.prefix_cache).lower()),
        ("kv_cache_config.host_cache_size", int(server.host_cache_bytes / shard.gpus)),
        ("kv_cache_config.use_kv_cache_manager_v2", server.disk_cache_bytes and "true"),
        ("kv_cache_config.disk_cache_size", int(server.disk_cache_bytes / shard.gpus)),
        ("kv_cache_config.disk_cache_path", server.disk_cache_bytes and CACHE_FOLDER),
        ("scheduler_config.capacity_scheduler_policy", not deployment.reserves_output and "MAX_UTILIZATION"),
        ("disable_overlap_scheduler", not server.engine.async_scheduling and "true"),
        ("moe_config", shard.redundant_experts and as_json(balancer)),
        ("speculative_config", speculation and as_json(speculation)),
        ("cache_transceiver_config", server.role != "both" and as_json({"backend": "DEFAULT"})),
        ("lora_config", shard.adapter_slots and as_json(adapters)),
    ]


def flags(server: Server) -> Flags:
    shard, deployment = server.shard, server.deployment
    is_chunked = deployment.splits_prompts or server.longest_prompt_tokens > deployment.token_budget
    return [
        ("--tp_size", shard.tp),
        ("--pp_size", shard.pp > 1 and shard.pp),
        ("--ep_size", shard.model.experts > 0 and shard.ep),
        ("--enable_attention_dp", shard.attention_dp > 1),
        ("--max_seq_len", server.context_tokens),
        ("--max_num_tokens", deployment.token_budget),
        ("--max_batch_size", deployment.max_sequences),
        ("--enable_chunked_prefill", is_chunked),
        ("--free_gpu_memory_fraction", _free_memory_share(server)),
        *(("--set", f"{key}={value}") for key, value in _settings(server) if value),
    ]
