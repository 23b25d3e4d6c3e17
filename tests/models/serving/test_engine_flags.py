"""Flags against what each engine's source makes of them."""

import json
from itertools import pairwise

import pytest

from rackcast.models.serving import launch
from rackcast.models.serving.launch.server import Server
from rackcast.models.serving.run import prepare
from rackcast.models.units import GIB, MIB
from rackcast.pipeline.config.scenarios import load_scenario
from rackcast.pipeline.serving import load_traffic

WIDE = "model=deepseek_v3 hardware=h200_sxm plan.tp=16 plan.ep=16 plan.attention_dp=16"


def servers(settings):
    scenario = load_scenario("workload=serving", "workload.requests=2", *settings.split())
    return Server.of(prepare(scenario, load_traffic(scenario)[0]), 0)


def flags_of(server):
    """By flag, or by the key that `--set` gives."""
    words, flags = [*launch.launch_of(server)["arguments"], "--"], {}
    for word, following in pairwise(words):
        if word == "--set":
            flags |= dict([following.split("=", 1)])
        elif word.startswith("--"):
            flags[word] = following.startswith("--") or following
    return flags


def test_each_engine_counts_attention_groups_in_its_own_way():
    limits = "serving_policy.token_budget=16384 serving_policy.max_sequences=1024"
    vllm, sglang, trtllm = (servers(f"{WIDE} {limits} software={name}")[0] for name in launch.ENGINES)
    wanted = (
        {"--tensor-parallel-size": "1", "--data-parallel-size": "16", "--enable-expert-parallel": True}
        | {"--max-num-seqs": "64", "--max-num-batched-tokens": "16384", "--nnodes": "2"}
        | {"--all2all-backend": "deepep_low_latency"},
        {"--tp-size": "16", "--attn-dp-size": "16", "--ep-size": "16", "--moe-a2a-backend": "deepep"}
        | {"--max-running-requests": "1024", "--chunked-prefill-size": "16384", "--nnodes": "2"},
        {"--tp_size": "16", "--ep_size": "16", "--enable_attention_dp": True, "--max_batch_size": "64"},
    )
    for server, flags in zip((vllm, sglang, trtllm), wanted, strict=True):
        assert flags.items() <= flags_of(server).items()


def test_memory_flags_give_each_engine_the_kv_that_was_priced():
    for settings in ("", "serving_policy.memory_share=0.8"):
        (sglang,), (trtllm,) = (servers(f"software={name} {settings}") for name in ("sglang", "trtllm"))
        token_bytes = 2 * 32 * 8 * 128 * 2
        static_bytes = float(flags_of(sglang)["--mem-fraction-static"]) * sglang.hbm_bytes
        kv_tokens = (static_bytes - sglang.deployment.weight_bytes) / token_bytes
        assert kv_tokens == pytest.approx(sglang.kv_capacity_tokens, rel=0.01)
        free_bytes = (
            trtllm.kv_capacity_tokens * token_bytes / float(flags_of(trtllm)["--free_gpu_memory_fraction"])
        )
        assert 0 < trtllm.hbm_bytes - trtllm.deployment.weight_bytes - free_bytes < 4 * GIB  # the activations


def test_drafts_pools_host_caches_and_adapters_are_all_there():
    features = "serving_policy.draft.method=eagle3 serving_policy.draft.tokens=2 plan.tp=1 plan.prefill.tp=2"
    features += " serving_policy.host_cache_gib=100 workload.adapters=9 workload.adapter_rank=24"
    features += " serving_policy.disk_cache_gib=400"
    (decode, vllm), (sglang_decode, sglang), (_, trtllm) = (
        map(flags_of, servers(f"{features} workload.kv_dtype=fp8 software={name}")) for name in launch.ENGINES
    )
    assert json.loads(vllm["--speculative-config"])["num_speculative_tokens"] == 2
    # --kv-offloading-size would replace the connector that sends the KV.
    send, offload = json.loads(vllm["--kv-transfer-config"])["kv_connector_extra_config"]["connectors"]
    assert "--kv-offloading-size" not in vllm | decode
    assert (send["kv_role"], json.loads(decode["--kv-transfer-config"])["kv_role"]) == (
        "kv_producer",
        "kv_consumer",
    )
    tiers = offload["kv_connector_extra_config"]
    assert (tiers["cpu_bytes_to_use"], tiers["secondary_tiers"][0]["type"]) == (100 * GIB, "fs")
    assert (vllm["--tensor-parallel-size"], decode["--tensor-parallel-size"]) == ("2", "1")
    assert vllm["--max-lora-rank"] == "32"
    assert (sglang["--speculative-num-steps"], sglang["--speculative-num-draft-tokens"]) == ("2", "3")
    assert (sglang["--hicache-size"], sglang["--hicache-storage-backend"]) == (
        "54",
        "file",
    )  # GB, for each GPU
    assert sglang_decode["--disaggregation-mode"] == "decode" and "--hicache-size" not in sglang_decode
    assert json.loads(trtllm["speculative_config"])["max_draft_len"] == 2
    assert [int(trtllm[f"kv_cache_config.{tier}_cache_size"]) / GIB for tier in ("host", "disk")] == [50, 200]
    assert (vllm["--kv-cache-dtype"], sglang["--kv-cache-dtype"], trtllm["kv_cache_config.dtype"]) == (
        "fp8",
        "fp8_e4m3",
        "fp8",
    )


def test_the_context_limit_is_one_that_the_kv_can_hold():
    (server,) = servers("model.max_context=131072 serving_policy.kv_capacity_tokens=32768")
    assert int(flags_of(server)["--max-model-len"]) == server.kv_capacity_tokens <= 32768
    assert servers("model.max_context=16384")[0].context_tokens == 16384


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("software=nim", "No flags are known"),
        ("serving_policy=host_offload", "shares or lends"),
        ("model=mixtral_8x7b plan.tp=4 plan.ep=2", "dealt and sliced"),
        ("model=mixtral_8x7b plan.tp=4 plan.attention_dp=2 software=trtllm", "more than one GPU"),
        ("plan.pp=2 plan.prefill.tp=1", "pipelined decode pool"),
    ],
)
def test_what_an_engine_cannot_run_gets_a_reason_and_no_flags(settings, cause):
    assert cause in launch.refusals(servers(settings)[0])[0]


@pytest.mark.parametrize(
    ("settings", "budget"),
    [
        ("hardware=h100_sxm", 8192),
        ("hardware=h100_sxm workload.offline=true", 16384),
        ("hardware=h100_sxm workload.offline=true software.offline_is_library=false", 8192),
        ("hardware=h100_sxm workload.offline=true serving_policy.token_budget=1000", 1000),
        ("hardware=a100_sxm_80", 2048),
        ("hardware=a100_sxm_80 workload.offline=true", 8192),
    ],
)
def test_vllms_budget_follows_its_gpu_and_how_it_is_called(settings, budget):
    assert servers(f"software=vllm {settings}")[0].deployment.token_budget == budget


def test_sglang_keeps_back_its_own_reserve_for_activations_and_graphs():
    (small,), (large,) = (servers(f"software=sglang serving_policy.token_budget={n}") for n in (2048, 8192))
    # Its floor of 10 GiB; then its base, activations, one rank, 256 decode graphs and 58 prefill graphs.
    for server, reserve_mib in ((small, 10_240), (large, 512 + 1.5 * 8192 + 128 + 2 * 256 + 8 * 58)):
        static_share = float(flags_of(server)["--mem-fraction-static"])
        assert static_share == pytest.approx(1 - reserve_mib * MIB / server.hbm_bytes, abs=0.002)
