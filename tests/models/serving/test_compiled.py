"""The compiled loop must record exactly what the reference engine does."""

import numpy as np
import pytest

from rackcast.models.serving.compiled import choice
from rackcast.models.serving.run import prepare, traffic_of
from rackcast.models.serving.summary import summarise
from rackcast.pipeline.config.scenarios import load_scenario

COLUMNS = ("arrival_s", "first_token_s", "finish_s", "transfer_s", "replica", "prefill_replica")
POOLS = "plan.prefill.replicas=3 plan.replicas=2 workload.rate_per_s=60"
TIGHT = "serving_policy.kv_capacity_tokens=9000"
CASES = {
    "one replica": "",
    "eight replicas": "plan.replicas=8 workload.rate_per_s=80",
    "long lulls": "workload.rate_per_s=0.05 workload.arrival_cv=4",
    "tied clients": "workload.concurrency=48 plan.replicas=3 workload.input_cv=0 workload.output_cv=0",
    "offline": "workload.offline=true plan.tp=2",
    "preempting and rejecting": "workload.rate_per_s=20 serving_policy.kv_capacity_tokens=4000",
    "preempting chunks": f"workload.rate_per_s=20 {TIGHT} serving_policy.token_budget=256",
    "unmixed batches": f"software=sglang workload.rate_per_s=20 {TIGHT}",
    "whole prompts": f"software=trtllm workload.concurrency=30 {TIGHT} serving_policy.token_budget=2048",
    "windows": f"model=gpt_oss_120b workload.input_tokens=80 workload.output_tokens=60 {TIGHT}",
    "pools": POOLS,
    "pools across nodes": f"{POOLS} plan.tp=4 plan.prefill.tp=2 workload.input_tokens=6000",
    "wide prefill": f"{POOLS} plan.tp=1 plan.prefill.tp=4 workload.output_tokens=2",
    "tight pools": f"{POOLS} {TIGHT}",
    "pushed KV": f"{POOLS} software=sglang {TIGHT} plan.tp=2",
    "pools with ties": "plan.prefill.replicas=9 plan.replicas=2 workload.concurrency=200 workload.input_cv=0",
    "pools with windows": f"{POOLS} model=gpt_oss_120b workload.input_tokens=100",
}
OPTIONS = (
    ("software=vllm", "software=sglang", "software=trtllm"),
    ("plan.replicas=1 plan.tp=4", "plan.replicas=2 plan.tp=1", "plan.replicas=5 plan.tp=2"),
    ("", "plan.prefill.replicas=1 plan.prefill.tp=8", "plan.prefill.replicas=6 plan.prefill.tp=1"),
    ("workload.rate_per_s=0.3", "workload.rate_per_s=900", "workload.concurrency=9", "workload.offline=true"),
    ("workload.input_tokens=1", "workload.input_tokens=900", "workload.input_tokens=5000"),
    ("workload.output_tokens=1", "workload.output_tokens=3", "workload.output_tokens=700"),
    ("", "workload.input_cv=0 workload.output_cv=0"),
    ("", TIGHT),
    (
        "",
        "serving_policy.max_sequences=1",
        "serving_policy.token_budget=300",
        "serving_policy.block_tokens=1",
    ),
)


def prepared(settings):
    scenario = load_scenario("workload=serving", "workload.requests=400", *settings.split())
    return prepare(scenario, traffic_of(scenario, {}))


def assert_same(compiled, reference):
    assert compiled.duration_s == reference.duration_s
    for name in COLUMNS:
        np.testing.assert_array_equal(getattr(compiled.log, name), getattr(reference.log, name), name)
    np.testing.assert_array_equal(compiled.log.stretches(), reference.log.stretches())
    np.testing.assert_array_equal(compiled.cluster.usage.history(), reference.cluster.usage.history())
    assert compiled.log.pauses == reference.log.pauses


@pytest.mark.parametrize("case", CASES)
def test_the_compiled_loop_repeats_the_reference_bit_for_bit(case, monkeypatch):
    monkeypatch.setattr(choice, "pays", lambda *_: True)
    compiled, reference = prepared(CASES[case]), prepared(CASES[case])
    reference.cluster.may_compile = False
    for until_s in (2.5, np.inf):
        compiled.cluster.run(until_s)
        reference.cluster.run(until_s)
        assert_same(compiled, reference)
    assert compiled.cluster.compiled and not reference.cluster.compiled
    assert summarise(compiled) == summarise(reference)
    assert reference.log.pauses or not case.startswith(("preempting", "tight"))


@pytest.mark.parametrize("seed", range(20))
def test_it_does_so_for_any_mix_of_settings(seed, monkeypatch):
    monkeypatch.setattr(choice, "pays", lambda *_: True)
    random = np.random.default_rng(seed)
    settings = " ".join(["workload.requests=60", *(random.choice(options) for options in OPTIONS)])
    compiled, reference = prepared(settings), prepared(settings)
    reference.cluster.may_compile = False
    compiled.cluster.run()
    reference.cluster.run()
    assert compiled.cluster.compiled
    assert_same(compiled, reference)


@pytest.mark.parametrize(
    "settings",
    [
        "workload.prefix_tokens=200",
        "workload.prefix_hit_rate=0.5",
        "workload.turns=2",
        "workload.phase=decode",
        "plan.pp=2",
        "serving_policy.router=random",
        "serving_policy.preemption=swap",
        "serving_policy.offload=host",
        "serving_policy.draft.method=eagle3",
        "serving_policy.autoscale.max_replicas=2",
    ],
)
def test_other_features_are_left_to_the_reference(settings):
    assert not prepared(settings).cluster.may_compile


def test_numba_is_loaded_only_once_the_runs_have_been_long_enough(monkeypatch):
    monkeypatch.setattr(choice, "_requests_so_far", 0)
    short, long = prepared(""), prepared(f"workload.requests={choice.LOADING_REQUESTS // 2}")
    pays = [choice.pays(run.cluster.replicas, run.requests) for run in (long, short, long, short)]
    assert pays == [False, False, True, False]
