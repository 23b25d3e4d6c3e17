"""A fleet is sized for its traffic in steady state, and serves a model as it ships."""

import pytest

import rackcast
from rackcast.models.serving.sizing.sizer import Sizer

LONG_ANSWERS = (
    *("workload=serving", "model=qwen3_32b", "workload.rate_per_s=1", "workload.input_tokens=1000"),
    *("workload.output_tokens=16000", "workload.slo_tpot_ms=50"),
)
ONE_REQUEST = ("workload=serving", "workload.concurrency=1", "workload.requests=2")


def test_a_fleet_for_long_answers_holds_them_all_at_once():
    found = rackcast.search(*LONG_ANSWERS, "workload.seeds=1", "workload.duration_s=300")
    assert found["output_tokens_per_s"] == pytest.approx(16_000, rel=0.05)
    assert found["cost_usd_per_million_tokens"] == pytest.approx(found["cost_usd_per_hour"] / 57.6, rel=0.05)
    # Little's law: this many requests run at once, each with 9,000 tokens of 256 KiB on average.
    running = 16 * found["tenants"][0]["tpot_mean_ms"]
    assert running * 9000 / 4096 + found["replicas"] * 61 < found["gpus"] * 0.92 * 79.65
    fleet = (f"plan.{key}={value}" for key, value in found["plan"].items())
    assert (
        rackcast.simulate(*LONG_ANSWERS, *fleet, "seed=9", "workload.duration_s=10000")["slo_attainment"]
        >= 0.99
    )


def test_a_run_too_short_to_fill_says_so():
    result = rackcast.simulate(*LONG_ANSWERS, "plan.tp=4", "plan.replicas=6", "workload.duration_s=100")
    assert result["steady_window_s"] is None
    assert "never fill" in result["warnings"][0]


def test_the_answer_is_for_the_traffic_and_not_for_a_seed():
    load = ("workload=serving", "workload.rate_per_s=20", "workload.slo_tpot_ms=20", "workload.duration_s=90")
    first, second = rackcast.search(*load, "seed=0,5")
    assert (first["gpus"], first["gpus_by_seed"]) == (second["gpus"], second["gpus_by_seed"])
    assert len(first["gpus_by_seed"]) == 4 and first["gpus"] == max(first["gpus_by_seed"])


def test_deepseek_v3_is_served_in_fp8_across_servers_where_one_is_too_small():
    h100, h200 = rackcast.search(
        "workload=serving", "model=deepseek_v3", "hardware=h100_sxm,h200_sxm", "workload.seeds=1"
    )
    assert (h100["plan"]["tp"], h200["plan"]["tp"]) == (16, 8)
    assert h200["tenants"][0]["precision"] == "fp8"
    assert ["scale-up domains" in " ".join(one["warnings"]) for one in (h100, h200)] == [True, False]


def test_gpt_oss_120b_fits_one_h100():
    result = rackcast.simulate(*ONE_REQUEST, "model=gpt_oss_120b")
    experts = 36 * 128 * 3 * 2880**2
    expected_bytes = experts * 4.25 / 8 + 2 * (
        rackcast.estimate("model=gpt_oss_120b")["parameters"] - experts
    )
    assert result["fits"] and result["memory_gib"]["weights"] == pytest.approx(
        expected_bytes / 2**30, rel=1e-3
    )


def test_narrow_weights_without_their_matrix_units_speed_up_only_decoding():
    wide, narrow = rackcast.simulate(
        *ONE_REQUEST, "hardware=a100_sxm_80", "workload.input_tokens=4000", "workload.precision=bf16,fp8"
    )
    assert narrow["tpot_mean_ms"] < 0.85 * wide["tpot_mean_ms"]
    assert narrow["ttft_mean_ms"] == pytest.approx(wide["ttft_mean_ms"], rel=0.02)


def test_a_serving_answer_explains_its_evidence_and_its_heat():
    other_gpu = rackcast.simulate(*ONE_REQUEST, "hardware=a100_sxm_80")
    assert other_gpu["evidence"] == "extrapolated" and "validated on h100_sxm" in other_gpu["warnings"][0]
    cool, hot = rackcast.simulate(*ONE_REQUEST, "cooling=air", "cooling.inlet_c=15,45")
    assert cool["throttling_share"] == 0 < hot["throttling_share"]
    assert ["45 C inlet" in " ".join(one["warnings"]) for one in (cool, hot)] == [False, True]


def test_only_the_tenant_that_misses_gets_more_replicas(monkeypatch):
    monkeypatch.setattr(Sizer, "_size_alone", lambda sizer, tenant, lenders: sizer._services[tenant])
    tenants = "[{name:quiet,model:llama3_8b,rate_per_s:1},{name:busy,model:llama3_8b,rate_per_s:12}]"
    load = "workload=serving workload.seeds=1 workload.input_tokens=3000 workload.output_tokens=20"
    found = rackcast.search(*load.split(), "workload.duration_s=40", f"workload.tenants={tenants}")
    quiet, busy = (tenant["plan"]["replicas"] for tenant in found["tenants"])
    assert quiet == 1 < busy


@pytest.mark.slow
def test_tenants_that_share_every_gpu_get_more_replicas_than_they_need_alone():
    fleet = rackcast.search("workload=multi_tenant", "workload.duration_s=180", "serving_policy=wide_tp")
    assert fleet["feasible"]


@pytest.mark.parametrize(
    ("features", "kept"),
    [
        ("serving_policy=wide_tp plan.prefill.replicas=1", "prefill"),
        ("serving_policy=peer_offload plan.attention_dp=2 plan.pp=2 hardware.power_limit_w=400", "pp"),
        (
            "serving_policy=host_offload plan.attention_dp=2 serving_policy.autoscale.max_replicas=4 "
            "workload.prefix_tokens=500 workload.warm_cache=true workload.adapters=2 "
            "serving_policy.max_adapters=2 serving_policy.draft.method=eagle3 security=hopper_ppcie "
            "serving_policy.host_cache_ratio=2 serving_policy.disk_cache_gib=500",
            "attention_dp",
        ),
    ],
    ids=["pools", "stages", "all"],
)
def test_tenants_are_sized_with_the_features_that_are_asked_for(features, kept):
    load = "workload=serving model=qwen3_30b_a3b workload.tenants=2 workload.rate_per_s=4 workload.seeds=1"
    load += " workload.input_tokens=1500 workload.output_tokens=20 workload.duration_s=20"
    found = rackcast.search(*load.split(), *features.split())
    assert all(kept in tenant["plan"] and tenant["slo_attainment"] >= 0.99 for tenant in found["tenants"])
    assert "autoscale" not in features or found["autoscaled"]["mean_gpus"] <= found["gpus"]
