"""Features on shared GPUs, under offloading, and with each other."""

from dataclasses import replace

import numpy as np
import pytest

from rackcast.models.serving.operators import request_kv_bytes
from rackcast.models.serving.summary import summarise

SMALL, MOE = {"model": "small"}, {"model": "moe", "tp": 2, "ep": 2}
CHAT = {"rate_per_s": 4, "input_tokens": 400, "input_cv": 0.7, "output_tokens": 40}
POOLS = {"plan": {"prefill": {"replicas": 1}}}
SGLANG = {"software": {"decode_reserve_tokens": 512, "mixes_batches": False}}
GROUPS = {"plan": {"attention_dp": 2}}
ENGINES = pytest.mark.parametrize("engine", [{}, SGLANG], ids=["vllm", "sglang"])


def moves(run, kind):
    return [move for move in run.log.moves if move.kind == kind]


@pytest.fixture(scope="module")
def deep_moe(toy):
    """Of which two don't fit on the same pair of GPUs."""
    return {"model": toy([MOE], gpus=2).deployments[0].service.shard.model.changed(layers=28)}


@pytest.mark.parametrize("policy", ["static", "elastic", "peer_offload"])
def test_pools_that_need_not_share_run_as_on_dedicated_gpus(ran, policy):
    apart, shared = (ran([SMALL | CHAT], one, 2, top=POOLS) for one in ("dedicated", policy))
    assert shared.log.finish_s == apart.log.finish_s


def test_pools_on_one_gpu_hand_over_through_its_memory(ran, table):
    run = ran([SMALL], "elastic", recorded=table((0, 900, 5)), top=POOLS)
    decode = run.deployments[0]
    copy_s = 2 * request_kv_bytes(decode.service.shard, 900) / decode.costs.hbm_bytes_per_s
    expected_s = decode.prefill.costs.prefill_s(900) + decode.costs.fit.handoff_s + copy_s
    assert run.log.first_token_s[0] == pytest.approx(expected_s)
    assert not run.cluster.context.links.carried_bytes


@ENGINES
def test_a_prompt_that_one_gpu_cannot_hold_twice_goes_through_the_host(toy, ran, table, engine):
    tokens = toy([SMALL], "elastic", top=POOLS).cluster.replicas[0].most_tokens * 2 // 3
    run = ran([SMALL], "elastic", recorded=table(*[(0, tokens, 5)] * 3), top=POOLS | engine)
    result, carried = summarise(run), run.cluster.context.links.carried_bytes
    assert (result["finished"], result["kv_staged_share"], result["preemptions"]) == (3, 1, 0)
    kv_bytes = 3 * request_kv_bytes(run.deployments[0].service.shard, tokens)
    assert (carried["copy_out", 0], carried["copy_in", 0]) == pytest.approx((kv_bytes, kv_bytes), rel=0.002)
    assert run.stretches.tokens[run.rows_of(run.pools[0])].sum() == 3 * tokens


@ENGINES
def test_pools_whose_weights_do_not_fit_together_take_turns(ran, engine):
    run = ran([CHAT | {"model": "large"}], "host_offload", top=POOLS | engine)
    assert np.isfinite(run.log.finish_s).all()
    assert {move.replica for move in moves(run, "wake")} == {0, 1}


def test_a_computed_prompt_gives_way_to_an_older_chat_that_its_promise_keeps_out(ran, table):
    def chatted(pause_s):
        requests = table((0, 100, 2), (0, 1900, 2), (10, 400, 2))
        requests = replace(requests, pause_s=np.array([np.nan, pause_s, np.nan]))
        return ran([{"model": "large"}], "host_offload", recorded=requests, reserves_output=True, top=POOLS)

    apart = chatted(100)
    begun_s = apart.stretches.start_s[apart.stretches.start_s > 10].min()
    run = chatted(
        begun_s + 1e-3 - apart.log.finish_s[0]
    )  # the second turn comes while the third row computes
    assert np.isfinite(run.log.finish_s).all()


def test_among_neighbours_prefill_stays_near_the_decode_pool(toy, table):
    def computed_ahead(policy, gpus):
        run = toy([SMALL], policy, gpus, recorded=table(*[(0, 200, 2000)] * 20), max_sequences=1, top=POOLS)
        run.cluster.run(until_s=8)
        return max(replica.untaken_tokens for replica in run.cluster.replicas)

    assert 512 < computed_ahead("elastic", 1) <= 2 * 512 + 200 < computed_ahead("dedicated", 2) == 19 * 200


@pytest.mark.parametrize("prompt", [100, 1300])
def test_a_lone_request_passes_every_stage_of_its_group(ran, table, prompt):
    run = ran([MOE], gpus=8, recorded=table((0, prompt, 40)), top={"plan": {"attention_dp": 2, "pp": 4}})
    costs, log = run.deployments[0].costs, run.log
    idle_peer_s = costs.shared_s[2] - costs.shared_s[1]
    decodes_s = sum(costs.decode_s(1, prompt + step) - idle_peer_s for step in range(39))
    assert log.finish_s[0] - log.first_token_s[0] == pytest.approx(decodes_s)
    assert log.first_token_s[0] == pytest.approx(costs.prefill_s(prompt), rel=0.12)


def test_saturated_groups_run_at_the_pace_of_their_slowest_stage(ran, table):
    plan = {"plan": {"attention_dp": 2, "pp": 3}}
    run = ran([MOE], gpus=6, recorded=table(*[(0, 1, 101)] * 60), max_sequences=60, top=plan)
    costs, result = run.deployments[0].costs, summarise(run)
    stage_s = costs.slowest_stage_s(costs.decode_s(10, 10 * 50.5), 10)
    assert result["tpot_mean_ms"] == pytest.approx(1000 * 3 * stage_s, rel=1e-3)
    assert result["itl_mean_ms"] == pytest.approx(result["tpot_mean_ms"])


@pytest.mark.parametrize("policy", ["host_offload", "peer_offload"])
def test_groups_sleep_and_wake_as_one(ran, deep_moe, policy):
    tenant = CHAT | {"tp": 2, "ep": 2, "rate_per_s": 0.5}
    run = ran([tenant] * 2, policy, 2, top=GROUPS | deep_moe)
    assert np.isfinite(run.log.finish_s).all()
    assert len(moves(run, "wake")) == len(moves(run, "evict")) > 1
    assert {move.size_bytes for move in moves(run, "evict")} == {2 * run.deployments[0].weight_bytes}
    for gpu in (0, 1):
        loaded_bytes = len(moves(run, "wake")) * run.deployments[0].weight_bytes
        assert run.cluster.context.links.carried_bytes["copy_in", gpu] == pytest.approx(loaded_bytes)


def test_groups_leave_crowded_gpus_as_one(ran):
    busy = MOE | {"rate_per_s": 6, "input_tokens": 100, "output_tokens": 100, "slo_tpot_ms": 12}
    tenants, load = [busy, busy | {"rate_per_s": 0.01}, busy], {"duration_s": 30}
    stay, move = (
        ran(tenants, "elastic", 4, workload=load, top=GROUPS, coordinated=False, migration=is_on)
        for is_on in (False, True)
    )
    (moved,) = move.log.moves
    assert [group.gpus for group in move.cluster.replicas[moved.replica].team] == [range(2, 3), range(3, 4)]
    assert moved.size_bytes == 2 * move.deployments[0].weight_bytes
    assert summarise(move)["tpot_mean_ms"] < 0.8 * summarise(stay)["tpot_mean_ms"]


@pytest.mark.parametrize("pp", [1, 2])
@pytest.mark.parametrize(("tokens", "is_split"), [(200, False), (512, True)])
def test_a_step_with_a_prompt_is_split_in_two_only_from_512_tokens(ran, table, pp, tokens, is_split):
    plan, requests = {"plan": {"attention_dp": 2, "pp": pp}}, table((0, tokens, 1), (0, tokens, 1))
    plain, overlapped = (
        ran([MOE], gpus=4, recorded=requests, top=plan, token_budget=1024, two_batch_overlap=is_on)
        for is_on in (False, True)
    )
    assert (overlapped.log.first_token_s != pytest.approx(plain.log.first_token_s)) == is_split
