"""Prefill and decode pools."""

import numpy as np
import pytest

from rackcast.models.errors import InputError
from rackcast.models.serving.engine.disaggregation import kv_legs
from rackcast.models.serving.operators import request_kv_bytes
from rackcast.models.serving.summary import summarise
from rackcast.pipeline.serving import simulate_serving

SMALL = {"model": "small"}
PULL, PUSH = {}, {"decode_reserve_tokens": 512, "mixes_batches": False}
ENGINES = pytest.mark.parametrize("engine", [PULL, PUSH], ids=["vllm", "sglang"])


def pools(engine=PULL, **prefill):
    return {"plan": {"prefill": {"replicas": 1} | prefill}, "software": engine}


@ENGINES
@pytest.mark.parametrize(("prefill_tp", "decode_tp"), [(1, 1), (2, 2), (1, 2), (2, 1)])
def test_a_lone_request_waits_for_its_prefill_the_handoff_and_the_link(
    ran, table, engine, prefill_tp, decode_tp
):
    run = ran(
        [SMALL | {"tp": decode_tp}], gpus=4, recorded=table((0, 900, 50)), top=pools(engine, tp=prefill_tp)
    )
    decode, price = run.deployments[0], run.cluster.context.links.paths.prices["peer"]
    busiest_bytes = request_kv_bytes(decode.service.shard, 900) * decode_tp / min(prefill_tp, decode_tp)
    waited_s = run.log.first_token_s[0] - decode.prefill.costs.prefill_s(900) - decode.costs.fit.handoff_s
    assert waited_s == pytest.approx(
        price.time_s(busiest_bytes), rel=1e-6 if 1 in (prefill_tp, decode_tp) else 0.2
    )
    decodes_s = sum(decode.costs.decode_s(1, 900 + step) for step in range(49))
    assert run.log.finish_s[0] - run.log.first_token_s[0] == pytest.approx(decodes_s)


@pytest.mark.parametrize(("senders", "receivers"), [(8, 8), (2, 8), (8, 2), (16, 1)])
def test_every_decode_rank_gets_its_bytes_and_every_prefill_rank_sends(senders, receivers):
    legs = kv_legs(range(senders), range(100, 100 + receivers), 4096)
    assert {source for source, _, _ in legs} == set(range(senders))
    assert (np.bincount([to - 100 for _, to, _ in legs], [size for _, _, size in legs]) == 4096).all()


@ENGINES
def test_the_links_carry_what_decode_holds_and_decode_runs_no_prompt(ran, engine):
    tenant = SMALL | {
        "rate_per_s": 4,
        "input_tokens": 400,
        "input_cv": 0.7,
        "output_tokens": 40,
        "replicas": 2,
    }
    run = ran([tenant], gpus=4, top=pools(engine, tp=2))
    decode, carried = run.deployments[0], run.cluster.context.links.carried_bytes
    held_bytes = sum(request_kv_bytes(decode.service.shard, int(n)) for n in run.requests.input_tokens)
    for kind in ("scaleup_out", "scaleup_in"):
        assert sum(size for link, size in carried.items() if link[0] == kind) == pytest.approx(held_bytes)
    assert summarise(run)["kv_transferred_gb"] == pytest.approx(held_bytes / 1e9)
    rows, decoding = run.stretches, run.rows_of(decode)
    assert (rows.tokens == rows.decodes)[decoding].all()
    assert not rows.decodes[~decoding].any()
    assert rows.tokens[~decoding].sum() == run.requests.input_tokens.sum()


@ENGINES
@pytest.mark.parametrize("lengths", [(1000, 4), (100, 200)], ids=["prefill_bound", "decode_bound"])
def test_throughput_is_at_most_that_of_the_slower_pool_alone(ran, engine, lengths):
    tenant = SMALL | dict(zip(("input_tokens", "output_tokens"), lengths, strict=True))
    load = {"offline": True, "requests": 256}
    alone_s = [
        ran([tenant], workload=load | {"phase": phase}, top={"software": engine}).duration_s
        for phase in ("prefill", "decode")
    ]
    assert (
        max(alone_s)
        <= ran([tenant], gpus=2, workload=load, top=pools(engine)).duration_s
        < 1.3 * sum(alone_s)
    )


def test_a_full_decode_pool_shows_as_time_to_first_token(ran, table):
    requests = table((0, 500, 300), (0, 500, 300))
    pull, push = (
        ran([SMALL], gpus=2, recorded=requests, max_sequences=1, top=pools(one)) for one in (PULL, PUSH)
    )
    for run in (pull, push):
        assert run.log.first_token_s[1] > run.log.finish_s[0]
    second_prefill_s = [run.stretches.start_s[run.rows_of(run.pools[0])].max() for run in (pull, push)]
    assert second_prefill_s[0] < pull.log.finish_s[0] / 2
    assert second_prefill_s[1] == pytest.approx(push.log.finish_s[0])


def test_kv_that_nobody_pulls_fills_the_prefill_replica_and_stalls_it(toy, table):
    run = toy([SMALL], gpus=2, recorded=table(*[(0, 4000, 2000)] * 20), max_sequences=1, top=pools())
    run.cluster.run(until_s=12)
    prefill = next(one for one in run.cluster.replicas if one.hands_on)
    assert prefill.blocked
    assert prefill.waiting
    assert not prefill.running


@pytest.mark.parametrize(("prefill_tp", "decode_tp", "key"), [(1, 2, "plan.prefill.tp"), (2, 1, "plan.tp")])
def test_nothing_is_served_if_either_pool_does_not_fit(ran, prefill_tp, decode_tp, key):
    result = summarise(ran([{"model": "huge", "tp": decode_tp}], gpus=4, top=pools(tp=prefill_tp)))
    assert (result["fits"], result["finished"]) == (False, 0)
    assert f"or {key}," in result["warnings"][0]


def test_a_pool_alone_has_its_input_ready(ran, table):
    prefill, decode = (
        ran([SMALL], recorded=table((0, 700, 30)), workload={"phase": phase, "requests": 1})
        for phase in ("prefill", "decode")
    )
    costs = decode.deployments[0].costs
    assert prefill.duration_s == pytest.approx(prefill.deployments[0].costs.prefill_s(700))
    assert summarise(prefill)["input_tokens_per_s"] == pytest.approx(700 / prefill.duration_s)
    assert decode.duration_s == pytest.approx(sum(costs.decode_s(1, 700 + step) for step in range(29)))


def test_security_and_the_network_slow_the_transfer(scenario):
    def transfer_ms(*overrides):
        lone = (
            "workload=serving",
            "plan.prefill.replicas=1",
            "workload.requests=1",
            "workload.input_tokens=4000",
        )
        return simulate_serving(scenario(*lone, *overrides))["kv_transfer_mean_ms"]

    across_nodes = transfer_ms("topology.gpus_per_node=1", "topology.scaleup_domain=1")
    assert transfer_ms() < across_nodes < transfer_ms("security=hopper_spt")
    assert transfer_ms() < transfer_ms("security=link_gcm")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["plan.prefill.tp=2", "workload.phase=decode"], "Drop plan.prefill"),
        (["serving_policy.autoscale.max_replicas=2", "plan.replicas=3"], "starts with 3"),
        (["serving_policy.autoscale.start_s=3"], "switches it on"),
        (["serving_policy.draft.tokens=2"], "needs a method"),
        (["serving_policy.draft.method=model"], "go together"),
        (["serving_policy.draft.method=model", "serving_policy.draft.model=nothing"], "draft.model"),
        (["serving_policy.draft.method=eagle3", "serving_policy.draft.accepted_tokens=4.5"], "from 1 to 4"),
        (["serving_policy.draft.method=eagle3", "serving_policy.draft.accepted_tokens=0.7"], "from 1 to 4"),
        (["workload.prefix_tokens=2000"], "part of a prompt"),
        (["workload.prefix_groups=5"], "needs prefix_tokens"),
        (["workload.turns=2", "workload.prefix_hit_rate=0.5"], "only one"),
        (["workload.lengths=uniform"], "at most 0.577"),
    ],
)
def test_features_that_do_not_go_together_are_refused_with_the_reason(scenario, overrides, cause):
    with pytest.raises(InputError, match=cause):
        simulate_serving(scenario("workload=serving", *overrides))
