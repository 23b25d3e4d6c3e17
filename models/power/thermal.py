"""Temperature: the inlet, the exhaust of the GPU in front, and two RC poles."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rackcast.models.columns import Array, Columns, Values
from rackcast.models.power.chip import power_scale
from rackcast.models.specs.scenario import Scenario

MOST_DEVIATIONS = 3.0


def conductance_ratio(scenario: Scenario) -> float:
    """How much more heat this GPU's cooler carries for each degree than the fitted one. NaN if unknown."""
    gpu, fit = scenario.hardware, scenario.calibration.power
    # An owner's logs say more than the readings of other people's servers.
    is_packaged = scenario.datasheet and scenario.datasheet.thermal_c_per_w == gpu.thermal_c_per_w
    if gpu.thermal_c_per_w and not (is_packaged and gpu.name in fit.logged_gpus):
        return (fit.fast_c_per_w + fit.slow_c_per_w) / gpu.thermal_c_per_w
    return power_scale(scenario) if gpu.has_fitted_cooling or gpu.name in fit.logged_gpus else np.nan


@dataclass(frozen=True)
class HeatPath:
    """The RC model from die to coolant. What is unknown for a GPU is NaN, and so are its temperatures."""

    inlet_c: Array
    fast_c_per_w: Array
    fast_tau_s: Array
    slow_c_per_w: Array
    slow_tau_s: Array
    exhaust_c_per_w: Array
    slowdown_c: Array

    @classmethod
    def of(cls, *scenarios: Scenario) -> Self:
        fit, cooling = (
            Columns([s.calibration.power for s in scenarios]),
            Columns([s.cooling for s in scenarios]),
        )
        scale = np.squeeze([conductance_ratio(s) for s in scenarios])
        has_rows = np.squeeze([s.hardware.cooler in ("air", None) for s in scenarios])
        return cls(
            inlet_c=cooling.inlet_c,
            fast_c_per_w=fit.fast_c_per_w / scale,
            fast_tau_s=fit.fast_tau_s,
            slow_c_per_w=fit.slow_c_per_w * cooling.heat_sink_scale / scale,
            slow_tau_s=fit.slow_tau_s,
            exhaust_c_per_w=fit.exhaust_c_per_w * cooling.exhaust_scale * has_rows / scale,
            slowdown_c=Columns([s.hardware for s in scenarios]).slowdown_temperature_c,
        )

    def settled_c_per_w(self, variation: "GpuVariation") -> Array:
        """Steady temperature rise for each watt, when the GPU in front draws the same power."""
        return (
            variation.resistance * (self.fast_c_per_w + self.slow_c_per_w)
            + variation.rear * self.exhaust_c_per_w
        )

    def settled_rise_c(self, power_w: Array, period_s: float) -> Array:
        """Over the coolant, once a step has repeated until nothing changes. The last axis is even samples."""
        samples = power_w.shape[-1]
        ages_s = np.arange(samples) * (period_s / samples)
        response = sum(
            resistance * np.exp(-ages_s / tau_s) / np.exp(-ages_s / tau_s).sum()
            for resistance, tau_s in (
                (self.fast_c_per_w, self.fast_tau_s),
                (self.slow_c_per_w, self.slow_tau_s),
            )
        )
        # Repeating the step for ever is a circular convolution.
        return np.fft.irfft(np.fft.rfft(power_w) * np.fft.rfft(response), samples)


def burst_share(on_s: Values, period_s: Values, tau_s: Array) -> Array:
    """How far a pole has climbed, from the waiting level to the working one, when each burst ends."""
    return np.expm1(-on_s / tau_s) / np.expm1(-period_s / tau_s)


def is_rear(slot: Array) -> Array:
    """Whether a slot is downstream of another. GPUs 1, 2, 5 and 6 run hot in the logged HGX servers."""
    return (slot % 4 == 1) | (slot % 4 == 2)


def slots(scenario: Scenario, gpus: int) -> Array:
    """The physical place of each global rank. Slots 2k and 2k + 1 share an airstream."""
    slot = np.arange(gpus)
    if scenario.cooling.placement == "by_slot":
        return slot
    return np.lexsort((is_rear(slot), slot // scenario.gpus_per_node))


@dataclass(frozen=True)
class GpuVariation:
    """How each GPU differs: its place in the airflow, and its relative thermal resistance and power."""

    rear: Array
    resistance: Array
    power_factor: Array

    @classmethod
    def of(cls, scenario: Scenario, gpus: int) -> Self:
        """By global rank. A slot keeps its draw when the cluster grows or the ranks move."""
        slot, cooling = slots(scenario, gpus), scenario.cooling
        draws = np.random.default_rng(scenario.seed).standard_normal((gpus, 2))[slot]
        draws = np.clip(draws, -MOST_DEVIATIONS, MOST_DEVIATIONS)
        return cls(
            rear=is_rear(slot) & (slot ^ 1 < gpus),
            resistance=1 + cooling.resistance_spread * draws[:, 0],
            power_factor=1 + cooling.power_spread * draws[:, 1],
        )
