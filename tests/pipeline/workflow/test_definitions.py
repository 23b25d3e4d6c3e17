"""A saved config.yaml repeats a run from another folder, once every file that defined a choice is gone."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

from rackcast.pipeline.workflow.local import run_study
from rackcast.pipeline.workflow.run import requested_run

OWN_FILES = {
    "conf/hardware/my_gpu.yaml": "defaults: [h200_sxm, _self_]\nhbm_gb_per_s: 9000",
    "conf/topology/my_hall.yaml": "defaults: [rail_optimized, _self_]\ngpus: 16",
    "conf/model/my_model.yaml": "defaults: [llama3_8b, _self_]\nlayers: 4",
    "conf/model/from_file.yaml": "path: conf/config.json",
    "conf/workload/my_job.yaml": "defaults: [pretrain, _self_]\nglobal_batch: 16",
    "conf/workload/my_tenants.yaml": "kind: serving\ntrace: requests.csv\n"
    "tenants: [{name: a, model: my_model}, {name: b, model: from_file}]",
    "conf/plan/my_plan.yaml": "tp: 2",
    "conf/software/my_code.yaml": "defaults: [torchtitan, _self_]\naliases: [ours]",
    "conf/security/my_mode.yaml": "defaults: [link_gcm, _self_]\nengine_gb_per_s: 100",
    "conf/cooling/my_room.yaml": "defaults: [air, _self_]\ninlet_c: 35",
    "conf/cost/my_prices.yaml": "gpu_hour_usd: 1",
    "conf/serving_policy/my_policy.yaml": "defaults: [elastic, _self_]\ntoken_budget: 512",
    "conf/calibration/my_fit/power.json": '{"compute_w": 99}',
    "conf/experiment/mine.yaml": "choices: {hardware: my_gpu, topology: my_hall, model: my_model, "
    "workload: my_job, plan: my_plan, software: my_code, security: my_mode, cooling: my_room, "
    "cost: my_prices, calibration: my_fit}\naxes: {workload.seq_len: [1024, 2048]}",
    "requests.csv": "arrival_s,tenant,input_tokens,output_tokens\n0,a,90,12\n0.4,b,40,3",
    "lab/runs.csv": "gpu,gpus,framework,model,seq_len,global_batch,step_time_s\n"
    "my_gpu,8,ours,my_model,2048,64,0.7",
}
SERVING = "experiment=sweep workload=my_tenants serving_policy=my_policy params.command=simulate"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch, repository):
    for name, text in OWN_FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    shutil.copy(repository / "tests/traces/fixtures/config.json", tmp_path / "conf")
    monkeypatch.chdir(tmp_path)


def repeat_of(run, monkeypatch):
    Path("config.yaml").write_text(yaml.safe_dump(run.to_config(), sort_keys=False))
    shutil.rmtree("conf")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    return requested_run({"from": "../config.yaml"})


@pytest.mark.parametrize(
    "overrides",
    [
        "experiment=mine",
        "experiment=sweep model=hf_config model.path=conf/config.json plan.tp=1,2",
        f"{SERVING} topology.gpus=2,4",
        pytest.param("experiment=calibrate inputs.dir=lab", marks=pytest.mark.slow),
    ],
)
def test_a_repeat_gives_the_same_tables(overrides, monkeypatch):
    run = requested_run({"overrides": overrides})
    first = run_study(run.experiments[0])
    again = run_study(repeat_of(run, monkeypatch).experiments[0])
    (answers,) = (first[name] for name in ("points", "serving_points", "errors") if len(first.get(name, ())))
    assert "error" not in answers or answers["error"].isna().all()
    for name, table in first.items():
        pd.testing.assert_frame_equal(table, again[name])


def test_a_choice_inside_a_parameter_is_saved(monkeypatch):
    run = requested_run({"overrides": ["experiment=traces", "params.what_ifs=['hardware=my_gpu']"]})
    (experiment,) = repeat_of(run, monkeypatch).experiments
    assert experiment.catalogue.definition("hardware", "my_gpu")["hbm_gb_per_s"] == 9000
