import pandas as pd
import pytest

from rackcast.pipeline.config.experiments import load_experiment
from rackcast.pipeline.studies.new_source.study import findings
from rackcast.pipeline.studies.new_source.trials import try_sources
from rackcast.pipeline.workflow.study import Job


@pytest.mark.slow
def test_three_runs_of_an_unseen_source_cut_the_error_on_its_others():
    job = Job(load_experiment("experiment=new_source", "params.draws=3"), args={"sources": ["llm_foundry"]})
    trials = pd.DataFrame(try_sources(job)["trials"])
    assert set(trials["runs_fitted"]) == {3}
    assert trials["error_after"].mean() < trials["error_before"].mean()
    assert findings({"trials": trials})[1].text == "It helps on 1 of them."
