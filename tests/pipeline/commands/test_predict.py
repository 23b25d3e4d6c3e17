import pandas as pd
import pytest

import rackcast
from rackcast.traces import measured

NEVER_READ = [
    *("source_id", "cluster_id", "run_id", "reported_metric", "reported_value", "strict", "assumed", "note"),
    *("step_time_s", "peak_memory_gib", "status", "time_us"),
]
RUNS = "gpu,gpus,model,seq_len,global_batch,tp,framework\n"


def as_text(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.mark.parametrize("name", ["training_runs", "training_memory", "collectives", "kernels"])
def test_every_row_is_predicted_from_its_description_alone(cli, tmp_path, name):
    original = as_text(measured.path_of(name))
    original.drop(columns=NEVER_READ, errors="ignore")[::-1].to_csv(tmp_path / "bare.csv", index=False)
    assert cli("predict", measured.path_of(name), "--output", tmp_path / "whole.csv")[0] == 0
    rackcast.predict(tmp_path / "bare.csv", output=tmp_path / "out.csv", models=measured.path_of("models"))
    whole, bare = as_text(tmp_path / "whole.csv"), as_text(tmp_path / "out.csv")[::-1].reset_index(drop=True)
    added = [column for column in whole if column.startswith("predicted_")]
    assert whole[original.columns].equals(original)
    assert set(whole["error"]) == {""}
    assert added and (whole[added] != "").all(axis=None)
    assert whole[added].equals(bare[added])


def test_a_row_matches_the_estimate_and_bad_rows_keep_their_place(tmp_path):
    rows = [
        "NVIDIA H100 80GB HBM3,8,llama3_8b,4096,64,2,NeMo",
        "h100_sxm,8,llama3_8b,4096,64,3,nemo",
        "h100_sxm,8,llama3_8bb,4096,64,2,nemo",
        "h100_sxm,eight,llama3_8b,4096,64,2,nemo",
        "h100_sxm,8,llama3_8b,4096,64,2,homemade",
    ]
    (tmp_path / "runs.csv").write_text(RUNS + "\n".join(rows))
    result = rackcast.predict(tmp_path / "runs.csv")
    good, impossible, misspelt, unreadable, unknown = result["predictions"]
    plan = ("workload.global_batch=64", "plan.tp=2")
    estimate = rackcast.estimate(*plan, "software=nemo")
    assert good["predicted_step_time_s"] == pytest.approx(estimate["step_time_s"])
    assert good["predicted_peak_memory_gib"] == pytest.approx(estimate["peak_memory_gib"])
    assert unknown["predicted_step_time_s"] == pytest.approx(rackcast.estimate(*plan)["step_time_s"])
    assert "homemade" in " ".join(result["warnings"])
    assert "plan.tp=2 or 4" in impossible["error"]
    assert "Did you mean llama3_8b" in misspelt["error"]
    assert "eight" in unreadable["error"] and unreadable["predicted_step_time_s"] is None


def test_a_column_named_for_a_key_sets_it(tmp_path):
    header = RUNS.strip() + ", Security ,hardware.power_limit_w,workload\n"
    cells = ("link_gcm,400", ",", "on,", '"none,tdisp",')
    rows = [f"h100_sxm,8,llama3_8b,4096,64,2,,{one},ours\n" for one in cells]
    (tmp_path / "runs.csv").write_text(header + "".join(rows))
    result, plan = rackcast.predict(tmp_path / "runs.csv"), ("workload.global_batch=64", "plan.tp=2")
    both, blank, unknown, swept = result["predictions"]
    estimate = rackcast.estimate(*plan, "security=link_gcm", "hardware.power_limit_w=400")
    assert both["predicted_step_time_s"] == pytest.approx(estimate["step_time_s"])
    assert blank["predicted_step_time_s"] == pytest.approx(rackcast.estimate(*plan)["step_time_s"])
    assert "security" in unknown["error"] and "its own row" in swept["error"]
    assert result["warnings"][-1].endswith("predictions: workload.")


@pytest.mark.parametrize(
    "keys",
    [
        {"security": "hopper_ppcie", "hardware.power_limit_w": 250, "workload.adapters": 3},
        {"workload.turns": 2, "serving_policy.host_cache_gib": 1, "serving_policy.disk_cache_gib": 9},
        {"serving_policy.autoscale.max_replicas": 3, "serving_policy.autoscale.interval_s": 1},
        {"workload.tenants": 3, "serving_policy": "peer_offload", "plan.prefill.replicas": 1},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_a_serving_row_with_any_features_matches_the_simulation(tmp_path, keys):
    row = {"gpu": "h100_sxm", "gpus": 2, "tp": 2, "model": "llama3_8b", "request_rate": 9, "requests": 30}
    row |= {"input_tokens": 900, "output_tokens": 20} | keys
    pd.DataFrame([row]).to_csv(tmp_path / "runs.csv", index=False)
    (predicted,) = rackcast.predict(tmp_path / "runs.csv")["predictions"]
    load = {"rate_per_s": 9, "requests": 30, "input_tokens": 900, "output_tokens": 20}
    simulated = rackcast.simulate(
        "workload=serving", "topology.gpus=2", "plan.tp=2", {"workload": load}, keys
    )
    assert predicted["predicted_ttft_ms"] == pytest.approx(simulated["ttft_mean_ms"])
    assert predicted["predicted_output_tokens_per_s"] == pytest.approx(simulated["output_tokens_per_s"])


@pytest.mark.parametrize(("key", "cause"), [("plan.tp", "plan keys take 2"), ("workload.trace", "simulate")])
def test_a_key_that_contradicts_its_row_is_refused(tmp_path, key, cause):
    (tmp_path / "runs.csv").write_text(
        f"gpu,gpus,model,input_tokens,output_tokens,{key}\nh100_sxm,8,llama3_8b,9,9,2"
    )
    assert cause in rackcast.predict(tmp_path / "runs.csv")["predictions"][0]["error"]


def test_a_keys_numbers_are_spelt_as_the_files_others(tmp_path):
    header = RUNS.strip() + ",Hardware.Power limit W\n"
    row = "h100_sxm,8,llama3_8b,4096,64,2,,400.5\n"
    (tmp_path / "plain.csv").write_text(header + row)
    (tmp_path / "german.csv").write_text(header.replace(",", ";") + row.replace(",", ";").replace(".", ","))
    (tmp_path / "bad.csv").write_text(header + row.replace("64", "many"))
    plain, german, bad = (rackcast.predict(tmp_path / f"{name}.csv") for name in ("plain", "german", "bad"))
    assert german == plain and (plain["predicted"], plain["warnings"]) == (1, [])
    assert "many" in bad["predictions"][0]["error"]


def test_a_models_table_adds_shapes(tmp_path):
    (tmp_path / "runs.csv").write_text(RUNS + "h100_sxm,8,mine,4096,64,1,\nh100_sxm,8,llama2_7b,4096,64,1,\n")
    (tmp_path / "models.csv").write_text(
        "model,layers,hidden,ffn_hidden,heads,vocab\nmine,32,4096,11008,32,32000\n"
    )
    mine, same = rackcast.predict(tmp_path / "runs.csv", models=tmp_path / "models.csv")["predictions"]
    assert mine == same and mine["error"] == ""


@pytest.mark.parametrize(
    "text",
    [
        RUNS + "h100_sxm,8,nothing,4096,64,1,",
        "gpu,gpus,collective,size_bytes\nh100_sxm,8,gossip,64",
        "gpu,op,dtype,m\nh100_sxm,gemm,bf16,8",
    ],
)
def test_a_table_with_no_usable_row_still_gets_its_reasons(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    result = rackcast.predict(tmp_path / "table.csv")
    assert result["predicted"] == 0 and result["predictions"][0]["error"]


def test_the_input_is_never_overwritten(cli, tmp_path):
    (table := tmp_path / "runs.csv").write_text(text := RUNS + "h100_sxm,8,llama3_8b,4096,64,1,\n")
    assert cli("predict", table, "--output", table)[0] == 2
    assert table.read_text() == text


def test_an_unreadable_measurement_does_not_stop_its_prediction(tmp_path):
    rows = (f"h100_sxm,8,llama3_8b,4096,64,{cell}\n" for cell in ("3.1", "OOM", "#DIV/0!"))
    (tmp_path / "runs.csv").write_text("gpu,gpus,model,seq_len,global_batch,step_time_s\n" + "".join(rows))
    first, *others = rackcast.predict(tmp_path / "runs.csv")["predictions"]
    assert first["error"] == "" and others == [first, first]
