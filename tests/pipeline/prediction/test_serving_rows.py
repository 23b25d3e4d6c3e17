"""Each column of a serving table reaches the simulation."""

import numpy as np
import pandas as pd
import pytest

import rackcast
from rackcast.pipeline.calibration.serving import serving_runs
from rackcast.pipeline.prediction import serving
from rackcast.pipeline.prediction.rows import Names, records

NAMES = Names()
ROW = {"gpu": "h100_sxm", "gpus": 1, "model": "llama3_8b", "input_tokens": 500, "output_tokens": 50}
CLOSED = ROW | {"concurrency": 4, "requests": 12, "lengths": "fixed"}


def predicted(*rows):
    return serving.predict_serving(pd.DataFrame(rows).convert_dtypes(), NAMES)


def test_every_measured_row_is_a_valid_scenario():
    for row in records(serving_runs()).values():
        assert NAMES.scenario(serving.overrides_of(row, NAMES)).workload.kind == "serving"


def test_predictions_ignore_what_was_measured():
    rows = serving_runs().query("run_id in ('inferencemax_001', 'mooncake_pd_001', 'ruiz_speculative_009')")
    told = ["source_id", "run_id", "strict", "assumed", "note", "features", "baseline_run_id"]
    bare = serving.predict_serving(rows.drop(columns=[*serving.PREDICTED, *told]), NAMES)
    assert bare.equals(serving.predict_serving(rows, NAMES))
    assert bare.drop(columns=["error", "evidence", "ttft_evidence"]).gt(0).all(axis=None)


def test_pools_share_out_the_gpus():
    row = CLOSED | {"gpus": 10, "tp": 2, "prefill_tp": 4}
    plan = NAMES.scenario(serving.overrides_of(row, NAMES)).plan
    assert (plan.replicas, plan.prefill.tp) == ((3,), (4,))


def test_a_pool_alone_has_only_its_own_measures():
    both, prefill, decode = (
        predicted(CLOSED | {"phase": phase}).iloc[0] for phase in ("both", "prefill", "decode")
    )
    assert np.isnan(prefill.predicted_tpot_ms)
    assert prefill.predicted_input_tokens_per_s > 2 * both.predicted_input_tokens_per_s
    assert decode.predicted_output_tokens_per_s > both.predicted_output_tokens_per_s
    assert both.predicted_e2e_ms == pytest.approx(both.predicted_ttft_ms + 49 * both.predicted_tpot_ms)
    assert both.predicted_input_tokens_per_s == pytest.approx(10 * both.predicted_output_tokens_per_s)
    assert (both.evidence, decode.evidence) == ("validated", "extrapolated")


def test_deepseeks_production_decode_is_within_a_third():
    """14,800 tokens/s for each node of eight, at 20 to 22 for each user."""
    layout = {"gpus": 144, "tp": 144, "ep": 144, "attention_dp": 144, "two_batch_overlap": True}
    load = {"input_tokens": 4980, "output_tokens": 18, "concurrency": 88 * 144, "requests": 88 * 144}
    row = (
        ROW
        | layout
        | load
        | {"gpu": "h800_sxm", "model": "deepseek_v3", "phase": "decode", "lengths": "fixed"}
    )
    (answer,) = predicted(row).itertuples()
    assert 1000 / answer.predicted_tpot_ms == pytest.approx(21, rel=1 / 3)
    assert answer.evidence == "extrapolated"


def test_a_long_closed_loop_is_extended_from_its_middle(monkeypatch):
    pools = {"gpus": 2, "tp": 1, "prefill_tp": 1, "output_tokens": 200}
    row = ROW | pools | {"concurrency": 32, "requests": 320, "lengths": "uniform_80_100"}
    whole = predicted(row).filter(like="predicted_")
    monkeypatch.setattr(serving, "SIMULATED_REQUESTS", 1)
    extended = predicted(row).filter(like="predicted_")
    assert not extended.equals(whole)
    ratios = (extended / whole).iloc[0]
    assert ratios.pop("predicted_ttft_ms") == pytest.approx(1, rel=0.15)
    np.testing.assert_allclose(ratios, 1, rtol=0.02)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"load": "sideways"}, "Unknown load"),
        ({"load": "open"}, "request_rate"),
        ({"model": "llama3_70b"}, "don't fit"),
        ({"gpus": 4, "tp": 2, "replicas": 3}, "replicas=3 times tp=2"),
        ({"gpus": 4, "tp": 2, "prefill_tp": 4}, "besides the 4 of the prefill pool"),
        ({"gpus": 4, "prefill_tp": 2}, "needs tp"),
        ({"draft_method": "model", "draft_model": "qwen_tiny"}, "Unknown model"),
        ({"draft_method": "mtp", "draft_tokens": 1, "accepted_tokens": 3}, "bonus token"),
        ({"model": "qwen3_1p7b", "input_tokens": 50000}, "past the 40,960"),
    ],
)
def test_a_bad_row_gets_its_reason(cells, cause):
    assert cause in predicted(CLOSED | cells).error[0]


@pytest.mark.parametrize(
    ("override", "level", "cause"),
    [
        ("workload.adapters=2", "modelled", "Adapters"),
        ("plan.prefill.tp=1", "extrapolated", "Few measured runs have prefill and decode pools"),
        ("plan.pp=2", "extrapolated", "pipeline stages"),
        ("workload.precision=nvfp4", "extrapolated", "NVFP4"),
        ("serving_policy.draft.method=eagle3", "extrapolated", "accepted_tokens"),
    ],
)
def test_an_unmeasured_feature_is_not_called_validated(override, level, cause):
    result = rackcast.simulate("workload=serving", "workload.concurrency=1", "workload.requests=2", override)
    assert result["evidence"] == level
    assert cause in " ".join(result["warnings"])
