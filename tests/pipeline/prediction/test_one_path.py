"""`predict` knows nothing that `estimate` and `simulate` don't."""

import warnings

import pandas as pd
import pytest

import rackcast
from rackcast.pipeline.prediction import serving, training
from rackcast.pipeline.prediction.rows import Names, PredictionWarning, records
from rackcast.traces import measured

DENSE = {"gpu": "h100_sxm", "gpus": 8, "model": "llama3_8b", "seq_len": 4096, "global_batch": 64}
SERVED = {"gpu": "h100_sxm", "gpus": 1, "model": "llama3_8b", "input_tokens": 2000, "concurrency": 16}
# The others take a minute together.
QUICK_EVERY = 12


@pytest.fixture(scope="module")
def names():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PredictionWarning)
        names = Names()
        names.software("meta-internal")
        return names


@pytest.mark.parametrize("table", ["training_runs", "training_memory"])
def test_every_training_row_is_its_estimate(names, table):
    rows = measured.load(table).drop(columns=["memory_kind", "memory_rank"])
    predicted = training.predict_training(rows, names)
    for index, row in records(rows).items():
        estimate = rackcast.estimate(training.overrides_of(row, names))
        assert predicted.loc[index].tolist() == [
            pytest.approx(estimate["step_time_s"], rel=1e-9),
            pytest.approx(estimate["peak_memory_gib"], rel=1e-9),
            "ok" if estimate["fits"] else "oom",
            pytest.approx(estimate["fit_probability"], rel=1e-6),
            *(pytest.approx(end_s, rel=1e-6) for end_s in estimate["step_time_interval_s"]),
            estimate["evidence"],
            "",
        ], row["run_id"]


@pytest.mark.parametrize("every", [QUICK_EVERY, pytest.param(1, marks=pytest.mark.slow)])
def test_every_serving_row_is_its_simulation(names, every):
    rows = measured.load("serving_runs")[::every]
    predicted = serving.predict_serving(rows, names).drop(columns=list(serving.INTERVAL_COLUMNS))
    for index, row in records(rows).items():
        simulated = rackcast.simulate(serving.overrides_of(row, names))
        statistic = row.get("latency_statistic", "mean").replace("median", "p50")
        fields = ("output_tokens_per_s", f"ttft_{statistic}_ms", f"tpot_{statistic}_ms")
        fields += (f"e2e_{statistic}_ms", "input_tokens_per_s", "evidence", "ttft_evidence")
        assert predicted.loc[index].tolist() == [*(simulated[field] for field in fields), ""], row["run_id"]


def test_a_row_takes_the_engines_defaults_as_the_command_line_does(names):
    row = SERVED | {"engine": "TensorRT-LLM", "output_tokens": 500, "concurrency": 300, "requests": 600}
    row["lengths"] = "fixed"
    (tpot_ms,) = serving.predict_serving(pd.DataFrame([row]), names).predicted_tpot_ms
    typed = "workload=serving software=trtllm workload.input_tokens=2000 workload.output_tokens=500"
    simulated = rackcast.simulate(*typed.split(), "workload.concurrency=300", "workload.requests=600")
    assert tpot_ms == simulated["tpot_mean_ms"]


def test_a_round_length_is_like_its_neighbours(names):
    rows = pd.DataFrame([SERVED | {"output_tokens": tokens} for tokens in (999, 1000, 1001)])
    rows["lengths"] = "fixed"
    ttft_ms = serving.predict_serving(rows, names).predicted_ttft_ms
    assert ttft_ms.max() < 1.01 * ttft_ms.min()
    varied = serving.predict_serving(rows.assign(lengths="uniform_80_100"), names).predicted_ttft_ms
    unstated = serving.predict_serving(rows.drop(columns="lengths"), names).predicted_ttft_ms
    assert max(varied.max(), unstated.max()) < ttft_ms.min() / 2


def test_no_cell_changes_what_another_means(names):
    moe = DENSE | {"model": "qwen3_30b_a3b", "gpus": 64, "ep": 8, "framework": "megatron-bridge"}
    scenario = training.scenario_of(
        moe | {"recompute": "selective", "seq_len": 16384, "flash_attention": False}, names
    )
    assert (scenario.software.selective_recompute, scenario.software.year) == ("attention_core", None)
    assert scenario.training.routing == "dropless"


@pytest.mark.parametrize(
    ("software", "year", "expected"),
    [
        ("nemo", "null", ("tuned", "fused", True)),
        ("nemo", 2024, ("early", "fused", True)),
        ("nemo", 2023, ("flash2", "fused", True)),
        ("megatron_lm", 2022, ("flash2", "fused", False)),
        ("torchtitan", 2024, ("flash2", "torch_fp32", True)),
        ("torchtitan", 2026, ("tuned", "fused", True)),
    ],
)
def test_a_framework_is_priced_as_it_was_in_its_year(scenario, software, year, expected):
    profile = scenario(f"software={software}", f"software.year={year}").software
    assert (profile.attention_generation, profile.loss_kernel, profile.has_async_sends) == expected
