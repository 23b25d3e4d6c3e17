import json
import shlex

import pytest

import rackcast
from rackcast.models.units import DAY_S

# With so few plans, every cluster can be searched to check the choice.
JOB = (
    *("model=llama3_8b", "workload.global_batch=96", "workload.tokens=1e11", "plan.cp=1", "plan.pp=1"),
    *("plan.tp=2", "plan.offload=none", "plan.zero_stage=1", "plan.micro_batch=1", "plan.recompute=none"),
)
COUNTS = (8, 16, 24, 32, 48, 64, 96, 192)  # all that tp=2 and this batch can fill
RENT = "cost.gpu_hour_usd=2"


@pytest.fixture(scope="module")
def every():
    return {gpus: rackcast.search(*JOB, RENT, f"topology.gpus={gpus}") for gpus in COUNTS}


def test_a_budget_buys_the_whole_cluster_and_the_answer_repeats(every):
    enough = every[48]["capex_usd"]
    result, short = rackcast.search(*JOB, f"search.budget_usd={enough + 1},{enough - 1}")
    assert (result["gpus"], short["gpus"], result["best"][0]["gpus"]) == (48, 32, 48)
    assert (result["pricing"], result["limited_by"]) == ("owned", "budget_usd")
    again = rackcast.estimate(*JOB, *shlex.split(result["overrides"]))
    for key in ("capex_usd", "run_cost_usd", "facility_kw", "time_to_train_s"):
        assert result[key] == result["best"][0][key] == pytest.approx(again[key])


def test_a_building_carries_hosts_network_and_cooling_at_the_gpus_limit(cli):
    code, out, err = cli("search", *JOB, "search.facility_mw=0.05", "--json")
    result = json.loads(out)
    assert (code, result["gpus"]) == (0, 32)  # 71 GPUs by themselves would draw as much
    assert 32 * (700 + 400) * 1.25 / 1000 < result["provisioned_kw"] <= 50
    assert result["facility_kw"] <= result["provisioned_kw"] and "Tried 32 x H100" in err


@pytest.mark.parametrize(("gpus", "slack"), [(24, 1.01), (24, 0.99), (96, 1.01)])
def test_a_deadline_takes_the_fewest_gpus_that_meet_it(every, gpus, slack):
    deadline_s = slack * every[gpus]["time_to_train_s"]
    fewest = min(count for count, one in every.items() if one["time_to_train_s"] <= deadline_s)
    result = rackcast.search(*JOB, f"search.deadline_days={deadline_s / DAY_S}")
    assert result["gpus"] == fewest
    assert all(plan["time_to_train_s"] <= deadline_s for plan in result["best"])


def test_a_budget_for_rent_covers_the_whole_run(every):
    budget_usd = 1.001 * every[48]["run_cost_usd"]
    result = rackcast.search(*JOB, RENT, f"search.budget_usd={budget_usd}")
    assert result["gpus"] == max(count for count, one in every.items() if one["run_cost_usd"] <= budget_usd)
    assert result["pricing"] == "rented"
    assert result["run_cost_usd"] == pytest.approx(2 * result["gpus"] * result["time_to_train_s"] / 3600)


@pytest.mark.parametrize(
    "limits", ["search.deadline_days=1 search.budget_usd=1e6", f"{RENT} search.budget_usd=10"]
)
def test_limits_that_nothing_meets_are_an_answer_with_the_closest(cli, limits):
    result = rackcast.search(*JOB, *limits.split())
    assert (result["feasible"], result["gpus"], result["best"]) == (False, None, [])
    assert result["closest"]["gpus"] == (8 if RENT in limits else 24)  # the least rent, or the most bought
    assert "No cluster of H100 GPUs meets" in cli("search", *JOB, *limits.split())[1]


def test_a_cluster_too_small_for_the_model_says_what_would_do(cli):
    code, out, _ = cli("search", *JOB, "model=llama3_70b", "search.budget_usd=4e5")
    assert code == 0 and "No plan fits llama3_70b on 8 " in out


def test_a_fleet_says_how_many_copies_the_limits_allow():
    fleet = ("workload=serving", "workload.requests=30", "workload.rate_per_s=1", "plan.tp=1")
    roomy, tight = rackcast.search(*fleet, "search.budget_usd=4e5,1e4")
    assert (roomy["gpus"], roomy["affordable_gpus"], roomy["within_limits"]) == (1, 8, True)
    assert not tight["within_limits"] and "beyond search.budget_usd" in tight["warnings"][-1]


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [
        ("search.budget_usd=1000", "too little for one server"),
        ("search.facility_mw=0.001", "too little for one server"),
        ("search.facility_mw=1 search.power_budget_kw=50", "picks the GPU count by itself"),
        ("search.budget_usd=4e5 plan.pp=16", "Set fewer plan keys"),
        ("search.deadline_days=3 workload=serving", "is for training"),
        ("search.facility_mw=0.001 workload=rl", "too little for one server"),
    ],
)
def test_limits_that_cannot_be_honoured_are_refused(cli, overrides, advice):
    code, _, err = cli("search", *overrides.split())
    assert code == 2 and advice in err
