import numpy as np
import pandas as pd
import pytest

from rackcast.models.power.thermal import HeatPath
from rackcast.pipeline.calibration.cluster.thermal import fit_resistances, thermal_rows
from rackcast.pipeline.calibration.power import fit_power
from rackcast.pipeline.prediction.rows import Names


def test_the_committed_fit_is_current(scenario):
    calibration = scenario().calibration
    new, old = (
        fit.model_dump(exclude={"logged_gpus"}) for fit in (fit_power(calibration), calibration.power)
    )
    assert new == pytest.approx(old, rel=0.01)


def test_a_fit_to_a_gpus_own_logs_gives_it_a_temperature(scenario):
    a100, time_s = scenario("hardware=a100_sxm_80"), np.arange(0.0, 600, 3)
    power_w = np.where(time_s < 300, 100.0, 400.0)
    log = pd.DataFrame({"time_s": time_s, "power_w": power_w, "temperature_c": 20 + 0.12 * power_w})
    fit = fit_resistances(thermal_rows(log, 0, a100).assign(gpu="a100_sxm_80"), Names())
    stored = type(fit).model_validate(fit.model_dump(mode="json"))
    path = HeatPath.of(a100.changed(calibration=a100.calibration.changed(power=stored)))
    assert HeatPath.of(a100).fast_c_per_w != pytest.approx(path.fast_c_per_w)
    assert path.fast_c_per_w + path.slow_c_per_w == pytest.approx(0.12, rel=0.1)
