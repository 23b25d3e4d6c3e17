"""An RL job's GPU count follows from a budget, a building or a deadline."""

import pytest

import rackcast

JOB = (
    *("workload=rl", "workload.global_batch=256", "workload.seq_len=2048", "workload.rl.engine_tp=1"),
    *("workload.rl.placement=colocated", "workload.rl.offloads_trainer=false", "plan.cp=1"),
    *("plan.micro_batch=1", "plan.zero_stage=3", "plan.recompute=full", "plan.offload=none"),
)


def on(gpus):
    return rackcast.search(*JOB, f"topology.gpus={gpus}", "cost.gpu_hour_usd=2")["best"][0]


def test_a_deadline_takes_the_fewest_gpus_that_meet_it(tmp_path):
    days = 1.0001 * on(24)["time_to_train_s"] / 86400
    found = rackcast.search(*JOB, f"search.deadline_days={days}", report=tmp_path / "page.html")
    assert (found["gpus"], found["limited_by"]) == (24, "deadline_days")
    again = rackcast.estimate(*JOB, *found["overrides"].split())
    assert again["time_to_train_s"] == pytest.approx(found["time_to_train_s"])
    assert "on 24 H100 GPUs" in (tmp_path / "page.html").read_text()


def test_rent_buys_the_fastest_run_that_it_pays_for():
    budget = f"search.budget_usd={1.001 * on(16)['run_cost_usd']}"
    found = rackcast.search(*JOB, budget, "cost.gpu_hour_usd=2")
    assert (found["gpus"], found["limited_by"], found["pricing"]) == (16, "budget_usd", "rented")


def test_a_building_caps_the_count(cli):
    found = rackcast.search(*JOB, "search.facility_mw=0.03")
    assert found["limited_by"] == "facility_mw"
    assert found["provisioned_kw"] <= 30 < found["provisioned_kw"] * (1 + 8 / found["gpus"])
    assert f"{found['gpus']} GPUs, $" in cli("search", *JOB, "search.facility_mw=0.03")[1]


def test_no_cluster_beats_the_longest_answer():
    found = rackcast.search(*JOB, "search.deadline_days=0.001")
    assert (found["feasible"], found["best"], found["gpus"]) == (False, [], None)
    assert "search.deadline_days=0.001" in found["reason"]
    assert found["budget_options"][-1]["gpus"] <= 1024
