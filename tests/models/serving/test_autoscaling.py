"""Replicas that start and stop with the load."""

import numpy as np
import pytest

from rackcast.models.serving.summary import summarise

SURGE = {
    "model": "small",
    "input_tokens": 500,
    "output_tokens": 40,
    "rate_per_s": 1,
    "rate_steps": [(40, 40), (120, 1)],
    "slo_tpot_ms": 60,
}
SCALE = {"max_replicas": 8, "interval_s": 10, "start_s": 15}
QUICK = {"max_replicas": 8, "interval_s": 5, "start_s": 2}
QUIET = {"model": "small", "rate_per_s": 0.3, "input_tokens": 50, "output_tokens": 10}
SHARINGS = ("dedicated", "elastic")


@pytest.fixture(scope="module")
def surge(ran):
    return ran([SURGE], workload={"duration_s": 200}, autoscale=SCALE)


def times_s(run, state):
    return {one.replica: one.time_s for one in reversed(run.log.scalings) if one.state == state}


def test_a_new_replica_serves_only_after_its_start_up(surge):
    ordered_s = times_s(surge, "starting")
    assert min(ordered_s.values()) == 50
    for replica, time_s in ordered_s.items():
        assert surge.stretches.start_s[surge.stretches.replica == replica].min(initial=np.inf) >= time_s + 15


def test_once_they_have_started_and_the_queue_has_gone_the_targets_are_met(ran):
    run = ran(
        [SURGE | {"rate_steps": [(0, 40)], "replicas": 8}], workload={"duration_s": 100}, autoscale=SCALE
    )
    result = summarise(run)
    assert result["slo_attainment"] >= 0.99
    assert result["mean_gpus"] < 7


def test_starting_and_draining_replicas_are_billed(surge):
    begun_s, stopped_s = times_s(surge, "serving") | times_s(surge, "starting"), times_s(surge, "off")
    assert len(stopped_s) == len(begun_s) - 1 > 0
    for replica, time_s in stopped_s.items():
        assert time_s >= surge.stretches.end_s[surge.stretches.replica == replica].max(initial=0)
    gpu_s = sum(stopped_s.get(replica, surge.duration_s) - time_s for replica, time_s in begun_s.items())
    result = summarise(surge)
    assert result["mean_gpus"] == pytest.approx(gpu_s / surge.duration_s)
    assert result["mean_gpus"] < result["peak_gpus"] == len(begun_s)
    assert result["finished"] == result["requests"]


def test_a_slower_start_misses_more_targets(ran, surge):
    slow = ran([SURGE], workload={"duration_s": 200}, autoscale=SCALE | {"start_s": 50})
    assert summarise(slow)["slo_attainment"] < summarise(surge)["slo_attainment"]


def test_a_new_replica_has_an_empty_cache(ran):
    sharing = {"duration_s": 100, "prefix_tokens": 64, "warm_cache": True}
    run = ran([SURGE], workload=sharing, autoscale=SCALE)
    missed = [replica for replica, hit in zip(run.log.replica, run.log.cached_tokens, strict=True) if not hit]
    assert sorted(missed) == sorted(set(run.log.replica) - {0}) != []


def test_each_pool_follows_its_own_load(ran):
    tenant = SURGE | {"input_tokens": 1500, "output_tokens": 2, "rate_steps": [(0, 20)]}
    run = ran(
        [tenant], workload={"duration_s": 40}, autoscale=SCALE, top={"plan": {"prefill": {"replicas": 1}}}
    )
    assert {run.cluster.replicas[replica].role for replica in times_s(run, "starting")} == {"prefill"}


def test_a_long_silence_takes_no_decisions(ran, table):
    run = ran([SURGE], recorded=table((0, 10, 5), (3e7, 10, 5)), autoscale=SCALE | {"interval_s": 1})
    assert summarise(run)["finished"] == 2


@pytest.mark.parametrize("policy", ["static", "elastic", "peer_offload"])
def test_a_tenant_with_no_neighbour_scales_as_on_dedicated_gpus(ran, policy):
    apart, shared = (
        summarise(ran([SURGE], one, 8, workload={"duration_s": 90}, autoscale=SCALE, migration=False))
        for one in ("dedicated", policy)
    )
    for key in ("mean_gpus", "peak_gpus", "replica_starts"):
        assert shared[key] == pytest.approx(apart[key], rel=1e-3)
    assert apart["replica_starts"] > 1


def test_light_tenants_share_a_gpu_and_a_surge_opens_more_for_a_while(ran):
    tenants = [QUIET, QUIET, SURGE | {"rate_steps": [(10, 30), (40, 1)], "rate_per_s": 0.5}]
    apart, shared = (ran(tenants, one, 8, workload={"duration_s": 90}, autoscale=QUICK) for one in SHARINGS)
    billed = list(shared.cluster.autoscaler.lodging.billed_gpus.values())
    assert billed[0] == billed[-1] == 1 < max(billed)
    assert summarise(shared)["mean_gpus"] < summarise(apart)["mean_gpus"] - 1
    on = [one for one in shared.cluster.replicas if one.is_on]
    held_bytes = sum(pool.capacity_bytes - pool.free_bytes for pool in shared.cluster.pools)
    assert held_bytes == sum(one.deployment.weight_bytes for one in on) == 3 * on[0].deployment.weight_bytes


def test_a_replica_that_finds_no_room_is_not_started_and_the_result_says_so(ran):
    tenants = [SURGE | {"model": "large", "rate_steps": [(0, 8)]}, QUIET | {"model": "large"}]
    result = summarise(ran(tenants, "elastic", 2, workload={"duration_s": 12}, autoscale=QUICK))
    assert (result["replica_starts"], result["finished"]) == (0, result["requests"])
    assert any("no GPU had room" in warning for warning in result["warnings"])


def test_a_lender_that_stops_gives_back_what_it_holds(ran):
    borrower = {
        "model": "huge",
        "rate_per_s": 0.3,
        "input_tokens": 10,
        "output_tokens": 5,
        "slo_tpot_ms": 900,
    }
    tenants = [borrower | {"slo_ttft_ms": 9000}, QUIET | {"replicas": 3}]
    run = ran(tenants, workload={"duration_s": 20}, autoscale=QUICK | {"max_replicas": 3}, offload="peer")
    stopped = {run.cluster.replicas[one].gpus[0] for one in times_s(run, "off")}
    carried = run.cluster.context.links.carried_bytes
    assert any(carried["scaleup_out", gpu] for gpu in stopped)
    assert min(move.time_s for move in run.log.moves if move.kind == "reclaim") == pytest.approx(5, abs=0.5)
    assert all(pool.free_bytes == pool.capacity_bytes for pool in run.cluster.pools if pool.gpu in stopped)
    assert np.isfinite(run.log.finish_s).all()


def test_a_closed_loop_gets_the_replicas_that_meet_its_targets(ran):
    tenant, load = SURGE | {"slo_tpot_ms": 30}, {"concurrency": 40, "requests": 1200}
    scaled = ran([tenant], workload=load, autoscale=QUICK)
    count = summarise(scaled)["peak_gpus"]
    fewer = ran([tenant | {"replicas": count - 1}], gpus=8, workload=load)

    def worst_late_tpot_s(run):
        return np.max(np.subtract(run.log.finish_s, run.log.first_token_s)[-400:-100]) / 39

    assert 1 < count < 8
    assert worst_late_tpot_s(scaled) <= 0.03 < worst_late_tpot_s(fewer)


@pytest.mark.parametrize("more", [{}, {"adapters": 6}], ids=str)
def test_new_replicas_take_their_part_of_an_offline_queue(ran, more):
    load = {"offline": True, "requests": 600} | more
    alone, scaled = (ran([SURGE], workload=load, **one) for one in ({}, {"autoscale": QUICK}))
    assert len(set(scaled.log.replica)) == summarise(scaled)["peak_gpus"] == 8
    assert scaled.duration_s < 0.6 * alone.duration_s
    rows = scaled.stretches
    assert (rows.tokens - rows.decodes) @ rows.iterations == scaled.requests.input_tokens.sum()
