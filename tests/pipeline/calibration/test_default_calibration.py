"""The committed calibration is what the data gives today, and its error out of sample has not grown."""

import pandas as pd
import pytest

from rackcast.models.specs.calibration import Calibration, SoftwareFit
from rackcast.pipeline.calibration.kernels import fit_kernels
from rackcast.pipeline.calibration.network import fit_network
from rackcast.pipeline.calibration.software import fit_software
from rackcast.pipeline.prediction.collectives import predict_collectives
from rackcast.pipeline.prediction.kernels import predict_kernels
from rackcast.pipeline.prediction.rows import Names
from rackcast.pipeline.prediction.training import predict_training
from rackcast.pipeline.studies.validation import fits, tables
from rackcast.pipeline.studies.validation.errors import headline

pytestmark = pytest.mark.filterwarnings("ignore::rackcast.pipeline.prediction.rows.PredictionWarning")

PARTS = {
    "kernels": (fit_kernels, predict_kernels),
    "network": (fit_network, predict_collectives),
    "software": (fit_software, predict_training),
}


@pytest.fixture(scope="module")
def ingested():
    return fits.ingest(None)


def refitted(part, rows):
    """The committed calibration, with one part fitted afresh from its priors."""
    committed = Names().calibration.changed(software=SoftwareFit())
    fit = PARTS[part][0](rows, Names(calibration=committed), getattr(Calibration(), part))
    return committed.changed(**{part: fit})


def out_of_sample(part, ingested):
    table, predict = fits.split(part, ingested), PARTS[part][1]
    # One deal, for speed. The slow tests hold all ten to the tracked results.
    folds = [table.deals[0] == fold for fold in sorted(set(table.deals[0]))]
    assert all(set(table.groups[fold]).isdisjoint(table.groups[~fold]) for fold in folds)
    predicted = pd.concat(
        predict(table.rows[fold], Names(calibration=refitted(part, table.rows[~fold]))) for fold in folds
    )
    return headline(table.rows.join(predicted))


def error(rows, column):
    return (rows[f"predicted_{column}"] / rows[column] - 1).abs()


@pytest.mark.parametrize("part", PARTS)
def test_the_committed_fit_is_not_stale(part, ingested):
    fresh = getattr(refitted(part, fits.split(part, ingested).rows), part)
    flat_fresh, flat_committed = (
        pd.json_normalize(fit.model_dump()).iloc[0].to_dict()
        for fit in (fresh, getattr(Names().calibration, part))
    )
    assert flat_committed == pytest.approx(flat_fresh, rel=0.01), "Run `make calibration`."


def test_kernel_error_has_not_grown(ingested):
    assert (
        error(out_of_sample("kernels", ingested).query("source_id != 'rackcast'"), "time_us").mean() < 0.065
    )


def test_collective_error_has_not_grown(ingested):
    rows = out_of_sample("network", ingested)
    assert error(rows[rows["size_bytes"] >= 2**20], "time_us").mean() < 0.103
    assert error(rows, "time_us").median() < 0.069


@pytest.mark.slow
def test_step_time_and_memory_errors_have_not_grown(ingested):
    every = out_of_sample("software", ingested)
    is_newer = every["table"] == tables.MEASURED_NEWER_RUNS.name
    assert error(every[is_newer], "step_time_s").median() < 0.09
    rows = every[~is_newer]
    names = Names()
    is_moe = rows["model"].map(lambda name: names.model(name).moe_layers > 0)
    assert error(rows[~is_moe], "step_time_s").mean() < 0.094
    assert error(rows[is_moe], "step_time_s").median() < 0.10
    assert error(rows, "peak_memory_gib").median() < 0.075
    assert (rows["predicted_status"] == rows["status"]).mean() > 0.92
