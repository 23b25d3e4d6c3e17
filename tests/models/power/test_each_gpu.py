"""Every packaged GPU states its own limits and cooling, each with where it comes from."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from rackcast.models.power.thermal import HeatPath
from rackcast.traces import measured

FILES = {path.stem: path for path in sorted((Path(__file__).parents[3] / "conf/hardware").glob("*.yaml"))}
QUANTITIES = {
    "min_power_limit_w": "min_power_limit",
    "idle_power_w": "idle_power_observed",
    "max_clock_mhz": "max_sm_clock",
    "slowdown_temperature_c": "slowdown_temperature",
}


def stated(gpu, key):
    """The value in the GPU's own file, and the first word of its comment."""
    found = re.search(rf"^{key}: (\S+)  # (\w+)", FILES[gpu].read_text(), re.MULTILINE)
    assert found, f"{gpu} must state {key} and its source, or `null  # unknown`"
    return yaml.safe_load(found[1]), found[2]


def read_c_per_w(gpu, reference):
    """The median machine's rise for each watt. In rows, half of the GPUs read have exhaust added."""
    readings = measured.load("loaded_temperatures").query("gpu == @gpu")
    assert (readings.power_w > reference.hardware.tdp_w / 2).all()
    rises = (readings.temperature_c - reference.cooling.inlet_c) / readings.power_w
    fit = reference.calibration.power
    exhaust_share = fit.exhaust_c_per_w / (fit.fast_c_per_w + fit.slow_c_per_w)
    has_rows = reference.hardware.cooler == "air"
    return rises.groupby(readings.machine).mean().median() / (1 + has_rows * exhaust_share / 2)


@pytest.mark.parametrize("gpu", FILES)
def test_a_limit_is_its_sources_figure_or_is_marked(gpu):
    figures = pd.concat(map(measured.load, ("hardware", "more_hardware"))).query("gpu == @gpu")
    sources = {*measured.load("sources").source_id, *measured.load("more_hardware_sources").source_id}
    assert {*figures.source_id} <= sources
    for key in (*QUANTITIES, "cooler"):
        value, basis = stated(gpu, key)
        assert (value is None) == (basis == "unknown")
        rows = figures[figures.quantity == QUANTITIES.get(key)]
        if basis in ("unknown", "assumed", "cited"):
            assert rows.empty
        else:
            dies = 2 if gpu.startswith("mi250") else 1
            assert rows[rows.source_id == basis].value.tolist() == [value * dies]


@pytest.mark.parametrize("gpu", FILES)
def test_a_gpu_has_a_temperature_only_where_its_own_file_gives_the_grounds(scenario, gpu):
    reference, (value, basis) = scenario(f"hardware={gpu}"), stated(gpu, "thermal_c_per_w")
    path = HeatPath.of(reference)
    assert np.isnan(path.fast_c_per_w) == (basis == "unknown")
    assert reference.hardware.has_fitted_cooling == (basis == "fitted")
    if basis == "derived":
        assert value == pytest.approx(read_c_per_w(gpu, reference), rel=0.05)
        assert path.fast_c_per_w + path.slow_c_per_w == pytest.approx(value)
    # Measured step times were fitted without thermal throttling.
    rear_c_per_w = path.fast_c_per_w + path.slow_c_per_w + path.exhaust_c_per_w
    assert not path.inlet_c + rear_c_per_w * reference.hardware.tdp_w >= path.slowdown_c


def test_readings_put_an_h100_within_ten_degrees_of_its_logs(scenario):
    path = HeatPath.of(h100 := scenario("hardware=h100_sxm"))
    assert abs(read_c_per_w("h100_sxm", h100) - path.fast_c_per_w - path.slow_c_per_w) * 700 < 10


def test_only_gpus_in_rows_breathe_exhaust(scenario):
    coolers = [scenario("hardware=b300", f"hardware.cooler={one}") for one in ("air", "card", "liquid")]
    assert (HeatPath.of(*coolers).exhaust_c_per_w > 0).tolist() == [True, False, False]


def test_a_given_resistance_beats_the_logs_which_beat_the_packaged_one(scenario):
    def c_per_w(*overrides, logged=()):
        one = scenario("hardware=l40s", *overrides)
        power = one.calibration.power.changed(logged_gpus=logged)
        path = HeatPath.of(one.model_copy(update={"calibration": one.calibration.changed(power=power)}))
        return path.fast_c_per_w + path.slow_c_per_w

    assert c_per_w(logged=("l40s",)) != pytest.approx(c_per_w())
    assert c_per_w("hardware.thermal_c_per_w=0.2", logged=("l40s",)) == pytest.approx(0.2)
