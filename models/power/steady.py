"""The steady state of GPUs that alternate between work and waiting. All of it is array code."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rackcast.models.columns import Array, Values
from rackcast.models.kernels import HALF_BYTES, TINY, KernelCost
from rackcast.models.power.chip import Chip
from rackcast.models.power.governor import WINDOW_S, Governed, PowerLoad, clock_ratio
from rackcast.models.power.thermal import GpuVariation, HeatPath, burst_share
from rackcast.models.specs.scenario import Scenario

# Past this many GPUs, the worst of a clipped spread no longer changes.
MOST_GPUS_DRAWN = 4096
TINY_STRETCH = 1e-6  # the root finder's rounding


def _representative_gpus(scenario: Scenario) -> list[tuple[float, float, float]]:
    """(rear, resistance, power_factor) of three GPUs: typical, worst cooled and drawing the most power."""
    cooling, gpus = scenario.cooling, min(scenario.topology.gpus, MOST_GPUS_DRAWN)
    has_rear = float(gpus > 1)
    typical = (has_rear / 2, 1.0, 1.0)
    if not (cooling.resistance_spread or cooling.power_spread):
        return [typical, (has_rear, 1.0, 1.0), typical]
    variations, path = GpuVariation.of(scenario, gpus), HeatPath.of(scenario)
    worst = (np.argmax(path.settled_c_per_w(variations)), np.argmax(variations.power_factor))
    return [
        typical,
        *((variations.rear[at], variations.resistance[at], variations.power_factor[at]) for at in worst),
    ]


@dataclass(frozen=True)
class Machines:
    """The GPUs of one scenario, or of one scenario for each row. Build it once, and use it for many loads."""

    chip: Chip
    path: HeatPath
    typical: GpuVariation
    worst_cooled: GpuVariation
    highest_power: GpuVariation

    @classmethod
    def of(cls, scenarios: Sequence[Scenario], element_bytes: Values = HALF_BYTES) -> "Machines":
        columns = np.moveaxis(
            np.array([_representative_gpus(scenario) for scenario in scenarios], float), 0, -1
        )
        variations = [GpuVariation(*own) for own in (columns[..., 0] if len(scenarios) == 1 else columns)]
        return cls(Chip.of(*scenarios, element_bytes=element_bytes), HeatPath.of(*scenarios), *variations)


@dataclass(frozen=True)
class SteadyState:
    """A period of `time_s` at the default limit, in which each GPU runs `kernels` and `link_s` of transfers.

    `wait_s` of it is one stretch with nothing to run. Results are worked out when they are first read.
    """

    machines: Machines
    kernels: KernelCost
    link_s: Values
    time_s: Values
    wait_s: Values = 0.0
    waiting_link_s: Values = 0.0  # the part of `link_s` that falls in the wait

    @cached_property
    def _work_s(self) -> Values:
        """Seconds that the governor sees as work. Waits shorter than its averaging window are included."""
        return self.time_s - self.wait_s * self.wait_s / (self.wait_s + WINDOW_S)

    @cached_property
    def _load(self) -> PowerLoad:
        chip, link_s = self.machines.chip, np.maximum(self.link_s - self.waiting_link_s, 0.0)
        return PowerLoad.of(chip, chip.activity(self.kernels, link_s, self._work_s))

    def _warming(self, variation: GpuVariation) -> tuple[Array, Array]:
        """Peak temperature is linear in working power: (its value at waiting power, degrees a watt)."""
        path, (duty, fast, slow) = self.machines.path, self._burst_shares
        exhaust = variation.rear * path.exhaust_c_per_w
        c_per_w = (
            variation.resistance * (path.fast_c_per_w * fast + path.slow_c_per_w * slow) + exhaust * duty
        )
        return path.inlet_c + path.settled_c_per_w(variation) * self.machines.chip.waiting_w, c_per_w

    @cached_property
    def _burst_shares(self) -> tuple[Values, Values, Values]:
        path, times_s = self.machines.path, (self._work_s, self.time_s)
        poles = (burst_share(*times_s, tau_s) for tau_s in (path.fast_tau_s, path.slow_tau_s))
        return self._work_s / self.time_s, next(poles), next(poles)

    def _cap_w(self, variation: GpuVariation) -> Array:
        chip, (waiting_c, c_per_w) = self.machines.chip, self._warming(variation)
        # Where temperature is unknown, only the power limit acts.
        return np.fmin(chip.held_w, chip.waiting_w + (self.machines.path.slowdown_c - waiting_c) / c_per_w)

    def _govern(self, variation: GpuVariation) -> Governed:
        return self._load.under(self._cap_w(variation), variation.power_factor)

    @cached_property
    def _typical(self) -> Governed:
        return self._govern(self.machines.typical)

    @cached_property
    def _worst_cooled(self) -> Governed:
        return self._govern(self.machines.worst_cooled)

    @cached_property
    def _highest_power(self) -> Governed:
        machines = self.machines
        return self._worst_cooled if _alike(machines) else self._govern(machines.highest_power)

    @cached_property
    def added_s(self) -> Values:
        """What throttling adds to the period. The slowest GPU sets the pace."""
        if never_throttles(self.machines):
            return 0.0 * self.time_s
        stretch = np.maximum(self._worst_cooled.stretch, self._highest_power.stretch)
        return self._work_s * np.maximum(stretch - 1, 0.0)

    @property
    def clock_ratio(self) -> Array:
        """The throttled clock over the default one, as `KernelCost.at_clock` takes it."""
        return clock_ratio(self.kernels.compute_s, self.added_s)

    @property
    def thermally_throttled(self) -> Array:
        """Whether heat, and not the power limit, slows the worst cooled GPU."""
        cap_w = self._cap_w(self.machines.worst_cooled)
        return (cap_w < self.machines.chip.held_w) & (self._worst_cooled.stretch > 1 + TINY_STRETCH)

    def _mean(self, working: Array, waiting: Values, period_s: Values) -> Array:
        share = np.minimum(self._work_s * self._typical.stretch / period_s, 1.0)
        return waiting + share * (working - waiting)

    @property
    def working_w(self) -> Array:
        return self._typical.power_w

    @property
    def beside_wait_w(self) -> Array:
        """In a window that is half idle, kernels may draw twice their share of a lowered limit."""
        unlimited_w = self._load.under(self.machines.chip.default_held_w).power_w
        return np.minimum(2 * self.working_w - self.waiting_w, unlimited_w)

    @property
    def waiting_w(self) -> Array:
        chip = self.machines.chip
        links_w = chip.link_w * self.waiting_link_s / np.maximum(self.wait_s, TINY)
        return np.minimum(chip.waiting_w + links_w, chip.held_w)

    def mean_power_w(self, period_s: Values) -> Array:
        """Mean power over `period_s`: `time_s + added_s`, or longer if a pipeline spreads the delay."""
        return self._mean(self.working_w, self.waiting_w, period_s)

    def mean_clock_mhz(self, period_s: Array) -> Array:
        return self._mean(self._typical.clock, 1.0, period_s) * self.machines.chip.max_clock_mhz

    @property
    def peak_power_w(self) -> Array:
        """Power while kernels run back to back. It may exceed the limit, which caps only a window's mean."""
        chip, load, peaks_w = self.machines.chip, self._load, []
        variations = (self.machines.typical, self.machines.highest_power)
        for variation, governed in zip(variations, (self._typical, self._highest_power), strict=True):
            resting_w = chip.idle_w + chip.clock_w * governed.clock * chip.energy_ratio(governed.clock)
            links_w = (
                chip.link_w
                * load.activity.link
                * load.power_correction
                * variation.power_factor
                / governed.stretch
            )
            kernels_s = self.kernels.time_s + self._work_s * (governed.stretch - 1)
            duty = np.clip(kernels_s / (self._work_s * governed.stretch), TINY, 1.0)
            burst_w = resting_w + links_w + np.maximum(governed.power_w - resting_w - links_w, 0.0) / duty
            peaks_w.append(np.maximum(chip.shaved_w(burst_w), chip.waiting_w))
        return np.maximum(*peaks_w)

    @property
    def peak_temperature_c(self) -> Array:
        waiting_c, c_per_w = self._warming(self.machines.worst_cooled)
        return waiting_c + c_per_w * (self._worst_cooled.power_w - self.machines.chip.waiting_w)


def _alike(machines: Machines) -> bool:
    return bool(
        np.all((machines.highest_power.power_factor == 1) & (machines.worst_cooled.power_factor == 1))
    )


def never_throttles(machines: Machines) -> bool:
    """Whether every GPU is at its default power limit, and stays below its slowdown temperature there."""
    chip, path, variation = machines.chip, machines.path, machines.worst_cooled
    is_hot = path.inlet_c + path.settled_c_per_w(variation) * chip.held_w > path.slowdown_c
    return bool(np.all(~is_hot & (chip.held_w == chip.default_held_w)))
