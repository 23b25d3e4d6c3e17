import pytest

from rackcast.pipeline.config.experiments import load_experiment
from rackcast.pipeline.workflow.inputs import all_inputs


@pytest.mark.parametrize("folder", [".", "..", "../link"])
def test_what_a_run_writes_is_no_input_of_the_next(tmp_path, monkeypatch, folder):
    for name in ("runs.csv", "results/calibrate/tables/found.csv", "conf/calibration/lab/software.json"):
        (tmp_path / "lab" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "lab" / name).write_text("{}")
    (tmp_path / "link").symlink_to("lab")
    monkeypatch.chdir(tmp_path / "lab")
    found = all_inputs(load_experiment("experiment=calibrate", f"inputs.dir={folder}"))
    assert {one.path.name for one in found} == {"runs.csv"}
