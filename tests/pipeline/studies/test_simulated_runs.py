"""The validation section that simulates the measured runs, on a sample of them."""

import pandas as pd
import pytest

from rackcast.pipeline.config.experiments import load_experiment
from rackcast.pipeline.studies.validation import simulated, simulated_runs
from rackcast.pipeline.studies.validation.simulated_runs import DISAGREEMENTS, SIMULATED_RUNS
from rackcast.pipeline.workflow.study import Job


@pytest.mark.filterwarnings("ignore::rackcast.pipeline.prediction.rows.PredictionWarning")
def test_runs_without_a_pipeline_agree_and_every_other_difference_is_explained(monkeypatch):
    monkeypatch.setattr(simulated_runs, "SHARDS", 16)
    monkeypatch.setattr(simulated_runs, "AGREEMENT", 0.01)
    rows = simulated_runs.simulate_runs(Job(load_experiment("experiment=validation"), args={"part": 6}))
    tables = {name: pd.DataFrame(own) for name, own in rows.items()}
    runs, apart = tables[SIMULATED_RUNS.name], tables[DISAGREEMENTS.name]
    assert runs.loc[runs["pp"] == 1, "difference"].abs().max() < 0.05
    assert list(apart["run_id"]) == list(runs.loc[runs["difference"].abs() > 0.01, "run_id"])
    assert apart["explanation"].str.contains("%: ").all()
    assert f"{len(runs) - len(apart)} of {len(runs)}" in simulated.findings(tables)[0].text
