"""Answers say how sure they are, and are less sure further from the measured runs."""

import numpy as np
import pandas as pd
import pytest

import rackcast
from rackcast.models.nearest import Nearest, Trait
from rackcast.pipeline.calibration.trust import fit_measured_runs, fit_odds
from rackcast.pipeline.prediction.rows import Names
from rackcast.traces import measured

MEASURED_JOB = (
    "model=llama3_70b",
    "topology.gpus=64",
    "plan.tp=4",
    "plan.pp=4",
    "plan.vpp=5",
    "software=nemo",
)
SEARCH = ("model=llama3_70b", "topology.gpus=32", "workload.global_batch=128")


def width(result):
    low, high = result["step_time_interval_s"]
    assert low < result["step_time_s"] < high
    return high / low


def test_a_job_like_a_measured_one_is_validated_and_names_it():
    result = rackcast.estimate(*MEASURED_JOB)
    runs = pd.concat(map(measured.load, ("training_runs", "more_training_runs"))).set_index("run_id")
    nearest = runs.loc[[run["run_id"] for run in result["nearest_runs"][:3]]]
    assert nearest[["gpu", "framework"]].drop_duplicates().to_numpy().tolist() == [["h100_sxm", "nemo"]]
    assert "llama3_70b" in set(nearest["model"])
    assert result["evidence"] == "validated"
    assert width(result) < 1.5


@pytest.mark.parametrize(
    "change",
    ["software=trl", "hardware=mi355x", "hardware.hbm_gb_per_s=9000", "model=mixtral_8x22b plan.vpp=1"],
)
def test_the_interval_widens_away_from_it(change):
    assert width(rackcast.estimate(*MEASURED_JOB, *change.split())) > width(rackcast.estimate(*MEASURED_JOB))


def test_a_job_that_no_run_resembles_is_not_validated_though_each_part_was_measured():
    result = rackcast.estimate("model=qwen3_30b_a3b", "software=torchtitan", "workload.seq_len=256")
    assert result["evidence"] == "extrapolated"
    assert any("far from it" in text for text in result["warnings"])


def test_serving_has_intervals_and_neighbours():
    result = rackcast.simulate("workload=serving", "workload.concurrency=8", "workload.requests=32")
    low, high = result["output_tokens_per_s_interval"]
    first_low, first_high = result["ttft_mean_interval_ms"]
    assert low < result["output_tokens_per_s"] < high
    assert first_low < result["ttft_mean_ms"] < first_high
    assert first_high / first_low > high / low
    assert all("vllm" in run["about"] for run in result["nearest_runs"])


def test_serving_vouches_only_for_the_figures_that_we_predict_well():
    clients, rate = (
        rackcast.simulate("workload=serving", "workload.requests=32", load)
        for load in ("workload.concurrency=8", "workload.rate_per_s=2")
    )
    assert (clients["evidence"], clients["ttft_evidence"]) == ("validated", "extrapolated")
    assert rate["evidence"] == "extrapolated"
    widths = [np.divide(*result["tpot_mean_interval_ms"][::-1]) for result in (clients, rate)]
    assert widths[0] < 1.5 < widths[1]


def test_the_odds_of_fitting_fall_through_one_half_at_the_capacity():
    results = rackcast.estimate(*MEASURED_JOB, "hardware.hbm_gib=40,55,65,80,200")
    odds = [result["fit_probability"] for result in results]
    assert odds == sorted(odds)
    assert odds[0] < 0.05 < 0.99 < odds[-1]
    assert [result["fits"] for result in results] == [one >= 0.5 for one in odds]


def test_a_search_keeps_its_margin():
    careful, daring, wide = (
        rackcast.search(*SEARCH, *margin)["best"]
        for margin in ((), ("search.memory_margin=0",), ("search.memory_margin=0.2",))
    )
    assert min(plan["fit_probability"] for plan in careful) >= 0.9 - 1e-9
    assert min(plan["fit_probability"] for plan in daring) < 0.9
    assert daring[0]["step_time_s"] <= careful[0]["step_time_s"] <= wide[0]["step_time_s"]


def test_predict_gives_each_row_what_estimate_does(tmp_path):
    (table := tmp_path / "runs.csv").write_text(
        "gpu,gpus,model,seq_len,global_batch,tp,pp,vpp,framework\n"
        "h100_sxm,64,llama3_70b,4096,1024,4,4,5,nemo\nmi300x,8,mixtral_8x7b,4096,64,1,1,1,trl\n"
    )
    row, result = rackcast.predict(table)["predictions"][0], rackcast.estimate(*MEASURED_JOB)
    assert [row["step_time_low_s"], row["step_time_high_s"]] == pytest.approx(result["step_time_interval_s"])
    assert (row["evidence"], row["fit_probability"]) == (
        "validated",
        pytest.approx(result["fit_probability"]),
    )


def test_fitted_intervals_cover_fresh_draws_whose_errors_grow_with_distance():
    random = np.random.default_rng(0)

    def drawn(count):
        place = random.exponential(size=count) ** 1.5
        errors = random.standard_t(3, count) * 0.05 * np.minimum(1 + place, 6)
        return {"place": Trait(1.0, place), "moe": Trait(1.0, np.zeros(count))}, np.exp(errors)

    traits, ratios = drawn(600)
    rows = pd.DataFrame({"run_id": "", "about": "", "source_id": np.arange(600) % 30, "strict": True})
    runs = fit_measured_runs(rows.astype({"source_id": str}), traits, {"time": ratios})
    traits, ratios = drawn(2000)
    low, high = Nearest.of(runs, "time", traits).interval(ratios)
    for part in (traits["place"].values < 0.5, traits["place"].values > 1.5):
        assert ((low < 1) & (high > 1))[part].mean() == pytest.approx(0.8, abs=0.07)


def test_a_trait_that_widens_is_fitted_and_a_doubt_is_not_counted_twice():
    random = np.random.default_rng(0)
    is_hard, doubts = random.random(900) < 0.5, random.choice([1.0, 2.0], 900)
    errors = random.standard_t(3, 900) / 0.765 * 0.02 * np.where(is_hard, 3, 1) * doubts
    rows = pd.DataFrame({"run_id": "", "about": "", "source_id": np.arange(900) % 30, "strict": True})
    traits = {"hard": Trait(0.0, 1.0 * is_hard, widens=True)}
    runs = fit_measured_runs(rows.astype({"source_id": str}), traits, {"time": np.exp(errors)}, doubts)
    typical = Nearest.of(runs, "time", {"hard": Trait(0.0, [False, True], widens=True)}).typical_error
    assert typical == pytest.approx([0.02, 0.06], rel=0.15)


def test_the_odds_fit_recovers_its_steepness():
    random = np.random.default_rng(0)
    fill = random.uniform(0.6, 1.4, 5000)
    fitted = random.random(5000) < 1 / (1 + fill**25)
    assert fit_odds(fill, fitted, np.ones(5000)).steepness == pytest.approx(25, rel=0.15)


def test_calibrations_that_have_judged_an_answer_can_still_be_compared():
    one, other = (Names().calibration.trust.serving.model_copy(deep=True) for _ in range(2))
    assert len(one.weights) == len(other.weights) > 1
    assert one == other != other.model_copy(update={"sources": other.sources[1:]})
