import numpy as np
import pandas as pd
import pytest

from rackcast.pipeline.config.experiments import load_experiment
from rackcast.pipeline.serving import load_traffic
from rackcast.pipeline.studies.serving import colocation, lending
from rackcast.pipeline.studies.serving.cases import fixed_case
from rackcast.pipeline.workflow.study import Job


@pytest.fixture(scope="module")
def experiment():
    return load_experiment("experiment=serving")


@pytest.fixture(scope="module")
def check(experiment):
    return pd.DataFrame(colocation.check_colocation(Job(experiment))[colocation.COLOCATION.name])


def test_each_ramp_sends_the_square_of_its_peak_and_then_one_request_a_second(experiment):
    scenario = fixed_case(experiment, "static", colocation.RECIPE | colocation.ramps(12))
    requests = load_traffic(scenario)[0].requests
    assert np.bincount(requests.tenant) == pytest.approx([144 + 54, 144 + 27, 144], abs=1)
    assert requests.arrival_s[requests.tenant == 2].min() == pytest.approx(55)


def test_the_measured_knees_and_order_are_those_of_the_chart(check):
    knees = colocation.knees_per_s(check, "measured")
    assert knees == pytest.approx({"static": 13.7, "elastic": 16.8}, abs=0.05)
    assert colocation.quicker(check, "measured").tolist() == ["tie", *["elastic"] * 5]


def test_one_pool_delays_the_knee_as_kvcached_measured(check):
    assert colocation.quicker(check, "simulated").equals(colocation.quicker(check, "measured"))
    theirs, ours = (colocation.knees_per_s(check, side) for side in colocation.SIDES)
    assert ours == pytest.approx(theirs, abs=2)


def test_a_knee_outside_the_rates_is_said_to_be_missing(check):
    assert "none simulated" in colocation.statements(check.assign(simulated_ttft_ms=50.0))[1]


@pytest.mark.parametrize(
    ("traffic", "neighbour", "rate_per_s", "on_target", "missing"),
    [
        ("Long answers", "quiet", 4.5, "wider TP", "lending"),
        ("Long answers", "strict", 1.5, "lending", "wider TP"),
        ("Shared documents", "quiet", 1.0, "host cache", "lending"),
    ],
)
def test_each_remedy_has_its_case(experiment, traffic, neighbour, rate_per_s, on_target, missing):
    case = "qwen3_32b", traffic, neighbour
    assert lending.is_on_target(experiment, case, on_target, rate_per_s)
    assert not lending.is_on_target(experiment, case, missing, rate_per_s)


def test_lending_wins_only_by_more_than_one_rung():
    rates = {"a": (1, 1, 0, lending.RUNG_RATIO**2), "b": (1, 1, 0, lending.RUNG_RATIO), "c": (0, 0, 0, 0)}
    frame = pd.DataFrame(
        {"model": model, "traffic": "Chat", "neighbour": "busy", "remedy": remedy, "rate_per_s": rate}
        for model, own in rates.items()
        for remedy, rate in zip(lending.REMEDIES, own, strict=True)
    )
    assert lending.statements(frame)[0].endswith("in 1 of 3 cases: a with chat beside a busy neighbour.")
