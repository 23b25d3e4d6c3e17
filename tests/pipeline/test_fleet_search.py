"""What `search` answers for serving, checked against `simulate` and against every smaller fleet."""

from itertools import pairwise, product

import pytest

import rackcast
from rackcast.models.errors import InputError
from rackcast.models.serving.run import simulate
from rackcast.models.serving.sizing.survey import Survey
from rackcast.models.serving.summary import summarise
from rackcast.pipeline.config.scenarios import load_scenario
from rackcast.pipeline.serving import load_traffic

BRIEF = ("workload=serving", "workload.seeds=1", "workload.duration_s=20", "workload.output_tokens=40")
# One prompt takes as long as a dozen tokens, so a replica that does both misses the TPOT target.
LONG_PROMPTS = (*BRIEF, "workload.input_tokens=8000", "workload.rate_per_s=8", "workload.slo_tpot_ms=12")


def overrides(plan, group="plan"):
    nested = (
        overrides(v, f"{group}.{k}") if isinstance(v, dict) else [f"{group}.{k}={v}"] for k, v in plan.items()
    )
    return [word for words in nested for word in words]


@pytest.fixture(scope="module")
def pooled():
    return rackcast.search(*LONG_PROMPTS)


def test_pools_win_where_prompts_stall_decodes_and_simulate_repeats_the_answer(pooled):
    assert pooled["gpus"] < rackcast.search(*LONG_PROMPTS, "plan.prefill.replicas=0")["gpus"]
    again = rackcast.simulate(*LONG_PROMPTS, *pooled["overrides"].split())
    for key in ("gpus", "slo_attainment", "ttft_p99_ms", "cost_usd_per_hour"):
        assert again[key] == pytest.approx(pooled[key])
    assert pooled["launch"]["prefill"]["arguments"] != pooled["launch"]["arguments"]


def test_no_pair_of_pools_on_one_gpu_fewer_meets_the_targets(pooled):
    most = pooled["gpus"] - 1
    for prefill_tp, tp, replicas in product((1, 2), (1, 2), range(1, most)):
        if (prefills := (most - tp * replicas) // prefill_tp) > 0:
            plan = {"tp": tp, "replicas": replicas, "prefill": {"tp": prefill_tp, "replicas": prefills}}
            assert rackcast.simulate(*LONG_PROMPTS, *overrides(plan))["slo_attainment"] < 0.99, plan


@pytest.mark.parametrize("prefills", [1, 2, 3])
def test_the_closed_form_ceiling_is_never_below_a_run(prefills):
    scenario = load_scenario(*LONG_PROMPTS[:-1], "workload.input_cv=0.5", f"plan.prefill.replicas={prefills}")
    traffic, _ = load_traffic(scenario)
    ceiling = Survey(scenario, traffic.services[0], [traffic.requests], False, True).ceiling(
        traffic.services[0], 0
    )
    assert ceiling >= summarise(simulate(scenario, traffic))["slo_attainment"]
    assert ceiling < 0.5 or prefills > 1


def test_a_policy_that_shares_gpus_is_given_no_pools():
    found = rackcast.search(*LONG_PROMPTS, "serving_policy=elastic")
    again = rackcast.simulate(*LONG_PROMPTS, "serving_policy=elastic", *found["overrides"].split())
    assert again["gpus"] == found["gpus"]


def test_the_overrides_settle_every_list_and_name_the_draw():
    asked = (
        *BRIEF[::3],
        "workload.seeds=[5]",
        "workload.requests=30",
        "plan.pp=[1,2]",
        "plan.prefill.replicas=[0,1]",
    )
    found = rackcast.search(*asked)
    assert rackcast.simulate(*asked, *found["overrides"].split())["ttft_p99_ms"] == found["ttft_p99_ms"]


def test_a_light_load_takes_one_replica_and_no_pools():
    found = rackcast.search(*BRIEF, "workload.rate_per_s=2")
    assert (found["plan"], found["limited_by"]) == ({"tp": 1, "ep": 1, "replicas": 1}, "one_replica")
    assert rackcast.search(*BRIEF, "workload.rate_per_s=2", "plan.prefill.tp=2")["gpus"] == 3


@pytest.mark.parametrize("pools", ["plan.prefill.replicas=0", "plan.prefill.replicas=1"])
def test_the_two_prices_recover_the_cost_and_input_is_the_cheaper(pools):
    found = rackcast.search(*BRIEF, "workload.input_tokens=1000", "workload.rate_per_s=10", pools)
    usd_in, usd_out = (found[f"cost_usd_per_million_{side}_tokens"] for side in ("input", "output"))
    assert 1000 * usd_in + 40 * usd_out == pytest.approx(40 * found["cost_usd_per_million_tokens"])
    assert 0 < usd_in < usd_out
    if "prefill" in found["plan"]:  # one GPU each
        assert 1000 * usd_in == pytest.approx(40 * usd_out)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("model=llama3_405b workload.rate_per_s=0.5 workload.slo_ttft_ms=9000", "weights"),
        ("workload.rate_per_s=20 serving_policy.max_sequences=4", "max_sequences"),
        ("workload.rate_per_s=20 serving_policy.kv_capacity_tokens=4500", "kv_memory"),
        ("workload.rate_per_s=20 workload.slo_tpot_ms=8", "tpot"),
        ("workload.rate_per_s=60 workload.slo_tpot_ms=2000 workload.slo_ttft_ms=200", "ttft"),
    ],
)
def test_limited_by_names_the_limit_that_was_made_tight(settings, cause):
    fixed = ("workload.input_tokens=1000", "plan.prefill.replicas=0", "workload.output_tokens=30")
    assert rackcast.search(*BRIEF[:-1], *fixed, *settings.split())["limited_by"] == cause


def test_a_fleet_that_cannot_be_had_says_why():
    found = rackcast.search(*BRIEF, "workload.input_tokens=3000", "model.max_context=2048")
    assert (found["feasible"], found["limited_by"], found["launch"]) == (False, "context", None)
    with pytest.raises(InputError, match="must divide"):
        rackcast.search(*BRIEF, "plan.tp=3")


@pytest.mark.parametrize(
    "job",
    [
        "model=llama3_8b workload.input_tokens=2000",
        "model=qwen3_30b_a3b workload.input_tokens=300 plan.tp=4 plan.attention_dp=4 plan.ep=4",
        "model=llama3_8b workload.input_tokens=500 serving_policy.draft.method=eagle3 plan.tp=2",
    ],
)
def test_the_front_is_a_trade_off_that_closed_loops_reach(job):
    job = ("workload=serving", "workload.output_tokens=200", "workload.output_cv=0.3", *job.split())
    front = rackcast.search(*job, "workload.seeds=1", "workload.rate_per_s=1", "workload.duration_s=20")[
        "front"
    ]
    assert len(front) > 5
    for quicker, cheaper in pairwise(front):
        assert quicker["tokens_per_s_per_user"] > cheaper["tokens_per_s_per_user"]
        assert quicker["tokens_per_s_per_gpu"] < cheaper["tokens_per_s_per_gpu"]
    point = min(front, key=lambda one: abs(one["concurrency"] - 48))
    run = rackcast.simulate(*job, *overrides(point["plan"]), f"workload.concurrency={point['concurrency']}")
    assert 1000 / run["tpot_mean_ms"] == pytest.approx(point["tokens_per_s_per_user"], rel=0.15)
    # A closed loop spends a round filling and draining, and the clients meant for a prefill pool decode too.
    assert 0.7 < run["output_tokens_per_s"] / run["gpus"] / point["tokens_per_s_per_gpu"] < 1.25


@pytest.mark.parametrize(
    ("load", "feature"),
    [
        ("workload.input_tokens=8000 workload.rate_per_s=12", "workload.prefix_tokens=7500"),
        ("workload.input_tokens=100 workload.slo_tpot_ms=4.5", "serving_policy.draft.method=eagle3"),
    ],
)
def test_a_feature_that_helps_shrinks_the_fleet(load, feature):
    assert (
        rackcast.search(*BRIEF, *load.split(), feature)["gpus"]
        < rackcast.search(*BRIEF, *load.split())["gpus"]
    )


def test_stages_are_tried_where_one_stage_has_no_room():
    found = rackcast.search(*BRIEF, "model=llama3_70b", "plan.tp=1", "workload.rate_per_s=0.5")
    assert found["plan"]["pp"] == found["gpus"] > 1


def test_attention_groups_and_experts_across_nodes_are_tried_for_a_large_moe():
    busy_decoding = "workload.rate_per_s=200", "workload.output_tokens=1000"
    scenario = load_scenario(*BRIEF, "model=deepseek_v3", "software=sglang", *busy_decoding)
    traffic, _ = load_traffic(scenario)
    candidates = Survey(scenario, traffic.services[0], [traffic.requests], False, True).candidates()
    shards = [pool.shard for candidate in candidates for pool in candidate.pools]
    assert any(shard.attention_dp == shard.ep > 8 for shard in shards)
    assert any(candidate.prefill for candidate in candidates)


def test_with_autoscaling_the_peak_is_sized_and_then_followed():
    scaling = ("serving_policy.autoscale.interval_s=2", "serving_policy.autoscale.start_s=1")
    load = (*BRIEF, "workload.input_tokens=8000", "workload.rate_per_s=8", "plan.tp=1", *scaling)
    roomy, tight = rackcast.search(*load, "serving_policy.autoscale.max_replicas=8,1")
    assert 1 <= roomy["autoscaled"]["mean_gpus"] <= 8 * roomy["gpus"]
    assert tight["autoscaled"] is None
    assert "max_replicas" in tight["warnings"][-1]


def test_people_get_the_fleet_its_limit_the_front_and_the_commands(cli):
    code, out, _ = cli("search", *LONG_PROMPTS)
    assert code == 0
    for text in ("prefill +", "Limited by the", "tokens/s per user", "vllm serve CHECKPOINT", "kv_producer"):
        assert text in out
