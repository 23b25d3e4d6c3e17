"""The flags of SGLang's server, from the source of 1.0.1."""

from math import ceil

from rackcast.models.parallel.shard import ModelShard
from rackcast.models.serving.launch.server import CACHE_FOLDER, DRAFT_CHECKPOINT, Flags, Server
from rackcast.models.specs.scenario import Scenario
from rackcast.models.units import GB

KV_TYPES = {"bf16": "bfloat16", "fp16": "auto", "fp8": "fp8_e4m3"}
DRAFT_METHODS = {"mtp": "EAGLE", "eagle3": "EAGLE3", "model": "STANDALONE"}
DEEPEP_MODES = {"both": "auto", "prefill": "normal", "decode": "low_latency"}


def lacks(_: Scenario, shard: ModelShard, role: str) -> dict[str, object]:
    is_relayed = shard.draft and shard.draft.method == "mtp" and role == "both"
    return {"this draft in a pipeline": shard.pp > 1 and shard.draft and not is_relayed}


def environment(server: Server) -> dict[str, str]:
    variables = {"SGLANG_ENABLE_PP_SPEC": "1"} if server.shard.pp > 1 and server.shard.draft else {}
    if server.disk_cache_bytes:
        variables["SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR"] = CACHE_FOLDER
        variables["SGLANG_HICACHE_FILE_BACKEND_MAX_SIZE"] = str(
            int(server.disk_cache_bytes / server.shard.gpus)
        )
    return variables


def _layout(server: Server) -> Flags:
    shard, has_groups = server.shard, server.shard.attention_dp > 1
    return [
        ("--tp-size", shard.tp),
        ("--pp-size", shard.pp > 1 and shard.pp),
        ("--disable-overlap-schedule", shard.pp > 1 or not server.deployment.plans_ahead),
        ("--ep-size", shard.ep > 1 and shard.ep),
        ("--attn-dp-size", has_groups and shard.attention_dp),
        # Each group holds all that isn't a routed expert, as it was priced.
        ("--enable-dp-lm-head", has_groups),
        ("--moe-dense-tp-size", has_groups and shard.group.tp == 1 and 1),
        ("--nnodes", server.nodes > 1 and server.nodes),
        ("--moe-a2a-backend", server.uses_deepep and "deepep"),
        ("--deepep-mode", server.uses_deepep and DEEPEP_MODES[server.role]),
        ("--enable-two-batch-overlap", has_groups and shard.two_batch_overlap),
        ("--enable-eplb", shard.redundant_experts > 0),
        ("--ep-num-redundant-experts", shard.redundant_experts or None),
    ]


def _speculation(shard: ModelShard) -> Flags:
    if (draft := shard.draft) is None:
        return []
    return [
        ("--speculative-algorithm", DRAFT_METHODS[draft.method]),
        ("--speculative-draft-model-path", draft.method != "mtp" and DRAFT_CHECKPOINT),
        ("--speculative-num-steps", draft.tokens),
        ("--speculative-eagle-topk", ceil((draft.verified_tokens - 1) / draft.tokens)),
        ("--speculative-num-draft-tokens", draft.verified_tokens),
    ]


def flags(server: Server) -> Flags:
    """It divides its limits among the attention groups, and its host pool is that of one GPU."""
    shard, deployment, has_adapters = server.shard, server.deployment, server.shard.adapter_slots > 0
    chunk_pages = max(deployment.token_budget // deployment.block_tokens, 1)  # it refuses a part of one
    return [
        *_layout(server),
        ("--dtype", shard.precision == "fp16" and "float16"),
        ("--context-length", server.context_tokens),
        ("--chunked-prefill-size", chunk_pages * deployment.block_tokens * shard.attention_dp),
        ("--enable-mixed-chunk", deployment.mixes_batches),
        ("--max-running-requests", deployment.max_sequences * shard.attention_dp),
        ("--mem-fraction-static", round(server.weights_and_kv_bytes / server.hbm_bytes, 3)),
        ("--max-total-tokens", server.scenario.serving_policy.kv_capacity_tokens),
        ("--page-size", server.scenario.serving_policy.block_tokens),  # else its attention backend's
        ("--kv-cache-dtype", KV_TYPES[shard.kv_dtype]),
        ("--disable-radix-cache", not deployment.prefix_cache),
        ("--enable-hierarchical-cache", server.host_cache_bytes > 0),
        ("--hicache-size", ceil(server.host_cache_bytes / shard.gpus / GB) or None),
        ("--hicache-storage-backend", server.disk_cache_bytes > 0 and "file"),
        *_speculation(shard),
        ("--disaggregation-mode", server.role != "both" and server.role),
        ("--enable-lora", has_adapters),
        ("--max-device-loras", has_adapters and shard.adapter_slots),
        ("--max-lora-rank", has_adapters and shard.adapter_rank),
        ("--lora-target-modules", has_adapters and "all"),
    ]
