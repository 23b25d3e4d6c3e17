"""What a step costs and what fits, under each feature, for real models."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from rackcast.models.blocks import parameter_count
from rackcast.models.blocks.moe import experts_read, served_imbalance
from rackcast.models.errors import InputError
from rackcast.models.network.serving_kernels import deepep_low_latency_s
from rackcast.models.parallel.mesh import place
from rackcast.models.serving import exchanges, operators, work
from rackcast.models.serving.deployment import deploy, usable_bytes
from rackcast.models.serving.run import traffic_of
from rackcast.models.transfers import Interconnect, transfer_time_s
from rackcast.models.units import GIB, US
from rackcast.pipeline.prediction.rows import Names
from rackcast.traces import measured

NAMES = Names()
DEEPSEEK = "deepseek_v3 hardware=h200_sxm plan.tp=8"
GROUPS = f"{DEEPSEEK} plan.ep=8 plan.attention_dp=8"
WIDE = "deepseek_v3 hardware=h800_sxm topology.gpus=144 plan.tp=144 plan.ep=144 plan.attention_dp=144"
MTP = "serving_policy.draft.method=mtp"


@cache
def scenario_of(words):
    model, *pairs = words.split()
    given = {
        key: int(value) if value.isdigit() else value for key, value in (one.split("=") for one in pairs)
    }
    load = {"workload": "serving", "workload.concurrency": 1, "workload.requests": 1}
    lengths = {"workload.input_tokens": 4000, "workload.output_tokens": 500}
    return NAMES.scenario(
        NAMES.job({"model": model, "gpu": "h100_sxm"}, "", "serving") | load | lengths | given
    )


@cache
def deployed(words):
    traffic = traffic_of(scenario := scenario_of(words), {"qwen3_4b": NAMES.model("qwen3_4b")})
    return deploy(scenario, traffic.services, traffic.requests)[0]


def shard(words):
    return deployed(words).service.shard


def step_s(words, sequences, context=1000):
    return deployed(words).costs.decode_s(sequences, sequences * context)


def capacity_tokens(words):
    one = deployed(words)
    room_bytes = usable_bytes(scenario_of(words), [one]) - one.weight_bytes
    return one.groups * (room_bytes // one.block_bytes) * one.block_tokens


@pytest.mark.parametrize(
    ("words", "limits"),
    [
        (f"{GROUPS} software=vllm", (8192, 1024)),
        (f"{GROUPS} software=sglang", (1024, 256)),
        (f"{DEEPSEEK} software=sglang {MTP}", (8192, 48)),
        (
            f"{GROUPS} software=trtllm serving_policy.token_budget=1152 serving_policy.max_sequences=256",
            (1152, 32),
        ),
        (f"{DEEPSEEK} serving_policy.token_budget=64 {MTP}", (64, 16)),
    ],
)
def test_a_groups_limits_are_its_engines(words, limits):
    assert (deployed(words).token_budget, deployed(words).max_sequences) == limits


def test_with_two_pools_the_budget_is_the_prefill_pools_and_the_batch_the_decode_pools():
    decode = deployed(
        "llama3_8b plan.prefill.tp=2 serving_policy.token_budget=65536 serving_policy.max_sequences=2"
    )
    assert (decode.token_budget, decode.max_sequences, decode.tp) == (8192, 2, 1)
    assert (decode.prefill.token_budget, decode.prefill.max_sequences, decode.prefill.tp) == (65536, 1024, 2)


def test_a_stated_capacity_is_what_a_replica_holds():
    assert capacity_tokens("qwen3_32b plan.tp=2 serving_policy.kv_capacity_tokens=307328") == 307328
    with pytest.raises(InputError, match="kv_capacity_tokens=900000 and the weights need"):
        capacity_tokens("qwen3_32b plan.tp=2 serving_policy.kv_capacity_tokens=900000")


@pytest.mark.parametrize(
    "draft",
    [
        MTP,
        "serving_policy.draft.method=eagle3",
        "serving_policy.draft.method=model serving_policy.draft.model=qwen3_4b",
    ],
)
def test_a_step_that_speculates_costs_more_and_most_when_compute_bound(draft):
    plain, drafted = "qwen3_32b plan.tp=2", f"qwen3_32b plan.tp=2 {draft}"
    alone, crowded = (step_s(drafted, batch, 100) / step_s(plain, batch, 100) for batch in (1, 512))
    assert 1 < alone < 2 < crowded
    assert capacity_tokens(drafted) < capacity_tokens(plain)


def test_a_draft_keeps_its_own_weights_and_cache():
    plain, small = shard("qwen3_32b"), shard("qwen3_4b")
    drafted = shard("qwen3_32b serving_policy.draft.method=model serving_policy.draft.model=qwen3_4b")
    for size in (operators.weight_bytes, operators.kv_token_bytes):
        assert size(drafted) == pytest.approx(size(plain) + size(small))
    assert operators.kv_token_bytes(shard(f"{DEEPSEEK} {MTP}")) == 62 * 576 * 2


def test_verifying_reads_the_cache_once():
    plain, drafted = (deployed(f"llama3_70b plan.tp=4 {draft}").costs for draft in ("", MTP))
    # Each of the three guesses reads one layer's more.
    assert drafted.context_token_s[16] / plain.context_token_s[16] == pytest.approx(83 / 80, rel=0.01)


def test_verifying_reads_more_experts_so_moe_gains_less():
    moe, dense = (step_s(f"{model} {MTP}", 8) / step_s(model, 8) for model in ("qwen3_30b_a3b", "qwen3_32b"))
    assert moe > 1.2 * dense


def test_one_attention_group_is_the_plain_replica():
    plain, one = deployed(DEEPSEEK), deployed(f"{DEEPSEEK} plan.attention_dp=1")
    assert one.costs.by_tokens_s == plain.costs.by_tokens_s
    assert not one.costs.shared_s


def test_attention_groups_multiply_the_room_for_latents():
    # Each holds a copy of everything but the experts, so it is less than eightfold.
    assert 4.5 < capacity_tokens(GROUPS) / capacity_tokens(DEEPSEEK) < 8
    assert operators.kv_token_bytes(shard(GROUPS)) == operators.kv_token_bytes(shard(DEEPSEEK))


def test_attention_groups_slow_a_lone_request_and_speed_up_a_crowd():
    sliced = f"{DEEPSEEK} plan.ep=8"
    assert deployed(GROUPS).costs.prefill_s(4000) > deployed(sliced).costs.prefill_s(4000)
    assert step_s(GROUPS, 1) > step_s(sliced, 8)
    assert step_s(GROUPS, 32, 8000) < step_s(sliced, 256, 8000)


def test_deepep_matches_its_published_times():
    rows = measured.load("deepep").query("mode == 'low_latency'")
    fabric = Interconnect.of(scenario_of("deepseek_v3 hardware=h800_sxm topology.gpus=256")).fabric
    for row in rows.itertuples():
        size_bytes = row.tokens_per_rank * row.top_k * row.hidden * (2 if row.phase == "combine" else 1.03)
        assert deepep_low_latency_s(fabric, place(fabric, row.ep), size_bytes) == pytest.approx(
            row.time_us * US, rel=0.15
        )


def test_wide_experts_take_deepep_by_default():
    wide = f"{WIDE} plan.redundant_experts=32 workload.phase=decode serving_policy.max_sequences=18432"
    assert step_s(wide, 64) < step_s(f"{wide} software.expert_backend=gather_scatter", 64) / 2
    assert not exchanges.uses_deepep(scenario_of(GROUPS), shard(GROUPS))
    assert exchanges.uses_deepep(scenario_of(f"{GROUPS} software.dispatcher=deepep"), shard(GROUPS))


def test_two_batches_pay_only_where_traffic_outweighs_reading_the_weights_twice():
    wide = f"{WIDE} plan.redundant_experts=32 workload.phase=decode serving_policy.max_sequences=18432"
    overlap = "serving_policy.two_batch_overlap=true"
    assert step_s(f"{wide} {overlap}", 128, 4000) < step_s(wide, 128, 4000)
    assert step_s(f"{GROUPS} {overlap}", 32) > step_s(GROUPS, 32)
    assert step_s(f"{GROUPS} {overlap}", 31) == step_s(GROUPS, 31)


def test_redundant_experts_cost_memory_and_even_the_load():
    plain, spare = shard(GROUPS), shard(f"{GROUPS} plan.redundant_experts=32")
    added_bytes = operators.weight_bytes(spare) - operators.weight_bytes(plain)
    assert added_bytes == pytest.approx(58 * 4 * 3 * 7168 * 2048)
    assert 1 < served_imbalance(spare) < served_imbalance(plain)


def test_popular_experts_leave_others_unread():
    random = np.random.default_rng(0)
    popularity = random.gamma(4, size=(400, 256))
    visited = [len(set(random.choice(256, (64, 8), p=one / one.sum()).ravel())) for one in popularity]
    assert experts_read(256, 8, 64, load_cv=0.5) == pytest.approx(np.mean(visited), rel=0.02)
    assert experts_read(256, 8, 1, load_cv=0.5) == 8


def test_stages_split_the_memory_and_add_only_hops_to_a_pass():
    whole, staged = deployed("llama3_70b plan.tp=2"), deployed("llama3_70b plan.tp=2 plan.pp=4")
    assert staged.block_bytes == whole.block_bytes / 4
    assert 0.25 < staged.weight_bytes / whole.weight_bytes < 0.27
    pass_s = staged.costs.decode_s(1, 1000)
    assert 0 < pass_s - whole.costs.decode_s(1, 1000) < 3 * 30 * US
    assert pass_s / 4 < staged.costs.slowest_stage_s(pass_s, 1) < pass_s / 3


def test_a_window_beyond_the_context_is_full_attention():
    windowed = "llama3_8b model.sliding_layers=16 model.sliding_window="
    assert step_s(f"{windowed}8192", 64) == pytest.approx(step_s("llama3_8b", 64))
    assert capacity_tokens(f"{windowed}8192") == capacity_tokens("llama3_8b")
    assert step_s(f"{windowed}128", 64, 4000) < 0.8 * step_s("llama3_8b", 64, 4000)


def test_a_state_does_not_grow_and_speculation_keeps_copies():
    hybrid = shard("qwen3p5_397b_a17b plan.tp=8")
    state_bytes = operators.request_state_bytes(hybrid)
    assert state_bytes == pytest.approx(45 * 64 * 128 * 128 * 4 / 8, rel=0.03)
    assert operators.request_kv_bytes(hybrid, 1000) - state_bytes == 1000 * 15 * 2 * 256 * 2
    assert operators.request_state_bytes(shard(f"qwen3p5_397b_a17b plan.tp=8 {MTP}")) == 4 * state_bytes


def test_sparse_attention_reads_only_index_keys_for_more_context():
    sparse = "glm5 hardware=h200_sxm plan.tp=8 workload.precision=fp8"
    full = f"{sparse} model.index_top_k=0 model.index_heads=0"
    assert deployed(sparse).costs.context_token_s[16] < deployed(full).costs.context_token_s[16] / 2
    assert operators.kv_token_bytes(shard(sparse)) == 78 * (576 + 128) * 2


def test_gpt_oss_120b_fits_one_h100():
    assert 58 < deployed("gpt_oss_120b").weight_bytes / GIB < 65
    assert capacity_tokens("gpt_oss_120b") > 100_000


@pytest.mark.parametrize(("precision", "bits"), [("int4", 4.125), ("mxfp4", 4.25), ("nvfp4", 4.5)])
def test_on_hopper_four_bits_speed_up_only_what_is_memory_bound(precision, bits):
    narrow, model = f"llama3_8b workload.precision={precision}", NAMES.model("llama3_8b")
    layers = parameter_count(model) - model.end_parameters
    assert operators.weight_bytes(shard(narrow)) == pytest.approx(
        layers * bits / 8 + 2 * model.end_parameters
    )
    assert step_s(narrow, 1) < 0.7 * step_s("llama3_8b", 1)
    assert deployed(narrow).costs.prefill_s(4000) > deployed("llama3_8b").costs.prefill_s(4000)


def test_an_moe_model_in_int4_narrows_only_its_experts_unless_told():
    assert shard("kimi_k2 plan.tp=8 workload.precision=int4").quantized == "experts"
    assert shard("kimi_k2 plan.tp=8 workload.precision=int4 workload.quantized=all").quantized == "all"


def test_qwen3_235b_in_fp8_needs_ep_at_tp_8():
    sliced = shard("qwen3_235b_a22b plan.tp=8 workload.precision=fp8")
    assert sliced.cuts_fp8_blocks
    assert not replace(sliced, ep=2).cuts_fp8_blocks


def test_an_adapter_holds_its_rank_times_each_matrixs_sides():
    adapted = deployed("llama3_8b workload.adapters=100 serving_policy.max_adapters=4")
    sides = 2 * (4096 + 4096) + 2 * (4096 + 1024) + 3 * (4096 + 14336)
    assert adapted.adapter_bytes == 32 * 16 * sides * 2
    assert adapted.weight_bytes - deployed("llama3_8b").weight_bytes == pytest.approx(
        4 * adapted.adapter_bytes, abs=32
    )
    assert 1 < adapted.costs.adapter_s / (adapted.adapter_bytes / 3.35e12) < 1.5
    assert adapted.costs.decode_s(8, 8000) > step_s("llama3_8b", 8)


def test_the_engines_own_all_reduce_beats_nccl_only_on_small_messages():
    scenario, tokens = scenario_of(words := "llama3_70b plan.tp=8"), np.array([4, 8192])
    links = Interconnect.of(scenario)
    own_s = exchanges.all_reduces(scenario, links, shard(words), tokens).time_s / 160
    small, large = own_s / transfer_time_s(links, "all_reduce", tokens * 8192 * 2, place(links.fabric, 8))
    assert small < 0.6
    assert large == pytest.approx(1)


def test_security_never_speeds_up_the_traffic_to_experts():
    wide = "deepseek_v3 topology.gpus=16 plan.tp=16 plan.ep=16 plan.attention_dp=16"
    for mode in ("link_gcm", "co_encryption"):
        assert step_s(f"{wide} security={mode}", 32) > step_s(wide, 32)


def test_a_short_prompt_waits_for_the_host_unless_it_is_in_a_graph():
    eager, graphed = (
        deployed(f"qwen3_30b_a3b plan.tp=4 software.graph_tokens={most}").costs for most in (0, 512)
    )
    assert eager.prefill_s(32) == eager.prefill_s(64) == eager.launch_s[64] > 1.5 * graphed.prefill_s(64)
    assert eager.prefill_s(8000) == graphed.prefill_s(8000) > eager.launch_s[8000]


def test_a_b200_decodes_a_small_batch_faster_than_an_h200():
    words = "llama3_70b plan.tp=8 workload.precision=fp8 software=trtllm hardware="
    assert step_s(f"{words}b200", 4) < step_s(f"{words}h200_sxm", 4)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (f"{DEEPSEEK} plan.attention_dp=3", "attention_dp=3 must divide tp=8"),
        ("llama3_8b plan.attention_dp=2", "llama3_8b is dense"),
        (WIDE, "Try plan.redundant_experts=32"),
        (f"{DEEPSEEK} plan.redundant_experts=8", "need plan.ep > 1"),
        (f"{DEEPSEEK} serving_policy.two_batch_overlap=true", "needs plan.attention_dp above 1"),
        ("llama3_8b plan.prefill.tp=3", "Lower plan.prefill.tp"),
    ],
)
def test_an_impossible_layout_is_refused_with_its_fix(words, cause):
    with pytest.raises(InputError, match=cause):
        deployed(words)


@pytest.mark.parametrize(("settings", "kernels"), [("tp=1", 0), ("tp=16", 0), ("tp=8", 2 * 2 * 80)])
def test_a_fused_all_reduce_saves_the_norm_and_the_cast_after_it_inside_a_server(settings, kernels):
    apart, fused = (
        deployed(f"llama3_70b workload.precision=fp8 plan.{settings} software.fuses_all_reduce={one}").costs
        for one in ("false", "true")
    )
    assert (apart.work.launched.table - fused.work.launched.table)[0, -1] == kernels
    assert (fused.decode_s(4, 4000) < apart.decode_s(4, 4000)) == (kernels > 0)


def test_a_first_token_waits_for_the_next_guesses_only_where_batches_are_mixed():
    def added_s(software):
        drafted = (
            f"llama3_8b software={software} serving_policy.draft.method=eagle3 serving_policy.draft.tokens="
        )
        one, four = (deployed(f"{drafted}{guesses}").costs for guesses in (1, 4))
        return four.prefill_s(4000) - one.prefill_s(4000), one.fit.draft_s

    mixed_s, draft_s = added_s("vllm")
    assert mixed_s > 3 * draft_s
    assert added_s("sglang")[0] == pytest.approx(0)


def test_only_an_fp8_cache_and_unpacked_mxfp4_experts_pay_for_their_kernels():
    def amounts(settings):
        tables = deployed(f"gpt_oss_120b plan.tp=4 {settings}").costs.work
        return tables.context_token.table[work.NARROW_CACHE, 0] > 0, tables.by_tokens.table[
            work.MXFP4_LAYERS, 0
        ]

    assert amounts("hardware=h200_sxm") == (False, 36)
    assert amounts("hardware=h200_sxm workload.precision=bf16 workload.kv_dtype=fp8") == (True, 0)
    assert amounts("hardware=b200") == (False, 0)
