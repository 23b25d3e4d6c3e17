"""Fit one GPU's thermal constants to its logged power and temperature."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
from scipy.signal import lfilter

Floats = NDArray[np.float64]

FAST_TAUS_S = (0.1, 0.3, 0.5, 1.0, 2.0)
SLOW_TAUS_S = (5.0, 7.0, 10.0, 15.0, 20.0, 30.0, 45.0, 60.0, 90.0, 120.0)
# Assumed: with less than these, resistance can't be told from the temperature of the air.
SHORTEST_LOG_S = 30.0
FEWEST_SAMPLES = 20
LEAST_POWER_DEVIATION_W = 15.0
MOST_GRID_POINTS = 200_000


@dataclass(frozen=True)
class ThermalFit:
    air_c: float
    fast_c_per_w: float
    fast_tau_s: float
    slow_c_per_w: float
    slow_tau_s: float

    def temperature_c(self, time_s: Floats, power_w: Floats) -> Floats:
        """The temperature under a logged power, for a GPU that had settled at the first sample."""
        fast_w, slow_w = (lagged(time_s, power_w, tau_s) for tau_s in (self.fast_tau_s, self.slow_tau_s))
        return self.air_c + self.fast_c_per_w * fast_w + self.slow_c_per_w * slow_w


def lagged(time_s: Floats, power_w: Floats, tau_s: float) -> Floats:
    """Power through one RC pole. Logs drift and have gaps, so the filter runs on an even grid."""
    elapsed_s = time_s - time_s[0]
    points = int(min(MOST_GRID_POINTS, elapsed_s[-1] / np.median(np.diff(np.unique(elapsed_s))))) + 1
    grid_s, period_s = np.linspace(0, elapsed_s[-1], points, retstep=True)
    # A power reading is the mean over the time before it.
    even_w = power_w[np.searchsorted(elapsed_s, grid_s - period_s / 2).clip(max=len(power_w) - 1)]
    kept = np.exp(-period_s / tau_s)
    filtered_w = lfilter([1 - kept], [1, -kept], even_w - even_w[0]) + even_w[0]
    return np.asarray(np.interp(elapsed_s, grid_s, filtered_w))


def fit_thermal(time_s: Floats, power_w: Floats, temperature_c: Floats) -> ThermalFit | None:
    """Least squares for each pair of time constants. None where the log is too short or too flat."""
    if len(time_s) < FEWEST_SAMPLES or np.ptp(time_s) < SHORTEST_LOG_S:
        return None
    if power_w.std() < LEAST_POWER_DEVIATION_W:
        return None
    poles_w = {tau_s: lagged(time_s, power_w, tau_s) for tau_s in FAST_TAUS_S + SLOW_TAUS_S}
    fits = []
    for fast_s, slow_s in product(FAST_TAUS_S, SLOW_TAUS_S):
        terms = np.column_stack([np.ones_like(power_w), poles_w[fast_s], poles_w[slow_s]])
        (air_c, fast, slow), residual = nnls(terms, temperature_c)
        fits.append((residual, ThermalFit(float(air_c), float(fast), fast_s, float(slow), slow_s)))
    return min(fits, key=lambda scored: scored[0])[1]
