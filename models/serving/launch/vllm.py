"""The flags of `vllm serve`, from the source of vLLM 0.36."""

from rackcast.models.parallel.shard import ModelShard
from rackcast.models.serving.exchanges import uses_deepep
from rackcast.models.serving.launch.server import CACHE_FOLDER, DRAFT_CHECKPOINT, Flags, Server, as_json
from rackcast.models.specs.scenario import Scenario
from rackcast.models.units import GIB

KV_TYPES = {"bf16": "bfloat16", "fp16": "float16", "fp8": "fp8"}
DRAFT_METHODS = {"mtp": "mtp", "eagle3": "eagle3", "model": "draft_model"}
KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}
CONNECTOR_SETTINGS = "kv_connector_extra_config"
LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)


def lacks(scenario: Scenario, shard: ModelShard, role: str) -> dict[str, object]:
    return {
        "experts that are both dealt and sliced (1 < ep < tp)": 1 < shard.ep < shard.tp,
        "a tree of drafts": shard.draft and shard.verified_tokens > shard.draft.tokens + 1,
        "a pipelined decode pool": shard.pp > 1 and role == "decode",
        "two-batch overlap without DeepEP (software.expert_backend=deepep)": (
            shard.two_batch_overlap and shard.attention_dp > 1 and not uses_deepep(scenario, shard)
        ),
        f"adapters of a rank above {LORA_RANKS[-1]}": shard.adapter_rank > LORA_RANKS[-1],
    }


def _layout(server: Server) -> Flags:
    """Its data-parallel ranks are the attention groups, and experts span them all."""
    shard, has_groups = server.shard, server.shard.attention_dp > 1
    deepep = "deepep_high_throughput" if server.role == "prefill" else "deepep_low_latency"
    spare = shard.redundant_experts
    return [
        ("--tensor-parallel-size", shard.group.tp),
        ("--pipeline-parallel-size", shard.pp > 1 and shard.pp),
        ("--data-parallel-size", has_groups and shard.attention_dp),
        ("--nnodes", server.nodes > 1 and server.nodes),
        ("--enable-expert-parallel", shard.ep > 1),
        ("--all2all-backend", has_groups and (deepep if server.uses_deepep else "allgather_reducescatter")),
        ("--enable-dbo", has_groups and shard.two_batch_overlap),
        ("--enable-eplb", spare > 0),
        ("--eplb-config", spare > 0 and as_json({"num_redundant_experts": spare})),
    ]


def _connectors(server: Server) -> Flags:
    """`--kv-offloading-size` replaces any other connector, so it serves only a host tier alone."""
    role, host_bytes = KV_ROLES.get(server.role), server.host_cache_bytes / server.shard.attention_dp
    if not (role or server.disk_cache_bytes):
        return [("--kv-offloading-size", host_bytes / GIB or None)]
    tiers: dict[str, object] = {"cpu_bytes_to_use": int(host_bytes)}
    if server.disk_cache_bytes:
        tiers["spec_name"] = "TieringOffloadingSpec"
        tiers["secondary_tiers"] = [{"type": "fs", "root_dir": CACHE_FOLDER}]
    offload = {"kv_connector": "OffloadingConnector", "kv_role": "kv_both", CONNECTOR_SETTINGS: tiers}
    send = {"kv_connector": "NixlConnector", "kv_role": role}
    both = send | {"kv_connector": "MultiConnector", CONNECTOR_SETTINGS: {"connectors": [send, offload]}}
    return [("--kv-transfer-config", as_json(offload if not role else both if host_bytes else send))]


def flags(server: Server) -> Flags:
    shard, deployment, draft = server.shard, server.deployment, server.shard.draft
    stated_tokens = server.scenario.serving_policy.kv_capacity_tokens
    speculation = draft and {
        "method": DRAFT_METHODS[draft.method],
        "model": None if draft.method == "mtp" else DRAFT_CHECKPOINT,
        "num_speculative_tokens": draft.tokens,
    }
    has_adapters = shard.adapter_slots > 0
    return [
        *_layout(server),
        ("--dtype", shard.precision == "fp16" and "float16"),
        ("--max-model-len", server.context_tokens),
        ("--max-num-batched-tokens", deployment.token_budget),
        ("--max-num-seqs", deployment.max_sequences),
        ("--gpu-memory-utilization", server.memory_share),
        ("--no-async-scheduling", not deployment.plans_ahead),
        ("--num-gpu-blocks-override", stated_tokens and stated_tokens // deployment.block_tokens),
        ("--block-size", deployment.block_tokens),
        ("--kv-cache-dtype", KV_TYPES[shard.kv_dtype]),
        ("--enable-prefix-caching" if deployment.prefix_cache else "--no-enable-prefix-caching", True),
        ("--speculative-config", speculation and as_json(speculation)),
        *_connectors(server),
        ("--enable-lora", has_adapters),
        ("--max-loras", has_adapters and shard.adapter_slots),
        ("--max-lora-rank", has_adapters and min(rank for rank in LORA_RANKS if rank >= shard.adapter_rank)),
    ]
