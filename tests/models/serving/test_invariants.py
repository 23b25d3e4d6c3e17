"""What must hold for any tenants under any policy."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rackcast.models.serving import cluster
from rackcast.models.serving import work as w
from rackcast.models.serving.engine.replica import in_slabs
from rackcast.models.serving.latency import Latencies
from rackcast.models.serving.memory_usage import PARTS
from rackcast.models.serving.summary import summarise
from rackcast.models.serving.tiers.links import streamed_legs

POLICIES = ["dedicated", "static", "elastic", "wide_tp", "host_offload", "peer_offload"]

TENANTS = st.lists(
    st.fixed_dictionaries(
        {
            "model": st.sampled_from(["large", "medium", "small", "moe", "huge"]),
            "rate_per_s": st.sampled_from([2.0, 0.3, 5.0]),
            "input_tokens": st.sampled_from([400, 30, 1200]),
            "output_tokens": st.sampled_from([60, 2, 150]),
            "input_cv": st.just(0.7),
            "output_cv": st.just(0.7),
            "arrival_cv": st.sampled_from([1.0, 2.0]),
            "tp": st.sampled_from([1, 1, 2]),
            "replicas": st.sampled_from([1, 1, 2]),
        }
    ),
    min_size=2,
    max_size=5,
)
SETTINGS = st.fixed_dictionaries(
    {"gpus": st.integers(2, 4), "top": st.fixed_dictionaries({"seed": st.integers(0, 999)})},
    optional={
        "preemption": st.sampled_from(["swap", "recompute"]),
        "coordinated": st.booleans(),
        "shared_pool": st.booleans(),
        "migration": st.booleans(),
        "reserves_output": st.booleans(),
        "stream_kv_gib": st.just(0.2),
        "host_kv_gib": st.just(0.2),
        "router": st.just("round_robin"),
    },
)
SHORT = {"duration_s": 5}
SHARING = [
    {},
    {"prefix_tokens": 20, "prefix_groups": 2, "warm_cache": True},
    {"distinct_prompts": 3},
    {"turns": 3, "think_s": 0.3},
    {"turns": 2, "concurrency": 6, "requests": 40},
    {"prefix_hit_rate": 0.5},
    {"offline": True, "requests": 40},
    {"phase": "decode"},
]
LAYOUTS = {
    "plain": {},
    "pools": {"prefill": {"replicas": 1}},
    "groups": {"attention_dp": 2},
    "pools_of_groups": {"attention_dp": 2, "prefill": {"replicas": 1, "tp": 1}},
    "stages": {"pp": 2},
    "stages_of_groups": {"attention_dp": 2, "pp": 2},
}


@st.composite
def featured(draw, layout):
    """The arguments of `toy`, with any of the features."""
    plan, tenants, policy = LAYOUTS[layout], draw(TENANTS)[:3], draw(st.sampled_from(POLICIES[::-1]))
    tenants[0] |= {"rate_per_s": 5.0}  # so that some request arrives
    if "attention_dp" in plan:
        tenants[0] |= {"model": "moe"}
        tenants = [one | {"tp": 2, "ep": 2} if one["model"] == "moe" else one for one in tenants]
    if draw(st.booleans()):
        tenants[-1] |= {"model": "windowed", "ep": 1}
    workload = SHORT | draw(st.sampled_from(SHARING[: -1 if "prefill" in plan else None]))
    optional = {
        "draft": st.just({"method": "eagle3", "accepted_tokens": 2.3}),
        "host_cache_gib": st.sampled_from([0.3, 8]),
        "router": st.sampled_from(["cache_aware", "random"]),
        "preemption": st.just("swap"),
        "reserves_output": st.booleans(),
        "max_adapters": st.just(2),
        "migration": st.booleans(),
        "stream_kv_gib": st.just(0.2),
        "autoscale": st.just({"max_replicas": 3, "interval_s": 1, "start_s": 1}),
    }
    if policy == "dedicated":
        optional["offload"] = st.sampled_from(["host", "peer"])
    engines = [
        {},
        {"mixes_batches": False, "decode_reserve_tokens": 512, "output_reserve_share": 0.1},
        {"splits_prompts": False},
    ]
    top = {"plan": plan, "software": draw(st.sampled_from(engines)), "seed": draw(st.integers(0, 999))}
    top["security"] = {"mode": draw(st.sampled_from(["none", "hopper_spt", "hopper_ppcie", "link_gcm"]))}
    if "host_cache_gib" in (chosen := draw(st.fixed_dictionaries({}, optional=optional))):
        chosen["disk_cache_gib"] = draw(st.sampled_from([0, 8]))
    return {
        "gpu": {"power_limit_w": draw(st.sampled_from([None, 200]))},
        "tenants": tenants,
        "policy": policy,
        "gpus": 12 if policy == "dedicated" else draw(st.sampled_from([2, 4])) * plan.get("pp", 1),
        "workload": workload | {"adapters": draw(st.sampled_from([0, 0, 3]))},
        "top": top,
        **chosen,
    }


def check_memory(run):
    context, replicas = run.cluster.context, run.cluster.replicas
    for pool in run.cluster.pools:
        own = sum(
            one.weights.held_bytes + one.weights.reserved_bytes + one.kv.held_bytes for one in pool.replicas
        )
        moving = sum(size_bytes for pools, size_bytes in context.in_flight.values() if pool in pools)
        assert pool.free_bytes >= 0
        assert pool.incoming_bytes >= 0
        assert (
            own + moving + sum(lease.size_bytes for lease in pool.lent) + pool.free_bytes
            == pool.capacity_bytes
        )
    for replica in replicas:
        assert replica.kv.held_bytes == in_slabs(
            max(replica.kv.blocks - replica.kv.remote_blocks, 0) * replica.kv.block_bytes
        )
        assert all(lease in lease.lender.lent for lease in replica.leases)
        assert replica.is_on or not (replica.load or replica.leases or replica.weights.held_bytes)
        assert not (replica.weights.asleep and (replica.iterating or replica.kv.blocks))
        if replica.stream_bytes:
            assert all(size_bytes > 0 for _, _, size_bytes in streamed_legs(replica))
    lent = [lease for pool in run.cluster.pools for lease in pool.lent if lease.contents != "swapped_kv"]
    borrowed = [lease for replica in replicas for lease in replica.leases]
    assert sum(lease.size_bytes for lease in lent) == sum(lease.size_bytes for lease in borrowed)


def check_links(run):
    links = run.cluster.context.links
    for link, rate in links.load_bytes_per_s.items():
        assert rate <= links.paths.capacity_bytes_per_s(link) * (1 + 1e-9)


def check_requests(run):
    log = run.log
    arrived, finished = (int(np.isfinite(times_s).sum()) for times_s in (log.arrival_s, log.finish_s))
    held = sum(len(one.waiting) + len(one.running) + one.returning for one in run.cluster.replicas)
    rejected = len(run.requests) - run.cluster.router.open_requests - finished
    assert arrived == finished + rejected + held


def run_checked(run, check_requests=check_requests):
    """Check the whole state between events."""
    pop, events = cluster.heappop, iter(range(10**9))

    def checked_pop(queue):
        if next(events) % 5 == 0:
            check_memory(run)
            check_links(run)
            check_requests(run)
        return pop(queue)

    with patch.object(cluster, "heappop", checked_pop):
        run.cluster.run()
    check_memory(run)


def check_iterations(run):
    """Every token is emitted once, and no iteration beats the roofline or its own fetches."""
    rows, finished = run.stretches, Latencies.of(run).finished
    assert rows.emitted @ rows.iterations == run.requests.output_tokens[finished].sum()
    gpu, prices = run.scenario.hardware, run.cluster.context.links.paths.prices
    fastest_bytes_per_s = max(price.bytes_per_s for price in prices.values())
    assert (rows.busy_s >= rows.streamed_bytes / fastest_bytes_per_s).all()
    assert (rows.end_s - rows.start_s >= rows.busy_s - 1e-9).all()
    for deployment in run.deployments:
        own = type(rows)(*(column[run.stretch_tenant == deployment.tenant] for column in rows))
        work = deployment.costs.work_in(own)
        assert (own.busy_s >= work[w.HBM_BYTES] / (gpu.hbm_gb_per_s * 1e9)).all()
        assert (own.busy_s >= work[w.FLOPS] / (gpu.dense_bf16_tflops * 1e12)).all()
        assert (own.tokens <= deployment.token_budget).all()
        assert (own.emitted <= deployment.max_sequences).all()


def check_tokens(run):
    """A prompt is computed or found once, unless it was preempted. Only prefill replicas compute one."""
    log, rows, finished = run.log, run.stretches, np.isfinite(run.log.finish_s)
    arrival_s, first_s, finish_s = np.array([log.arrival_s, log.first_token_s, log.finish_s])[:, finished]
    assert ((arrival_s <= first_s) & (first_s <= finish_s)).all()
    replicas = [run.cluster.replicas[int(index)] for index in rows.replica]
    verified = np.array([one.deployment.service.shard.verified_tokens for one in replicas])
    computed = (rows.tokens - verified * rows.decodes) * rows.iterations
    if run.scenario.workload.phase == "both":
        needed = (run.requests.input_tokens - log.cached_tokens)[finished].sum()
        assert computed.sum() >= needed - 1e-6
    if not log.counts["preemptions"]:
        assert run.scenario.workload.phase != "both" or computed.sum() == pytest.approx(needed)
        assert computed[[one.role == "decode" for one in replicas]] == pytest.approx(0, abs=1e-6)


def check_gpus(run, result):
    """No GPU works longer than the run, or unbilled, or above its power limit."""
    widths = np.array([len(one.gpus) for one in run.cluster.replicas])[run.stretches.replica.astype(int)]
    gpus = result.get("mean_gpus", result["gpus"])
    assert widths @ run.stretches.busy_s <= gpus * run.duration_s * (1 + 1e-9)
    assert gpus <= result.get("peak_gpus", gpus) * (1 + 1e-9) <= result["gpus"] * (1 + 1e-9)
    assert result["mean_power_w"] <= (run.scenario.hardware.power_limit_w or run.scenario.hardware.tdp_w)
    if run.scenario.security.traits.scaleup == "staged":
        assert not any(kind.startswith(("scaleup", "nic")) for kind in result["busiest_link_use"])
    assert all(use <= 1 + 1e-6 for use in result["busiest_link_use"].values())


@pytest.mark.parametrize("policy", POLICIES)
@settings(max_examples=8)
@given(tenants=TENANTS, options=SETTINGS)
def test_memory_links_requests_and_tokens_all_add_up(toy, policy, tenants, options):
    run = toy(tenants, policy, workload=SHORT, **options)
    run_checked(run)
    check_iterations(run)
    history = run.cluster.usage.history()
    assert (
        sum(getattr(history, part) for part in PARTS) == sum(p.capacity_bytes for p in run.cluster.pools)
    ).all()
    assert (history.slack >= 0).all()
    assert not any(replica.kv.blocks or replica.promised_blocks for replica in run.cluster.replicas)
    assert not any(lease.request for pool in run.cluster.pools for lease in pool.lent)
    assert not run.cluster.pressure.swapping.host_bytes.total()


@pytest.mark.parametrize("policy", POLICIES)
@settings(max_examples=6)
@given(tenants=TENANTS, options=SETTINGS)
def test_jumping_over_decodes_changes_nothing(ran, policy, tenants, options):
    fast, stepwise = (ran(tenants, policy, workload=SHORT, jump=jump, **options) for jump in (True, False))
    assert stepwise.stretches.iterations.max(initial=1) == 1
    np.testing.assert_allclose(fast.log.first_token_s, stepwise.log.first_token_s, rtol=1e-6)
    np.testing.assert_allclose(fast.log.finish_s, stepwise.log.finish_s, rtol=1e-6)
    assert fast.log.counts == stepwise.log.counts


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=10)
@given(data=st.data())
def test_with_any_features_memory_tokens_and_time_add_up_and_jumps_change_nothing(toy, ran, layout, data):
    arguments = data.draw(featured(layout))
    run_checked(run := toy(**arguments), check_requests=lambda run: None)
    result, history = summarise(run), run.cluster.usage.history()
    assert (
        result["finished"] + result["rejected"] == np.isfinite(run.log.arrival_s).sum() == len(run.requests)
    )
    assert (history.slack >= 0).all()
    check_tokens(run)
    check_gpus(run, result)
    for replica in run.cluster.replicas:
        assert not (replica.kv.blocks or replica.promised_blocks or replica.load or replica.returning)
        assert not replica.untaken_tokens
        assert not (replica.cache and (replica.cache.pinned or replica.cache.saved_blocks))
    if arguments["policy"] == "dedicated":  # among neighbours, a jump may evict a block a moment later
        stepwise = ran(**arguments, jump=False)
        np.testing.assert_allclose(run.log.finish_s, stepwise.log.finish_s, rtol=1e-6)


@settings(max_examples=5)
@given(tenants=TENANTS, options=SETTINGS)
def test_equal_seeds_give_equal_results(ran, tenants, options):
    one, other = (summarise(ran(tenants, "peer_offload", workload=SHORT, **options)) for _ in range(2))
    assert one == other


@settings(max_examples=6)
@given(tenants=TENANTS, gpus=st.integers(2, 4))
def test_with_ample_memory_lending_equals_elastic_colocation(toy, ran, tenants, gpus):
    roomy = {"hardware": toy(tenants).scenario.hardware.changed(hbm_gib=512)}
    lending, elastic = (
        ran(tenants, policy, gpus, workload=SHORT, top=roomy, migration=False)
        for policy in ("peer_offload", "elastic")
    )
    assert not lending.log.moves
    np.testing.assert_allclose(lending.log.first_token_s, elastic.log.first_token_s, rtol=1e-12)
    np.testing.assert_allclose(lending.log.finish_s, elastic.log.finish_s, rtol=1e-12)


@settings(max_examples=6)
@given(tenants=TENANTS)
def test_with_no_lender_lending_equals_host_offload(ran, tenants):
    on_one_gpu = [tenant | {"tp": 1} for tenant in tenants[:3]]
    lending, host = (ran(on_one_gpu, policy, workload=SHORT) for policy in ("peer_offload", "host_offload"))
    np.testing.assert_array_equal(lending.log.finish_s, host.log.finish_s)


@settings(max_examples=4)
@given(tenants=TENANTS, gpus=st.integers(2, 3), clients=st.integers(2, 6))
def test_constant_demand_ends_without_migrations(toy, tenants, gpus, clients):
    steady = [tenant | {"input_cv": 0, "output_cv": 0, "output_tokens": 150} for tenant in tenants[:3]]
    run = toy(steady, "peer_offload", gpus, workload={"concurrency": clients, "requests": 9000})
    events = run.cluster.context.events
    events.at(240.0, 0, lambda: setattr(run.cluster.router, "open_requests", 0))
    run.cluster.run()
    assert not [move for move in run.log.moves if move.migration and move.time_s > 150]


@settings(max_examples=8)
@given(clients=st.integers(1, 24), tenants=TENANTS, policy=st.sampled_from(POLICIES))
def test_a_closed_loop_obeys_littles_law(ran, clients, tenants, policy):
    tenant = tenants[0] | {"model": "medium"}
    run = ran([tenant], policy, 4, workload={"concurrency": clients, "requests": 4 * clients})
    arrival_s, finish_s = np.array(run.log.arrival_s), np.array(run.log.finish_s)
    # Until the last request is sent, every client has one in the system.
    window_s = arrival_s.max()
    residence_s = np.minimum(finish_s, window_s) - arrival_s
    assert np.nansum(residence_s) == pytest.approx(clients * window_s, rel=0.02)
