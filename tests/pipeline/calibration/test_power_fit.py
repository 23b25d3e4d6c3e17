import pytest

from rackcast.pipeline.calibration.power import fit_power


def test_the_committed_fit_is_current(scenario):
    calibration = scenario().calibration
    assert dict(fit_power(calibration)) == pytest.approx(dict(calibration.power), rel=0.01)
