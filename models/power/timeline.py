"""Power, clock and temperature of every GPU through a step, and the loop that feeds throttling back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from rackcast.models.columns import Array, take
from rackcast.models.kernels import HALF_BYTES, TINY, KernelCost
from rackcast.models.power.chip import Activity, Chip
from rackcast.models.power.governor import WINDOW_S, Governed, Load, clock_ratio, highest_under
from rackcast.models.power.thermal import HeatPath, Seats
from rackcast.models.specs.scenario import Scenario

Result = TypeVar("Result")

SAMPLES_PER_WINDOW = 5
# Past this many, windows lengthen, and bursts are averaged away.
MOST_WINDOWS = 100_000
SETTLED_CHANGE = 0.004
MOST_ROUNDS = 5


@dataclass(frozen=True)
class Work:
    """What ran in one step, as intervals that may overlap. `row` indexes the GPUs given to `settle`."""

    row: Array
    start_s: Array
    end_s: Array
    kernels: KernelCost  # as they ran, after `at_clock`
    link_s: Array  # how long the interval keeps links busy
    span_s: float


@dataclass(frozen=True)
class Tracks:
    """A row for each GPU and a column for each of the step's even samples."""

    gpus: Array
    span_s: float
    power_w: Array
    clock_mhz: Array
    temperature_c: Array
    clock_ratio: Array  # one for each GPU: what its kernels should run at
    thermally_throttled: Array  # one for each GPU

    @property
    def time_s(self) -> Array:
        """When each sample starts."""
        return np.linspace(0, self.span_s, self.power_w.shape[1], endpoint=False)

    def counters(self, row: int) -> dict[str, Array]:
        return {name: getattr(self, name)[row] for name in ("power_w", "temperature_c", "clock_mhz")}


def _per_sample(work: Work, amounts: list[Array], rows: int, samples: int) -> list[Array]:
    """Spread each interval's amounts evenly over its time, and add them up by GPU and sample."""
    edges = np.clip(np.stack([work.start_s, work.end_s]) * (samples / work.span_s), 0, samples)
    column = np.minimum(edges.astype(np.int64), samples - 1)
    inside = column[0] == column[1]
    first, crossing = work.row * samples + column[0], np.flatnonzero(~inside)
    edges, column = edges[:, crossing], column[:, crossing]
    cell = (work.row[crossing] * samples + column).ravel()
    totals = []
    for amount in amounts:
        amount = np.broadcast_to(amount, inside.shape)
        rate = amount[crossing] / (edges[1] - edges[0]) * [[1.0], [-1.0]]
        rates = np.bincount(cell, rate.ravel(), rows * samples).reshape(rows, samples).cumsum(axis=1)
        missed = np.bincount(cell, (rate * (edges - column)).ravel(), rows * samples)
        whole = np.bincount(first, amount * inside, rows * samples)
        totals.append(np.maximum(rates + (whole - missed).reshape(rows, samples), 0.0))
    return totals


def _windowed(samples: Array) -> Array:
    return samples.reshape(len(samples), -1, SAMPLES_PER_WINDOW).mean(axis=2)


def _sampled(windows: Array) -> Array:
    return np.repeat(windows, SAMPLES_PER_WINDOW, axis=1)


def _thermal_caps_w(path: HeatPath, seats: Seats, air_c: Array, power_w: Array, span_s: float) -> Array:
    """For each GPU, the highest power at which it never passes the slowdown point; infinite if it is cool."""

    def peak_c(cap_w: Array) -> Array:
        rise_c = path.settled_rise_c(np.minimum(power_w, cap_w), span_s)
        return air_c + seats.resistance * rise_c.max(axis=1, keepdims=True)

    peak_w = power_w.max(axis=1, keepdims=True)
    cap_w = highest_under(peak_c, path.slowdown_c, 0 * peak_w, peak_w)
    return np.where(cap_w < peak_w, cap_w, np.inf)


def _air_c(path: HeatPath, seats: Seats, gpus: Array, power_w: Array) -> Array:
    """Where the GPU in front isn't among the rows, it is taken to draw the same as the one behind it."""
    order = np.argsort(gpus)
    partner = order[np.minimum(np.searchsorted(gpus, gpus ^ 1, sorter=order), len(gpus) - 1)]
    partner = np.where(gpus[partner] == gpus ^ 1, partner, np.arange(len(gpus)))
    return path.inlet_c + seats.rear * path.exhaust_c_per_w * power_w.mean(axis=1, keepdims=True)[partner]


def _sample_power_w(chip: Chip, activity: Activity, governed: Governed) -> Array:
    """Share each window's power among its samples, by what ran in them."""
    clock = _sampled(governed.clock)
    resting_w = np.minimum(chip.power_w(activity.times(0), clock), _sampled(governed.power_w))
    working_w = chip.core_w(activity, clock) * chip.energy_ratio(clock) + chip.uncore_w(activity) + TINY
    return resting_w + (_sampled(governed.power_w) - resting_w) * working_w / _sampled(_windowed(working_w))


@dataclass(frozen=True)
class _Cluster:
    gpus: Array
    chip: Chip
    path: HeatPath
    seats: Seats  # columns, a row for each GPU

    def tracks(self, work: Work, ran_at: Array) -> Tracks:
        """Govern each window of a step whose GPUs ran at the clock ratios `ran_at`."""
        chip, path, seats, rows = self.chip, self.path, self.seats, len(self.gpus)
        windows = int(np.clip(round(work.span_s / WINDOW_S), 1, max(MOST_WINDOWS // rows, 1)))
        samples, cost = windows * SAMPLES_PER_WINDOW, work.kernels
        compute_s, flops, hbm_bytes, link_s = _per_sample(
            work, [cost.compute_s, cost.flops, cost.hbm_bytes, work.link_s], rows, samples
        )
        in_samples = KernelCost(compute_s=compute_s, flops=flops, hbm_bytes=hbm_bytes)
        activity = chip.activity(in_samples, link_s, work.span_s / samples)

        # Undo the ratio that the step ran at, to get each window as it would be at the default limit.
        ran = Activity(*map(_windowed, vars(activity).values()))
        default_compute = ran.compute * ran_at[:, None]
        length = 1 + (default_compute - ran.compute)
        load = Load.of(chip, Activity(default_compute, ran.tensor, ran.hbm, ran.link).times(1 / length))

        governed = load.under(chip.held_w, seats.appetite)
        air_c = _air_c(path, seats, self.gpus, governed.power_w)
        caps_w = _thermal_caps_w(path, seats, air_c, governed.power_w, work.span_s)
        if np.isfinite(caps_w).any():
            governed = load.under(np.minimum(caps_w, chip.held_w), seats.appetite)
            air_c = _air_c(path, seats, self.gpus, governed.power_w)
        return Tracks(
            gpus=self.gpus,
            span_s=work.span_s,
            power_w=_sample_power_w(chip, activity, governed),
            clock_mhz=_sampled(governed.clock * chip.max_clock_mhz),
            temperature_c=_sampled(
                air_c + seats.resistance * path.settled_rise_c(governed.power_w, work.span_s)
            ),
            clock_ratio=clock_ratio(
                default_compute.sum(axis=1), (length * (governed.stretch - 1)).sum(axis=1)
            ),
            thermally_throttled=np.isfinite(caps_w[:, 0]),
        )


def settle(
    scenario: Scenario,
    gpus: Array,
    run: Callable[[Array], tuple[Result, Work]],
    element_bytes: float = HALF_BYTES,
) -> tuple[Result, Tracks]:
    """Run the step until each GPU's clock agrees with its power and temperature.

    `gpus` are the global ranks behind the rows, and `run` takes a clock ratio for each. With the reference
    cooling and the default limit every ratio stays 1, and the step runs once.
    """
    gpus = np.asarray(gpus)
    seats = take(Seats.of(scenario, max(scenario.topology.gpus, int(gpus.max()) + 1)), gpus[:, None])
    cluster = _Cluster(gpus, Chip.of(scenario, element_bytes=element_bytes), HeatPath.of(scenario), seats)
    ratios = np.ones(len(gpus))
    for round_number in range(MOST_ROUNDS):
        result, work = run(ratios)
        tracks = cluster.tracks(work, ratios)
        change = np.abs(tracks.clock_ratio / ratios - 1).max()
        if change <= (SETTLED_CHANGE if round_number else 0.0):
            break
        ratios = tracks.clock_ratio
    return result, tracks
