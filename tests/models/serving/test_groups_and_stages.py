"""Attention groups, pipelines, layers that keep a window or a state, and the context limit."""

import numpy as np
import pytest

from rackcast.models.serving.run import simulate, traffic_of
from rackcast.models.serving.summary import summarise
from rackcast.pipeline.serving import simulate_serving

SMALL, MOE = {"model": "small"}, {"model": "moe", "tp": 4, "ep": 4}


def plan(**keys):
    return {"plan": keys}


def test_one_attention_group_is_no_attention_dp(ran):
    tenant = MOE | {"rate_per_s": 5}
    assert summarise(ran([tenant], gpus=4, top=plan(attention_dp=1))) == summarise(ran([tenant], gpus=4))


def test_a_lone_request_takes_its_groups_step_and_gains_nothing(ran, table):
    plain, grouped = (
        ran([MOE], gpus=4, recorded=table((0, 300, 50)), top=plan(attention_dp=n)) for n in (1, 4)
    )
    costs = grouped.deployments[0].costs
    assert grouped.log.first_token_s[0] == pytest.approx(costs.prefill_s(300))
    assert grouped.log.first_token_s[0] > plain.log.first_token_s[0]
    assert grouped.duration_s > plain.duration_s


def test_groups_step_together_so_one_prefill_delays_all(ran, table):
    first = (0, 10, 200)
    alone, beside = (
        ran([MOE], gpus=4, recorded=table(*rows), top=plan(attention_dp=4))
        for rows in ([first], [first, (0.1, 2000, 1)])
    )
    assert beside.log.replica == [0, 1]
    rows = beside.stretches
    assert all(
        (rows.end_s[rows.replica == group] == rows.end_s[rows.replica == 0]).all() for group in range(4)
    )
    step_s = alone.duration_s / 200
    prefill_s = beside.deployments[0].costs.prefill_s(2000)
    assert beside.log.finish_s[0] - alone.log.finish_s[0] == pytest.approx(prefill_s - 4 * step_s, rel=0.1)


def test_a_latent_cache_grows_nearly_with_the_groups(scenario):
    def capacity_tokens(groups):
        layout = (
            "model=deepseek_v3",
            "hardware=h200_sxm",
            "plan.tp=16",
            "plan.ep=16",
            f"plan.attention_dp={groups}",
        )
        result = simulate_serving(scenario("workload=serving", "workload.requests=1", *layout))
        return result["pools"][0]["kv_capacity_tokens"]

    assert 12 < capacity_tokens(16) / capacity_tokens(1) < 16


@pytest.mark.parametrize("prompt", [100, 512, 1024, 1300, 3000])
def test_a_lone_request_passes_every_stage_and_its_chunks_follow_each_other(ran, table, prompt):
    whole, staged = (ran([SMALL], gpus=4, recorded=table((0, prompt, 40)), top=plan(pp=pp)) for pp in (1, 4))
    costs, log = staged.deployments[0].costs, staged.log
    decodes_s = log.finish_s[0] - log.first_token_s[0]
    assert decodes_s == pytest.approx(sum(costs.decode_s(1, prompt + step) for step in range(39)))
    assert decodes_s > whole.log.finish_s[0] - whole.log.first_token_s[0]
    assert log.first_token_s[0] == pytest.approx(costs.prefill_s(prompt), rel=0.12)
    assert (log.first_token_s[0] < whole.log.first_token_s[0]) == (prompt > 512)


def test_a_saturated_pipeline_runs_at_the_pace_of_its_slowest_stage(ran, table):
    run = ran(
        [SMALL], gpus=3, recorded=table(*[(0, 1, 101)] * 30), top=plan(pp=3)
    )  # stages of 3, 3 and 2 layers
    costs, result = run.deployments[0].costs, summarise(run)
    stage_s = costs.slowest_stage_s(costs.decode_s(10, 10 * 50.5), 10)
    assert result["tpot_mean_ms"] == pytest.approx(1000 * 3 * stage_s, rel=1e-3)
    assert result["itl_mean_ms"] == pytest.approx(result["tpot_mean_ms"])
    assert 3 * stage_s > costs.decode_s(10, 10 * 50.5)


@pytest.mark.parametrize(("keys", "fetches"), [({"pp": 2}, 2), ({"attention_dp": 2, "ep": 2}, 1)], ids=str)
def test_stages_and_groups_wait_for_their_offloaded_layers(toy, ran, table, keys, fetches):
    model = toy([MOE], gpus=4).deployments[0].service.shard.model.changed(layers=64)
    run = ran([{}], gpus=2, recorded=table((0, 10, 21)), top=plan(**keys) | {"model": model}, offload="host")
    weights, price = run.cluster.replicas[0].weights, run.cluster.context.links.paths.prices["host"]
    stream_s = weights.offloaded * price.time_s(weights.layer_bytes)
    assert weights.offloaded > 10
    assert run.log.finish_s[0] - run.log.first_token_s[0] == pytest.approx(20 * fetches * stream_s)


def test_a_short_prompt_in_a_group_pays_for_its_launches_once(scenario):
    layout = ("model=qwen3_30b_a3b", "plan.attention_dp=2", "plan.ep=2", "workload.input_tokens=600")
    asked = scenario("workload=serving", "workload.requests=1", *layout)
    run = simulate(asked, traffic_of(asked, {}))
    assert run.stretches.busy_s[0] == pytest.approx(run.deployments[0].costs.prefill_s(600))


def test_a_window_beyond_the_context_is_full_attention(toy, ran):
    tenant, model = {"input_tokens": 300, "output_tokens": 40, "rate_per_s": 5}, toy([SMALL]).scenario.model
    full, windowed = (
        ran([tenant], top={"model": one})
        for one in (model, model.changed(sliding_window=10**6, sliding_layers=4))
    )
    np.testing.assert_allclose(windowed.log.finish_s, full.log.finish_s, rtol=1e-3)
    assert summarise(windowed)["memory_gib"] == pytest.approx(summarise(full)["memory_gib"], rel=1e-3)


def test_what_a_request_holds_for_its_windows_does_not_grow(toy, table):
    model = toy([SMALL]).scenario.model

    def held_bytes(one, tokens):
        run = toy([{}], recorded=table((0, tokens, 10)), top={"model": one})
        run.cluster.run(until_s=1e-9)
        kv = run.cluster.replicas[0].kv
        return kv.blocks * kv.block_bytes

    windowed = model.changed(sliding_window=128, sliding_layers=6)
    token_bytes = held_bytes(model, 2048) / 2048
    for tokens in (2048, 4096):
        assert held_bytes(windowed, tokens) == pytest.approx(
            token_bytes * (tokens / 4 + 128 * 3 / 4), rel=0.02
        )


def test_a_short_request_among_long_ones_holds_only_its_own_tokens(toy, table):
    model = toy([SMALL]).scenario.model
    windowed = model.changed(sliding_window=1024, sliding_layers=6)
    runs = [
        toy([{}], recorded=table((0, 160, 1), (9, 6000, 1)), top={"model": one}) for one in (model, windowed)
    ]
    for run in runs:
        run.cluster.context.events.at(1e-9, 0, lambda: None)
        run.cluster.run(until_s=1e-9)
    full, short = (run.cluster.replicas[0].kv for run in runs)
    assert runs[1].deployments[0].state_blocks > 100
    assert short.blocks * short.block_bytes == full.blocks * full.block_bytes > 0


@pytest.mark.parametrize(("is_async", "chunks"), [(False, 1), (True, 2)])
def test_room_is_kept_for_each_chunk_that_is_passing_through_the_windows(toy, table, is_async, chunks):
    model, top = toy([SMALL]).scenario.model, {"software": {"async_scheduling": is_async}}
    full, windowed = (
        toy([{}], recorded=table((0, 2048, 10)), top=top | {"model": one}, memory_share=1).cluster
        for one in (model, model.changed(sliding_window=128, sliding_layers=6))
    )
    token_bytes = full.replicas[0].kv.block_bytes / 16
    kept_bytes = full.pools[0].capacity_bytes - windowed.pools[0].capacity_bytes
    assert kept_bytes == chunks * 512 * token_bytes * 6 / 8


def test_a_request_past_the_context_limit_is_rejected(toy, ran, table):
    model = toy([SMALL]).scenario.model.changed(max_context=1000)
    result = summarise(ran([{}], recorded=table((0, 900, 100), (0, 900, 101)), top={"model": model}))
    assert (result["finished"], result["rejected"], result["output_tokens"]) == (1, 1, 100)
    assert "context limit of 1,000 tokens" in result["warnings"][0]
    assert not any("KV holds" in warning for warning in result["warnings"])
