"""Prefix caching, its lower tiers, and the routers."""

from pathlib import Path

import numpy as np
import pytest

from rackcast.models.parallel.paths import DISK_LATENCY_S
from rackcast.models.serving.arrivals import replay, rounding_s
from rackcast.models.serving.engine.prefix_cache import BlockStore, PrefixCache, block_runs
from rackcast.models.serving.summary import summarise
from rackcast.models.specs.serving import ServingPolicy, ServingWorkload
from rackcast.models.units import GIB

SMALL = {"model": "small"}
CHAT = SMALL | {"rate_per_s": 4, "input_tokens": 600, "output_tokens": 20}


def prompt(arrival_s, *pieces, outputs=5):
    """Pieces of (label, end)."""
    return arrival_s, pieces[-1][1], outputs, pieces


def test_a_prompt_reuses_whole_blocks_and_always_computes_its_last_token(ran, table):
    requests = table(
        prompt(0, (0, 100), (1, 320)),
        prompt(1, (0, 100), (2, 320)),
        prompt(2, (0, 100), (1, 320)),
        prompt(3, (3, 100), (1, 320)),  # the same text after another start
    )
    run = ran([SMALL], recorded=requests)
    assert run.log.cached_tokens == [0, 96, 304, 0]
    costs, rows = run.deployments[0].costs, run.stretches
    attention_s = costs.prefill_floor_s + costs.chunk_attention_s(96, 224)
    assert rows.prefill_attention_s[rows.tokens == 224] == pytest.approx([attention_s])
    assert np.ptp(np.subtract(run.log.finish_s, run.log.first_token_s)) < 1e-9  # decodes read it all


@pytest.mark.parametrize(
    "sharing",
    [
        {"prefix_tokens": 400, "prefix_groups": 3},
        {"distinct_prompts": 5},
        {"turns": 3, "think_s": 0.5},
        {"prefix_hit_rate": 0.4},
    ],
    ids=str,
)
def test_hits_and_computed_tokens_make_up_the_prompts(ran, sharing):
    run, off = (ran([CHAT], workload=sharing, prefix_cache=is_on) for is_on in (True, False))
    rows, prompt_tokens = run.stretches, run.requests.input_tokens.sum()
    assert sum(run.log.cached_tokens) + (rows.tokens - rows.decodes) @ rows.iterations == prompt_tokens
    assert summarise(run)["prefix_hit_rate"] == sum(run.log.cached_tokens) / prompt_tokens > 0.39
    assert summarise(off)["prefix_hit_rate"] == 0
    assert summarise(run)["ttft_mean_ms"] < summarise(off)["ttft_mean_ms"]


def test_a_cache_that_nothing_hits_changes_no_time(ran):
    on, off = (
        ran([CHAT], workload={"distinct_prompts": 2**31}, prefix_cache=is_on) for is_on in (True, False)
    )
    assert on.log.finish_s == off.log.finish_s


def test_shared_blocks_count_once(toy, table):
    run = toy([SMALL], recorded=table(*(prompt(0, (0, 320), (1 + n, 330), outputs=400) for n in range(4))))
    run.cluster.run(until_s=1)
    replica = run.cluster.replicas[0]
    context_blocks = sum(
        -(-(330 + replica.batch.step + 1 - one.joined_step) // 16) for one in replica.running
    )
    assert len(replica.running) == 4
    assert replica.kv.blocks == context_blocks - 3 * 20


def test_the_least_recently_used_blocks_go_first_and_from_the_tail():
    store = BlockStore()
    store.keep([(1, 10), (2, 10), (3, 10)])
    store.keep([(1, 10)])
    store.trim(14)
    assert dict(store.held) == {3: 4, 1: 10}


def test_running_requests_push_idle_blocks_out_and_the_host_tier_keeps_them(toy, ran, table):
    room = toy([SMALL]).cluster.replicas[0].most_tokens
    requests = table(prompt(0, (0, 4000)), prompt(10, (1, room - 1004)), prompt(900, (0, 4000), (2, 4100)))
    plain, tiered = (ran([SMALL], recorded=requests, host_cache_gib=gib) for gib in (0, 64))
    assert plain.log.cached_tokens[2] == pytest.approx(1000, abs=48)
    assert tiered.log.cached_tokens[2] == 4000
    loaded_tokens = tiered.log.counts["host_hit_tokens"]
    assert loaded_tokens == 4000 - plain.log.cached_tokens[2]
    deployment, price = tiered.deployments[0], tiered.cluster.context.links.paths.prices["host"]
    load_s = price.time_s(loaded_tokens // 16 * deployment.block_bytes)
    assert tiered.stretches.start_s[tiered.stretches.tokens == 100] == pytest.approx([900 + load_s])
    assert tiered.log.first_token_s[2] < plain.log.first_token_s[2]


def test_a_disk_hit_waits_for_the_disk_and_then_for_the_link(toy, ran, table):
    replica = toy([SMALL]).cluster.replicas[0]
    room, block_bytes = replica.most_tokens, replica.kv.block_bytes
    requests = table(prompt(0, (0, 4000)), prompt(10, (1, room - 4)), prompt(900, (0, 4000), (2, 4100)))
    host = {"host_cache_gib": (room // 16 + 100) * block_bytes / GIB}  # 100 blocks of the first prompt stay
    run = ran([SMALL], recorded=requests, **host, disk_cache_gib=64, disk_gb_per_s=2)
    assert ran([SMALL], recorded=requests, **host).log.cached_tokens[2] == 1600
    assert run.log.cached_tokens[2] == 4000
    loaded = 250 - ran([SMALL], recorded=requests).log.cached_tokens[2] // 16
    assert (run.log.counts["host_hit_tokens"], run.log.counts["disk_hit_tokens"]) == (
        16 * loaded - 2400,
        2400,
    )
    links = run.cluster.context.links
    load_s = (
        DISK_LATENCY_S + 150 * block_bytes / 2e9 + links.paths.prices["host"].time_s(loaded * block_bytes)
    )
    assert run.stretches.start_s[run.stretches.tokens == 100] == pytest.approx([900 + load_s])
    assert summarise(run)["disk_hit_rate"] == 2400 / run.requests.input_tokens.sum()
    # Each block went down once: what the disk gave back was not copied from the GPU again.
    assert links.carried_bytes["copy_out", 0] / block_bytes == pytest.approx(250 + room // 16 + 6, abs=1)


def test_a_disk_that_falls_behind_misses_what_the_host_has_evicted(ran):
    tenant, load = CHAT | {"rate_per_s": 10}, {"distinct_prompts": 10**6, "duration_s": 20}
    slow, fast = (
        ran([tenant], workload=load, host_cache_gib=0.2, disk_cache_gib=64, disk_gb_per_s=rate)
        for rate in (0.1, 10)
    )
    (slow_disk, fast_disk), block_bytes = (
        [run.cluster.replicas[0].cache.lower[1] for run in (slow, fast)],
        slow.deployments[0].block_bytes,
    )
    assert slow_disk.blocks * block_bytes == pytest.approx(0.1e9 * slow.duration_s, rel=0.1)
    assert fast_disk.blocks == pytest.approx(len(fast.requests) * (620 // 16), rel=0.02)


def test_a_host_tier_may_be_sized_by_the_gpus_cache(toy):
    replica = toy([CHAT], workload={"turns": 2}, host_cache_ratio=2).cluster.replicas[0]
    assert [tier.most_blocks for tier in replica.cache.lower] == [2 * replica.most_blocks]


@pytest.mark.parametrize(("busy_tokens", "chosen"), [(0, [0, 0, 0]), (800, [0, 0, 1]), (1400, [0, 1, 1])])
def test_the_router_credits_a_hit_by_its_tier(toy, table, busy_tokens, chosen):
    """Of 100 blocks, the GPU saves 100, the host 75 and the disk 25, against the load beside them."""
    found = []
    for depth in range(3):
        requests, tiers = table(prompt(0, (0, 1600))), {"host_cache_gib": 8, "disk_cache_gib": 8}
        run = toy([SMALL | {"replicas": 2}], gpus=2, recorded=requests, router="cache_aware", **tiers)
        first = run.cluster.replicas[0]
        [first.cache.idle, *first.cache.lower][depth].keep(block_runs(run.requests.segments[0][:-1], 16))
        first.kv.resize(busy_tokens // 16)
        found.append(run.cluster.router.pools[0].choose(0, 1600).index)
    assert found == chosen


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"disk_cache_gib": 8}, "through the host"),
        ({"host_cache_gib": 8, "host_cache_ratio": 2}, "only one"),
        ({"host_cache_ratio": 2, "prefix_cache": False}, "needs prefix_cache"),
    ],
)
def test_tiers_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        ServingPolicy(**settings)


def test_state_layers_resume_only_where_a_state_was_saved(toy, ran, table):
    model = toy([SMALL]).scenario.model.changed(sliding_window=64, sliding_layers=4)
    requests = table(
        *(prompt(n, (0, 320), (1 + n, 400)) for n in range(3)), prompt(3, (0, 320), (1, 400), (9, 500))
    )
    assert ran([{}], recorded=requests).log.cached_tokens == [0, 320, 320, 400]
    # The second request finds the shared blocks without a state, and saves one there.
    assert ran([{}], recorded=requests, top={"model": model}).log.cached_tokens == [0, 0, 320, 400]


def test_a_chat_sends_its_history_after_the_answer_and_a_pause(toy, ran):
    roomy = {"hardware": toy([CHAT]).scenario.hardware.changed(hbm_gib=512)}
    run = ran([CHAT], workload={"turns": 3, "think_s": 2.0, "requests": 300}, top=roomy)
    inputs, cached, arrival_s, finish_s = (
        np.reshape(one, (-1, 3))
        for one in (run.requests.input_tokens, run.log.cached_tokens, run.log.arrival_s, run.log.finish_s)
    )
    assert (inputs == [600, 1220, 1840]).all()
    assert (cached == [0, 608, 1232]).all()
    pauses_s = arrival_s[:, 1:] - finish_s[:, :-1]
    assert pauses_s.min() > 0
    assert pauses_s.mean() == pytest.approx(2, rel=0.2)
    assert 300 / arrival_s[:, 0].max() == pytest.approx(4, rel=0.25)


def test_a_client_finishes_its_chat_before_it_starts_another(ran):
    log = ran([CHAT], workload={"turns": 2, "think_s": 1.0, "concurrency": 1, "requests": 6}).log
    assert (np.array(log.arrival_s[1:]) >= log.finish_s[:-1]).all()
    assert log.arrival_s[2] == log.finish_s[1]


def test_a_warm_cache_has_the_prefixes_but_no_new_prompt(ran):
    run = ran([CHAT], workload={"prefix_tokens": 400, "prefix_groups": 2, "warm_cache": True})
    assert set(run.log.cached_tokens) == {400}


def test_cache_aware_routing_keeps_a_prefix_on_one_replica(ran):
    tenant = SMALL | {"rate_per_s": 3, "input_tokens": 2100, "output_tokens": 5, "replicas": 4}
    sharing = {"prefix_tokens": 2000, "prefix_groups": 40, "requests": 400}
    rates = {
        router: summarise(ran([tenant], gpus=4, workload=sharing, router=router))["prefix_hit_rate"]
        for router in ("cache_aware", "round_robin", "random")
    }
    assert rates["cache_aware"] > 0.75 > 0.5 > max(rates["round_robin"], rates["random"])


@pytest.mark.parametrize("router", ["cache_aware", "random"])
def test_without_sharing_a_router_only_balances_load(ran, router):
    run = ran([CHAT | {"rate_per_s": 40, "replicas": 4}], gpus=4, router=router)
    counts = np.bincount(run.log.replica)
    assert counts / counts.mean() == pytest.approx(1, abs=0.05 if router == "cache_aware" else 0.3)
    assert not any(run.log.cached_tokens)


def test_rounded_arrivals_are_spread_over_their_step(table):
    recorded = table(*((time_s, 10, 10) for time_s in (0, 0, 0, 3, 6, 6, 30, 30)))
    spread = replay(ServingWorkload(trace="given", spread_arrivals=True), recorded)
    assert (rounding_s(recorded.arrival_s), rounding_s(spread.arrival_s)) == (3, 0)
    assert list(spread.arrival_s) == [0, 1, 2, 3, 6, 7.5, 30, 31.5]


@pytest.fixture(scope="module")
def mooncake(samples):
    from rackcast.traces.request_traces import as_requests, read_request_table

    frame, _ = read_request_table(Path(samples) / "requests" / "mooncake_conversation.jsonl", True)
    return replay(ServingWorkload(), as_requests(frame))


@pytest.mark.parametrize(("tokens", "hit_rate"), [(1_024_000, 0.055), (10_240_000, 0.293), (10**10, 0.374)])
def test_one_pooled_cache_has_the_known_hit_rates_on_mooncakes_trace(mooncake, tokens, hit_rate):
    cache, hits = PrefixCache(16, 0), 0
    for segments, length in zip(mooncake.segments, mooncake.input_tokens.tolist(), strict=True):
        hits += cache.hit_tokens(runs := block_runs(segments[:-1], 16), length)
        cache.pin(runs)
        cache.fill(runs, length)
        cache.unpin(runs)
        cache.idle.trim(tokens // 16)
    # Those rates charge a prompt's last block of 512 in full, and so hold a little less.
    assert hits / mooncake.input_tokens.sum() == pytest.approx(hit_rate, abs=0.005)
