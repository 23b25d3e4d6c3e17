"""Thermal constants from a telemetry table, GPU by GPU, with their error on held-out samples."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from rackcast.models.power.thermal_fit import ThermalFit, fit_thermal

FIT_COLUMNS = ("gpu", *ThermalFit.__annotations__, "held_out_rms_c", "constant_guess_rms_c")


def fit_gpus(samples: pd.DataFrame) -> pd.DataFrame:
    """A row for each GPU whose log can be fitted. The errors are of a first-half fit on the second half."""
    rows = []
    for gpu, log in samples.groupby("gpu", sort=False):
        time_s, power_w, temperature_c = log[["time_s", "power_w", "temperature_c"]].dropna().to_numpy().T
        if not (fit := fit_thermal(time_s, power_w, temperature_c)):
            continue
        rows.append({"gpu": gpu, **asdict(fit)})
        half = len(time_s) // 2
        if early := fit_thermal(time_s[:half], power_w[:half], temperature_c[:half]):
            later_c = temperature_c[half:]
            rows[-1]["held_out_rms_c"] = _rms(early.temperature_c(time_s, power_w)[half:] - later_c)
            rows[-1]["constant_guess_rms_c"] = _rms(temperature_c[:half].mean() - later_c)
    return pd.DataFrame(rows, columns=list(FIT_COLUMNS))


def _rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))
