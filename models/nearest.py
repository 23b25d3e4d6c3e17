"""How far a job is from each measured run, and what the nearest ones say about our error on it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rackcast.models.columns import Array, Values
from rackcast.models.specs.measured_runs import MeasuredRuns, Spread

SHOWN = 5
# Assumed: a job's distance is the mean over this many of its nearest runs, so no one run vouches for it.
COUNTED = 3
# Assumed: a run's say in the neighbours' error falls by e over this much more distance.
REACH = 0.6
# A sick run says no more about its neighbours than one that is off by a factor of two.
LARGEST_LOG_ERROR = 0.7


class Trait(NamedTuple):
    """Two names that differ are `weight` apart, and two numbers that times their difference."""

    weight: float
    values: Values | str
    widens: bool = False  # a job that has it is harder to predict, however near the measured runs


Traits = Mapping[str, Trait]


def stored(traits: Traits, rows: int) -> dict[str, list[Any]]:
    columns = {name: np.broadcast_to(trait.values, rows) for name, trait in traits.items()}
    return {
        name: (column if column.dtype.kind == "U" else np.round(1.0 * column, 2)).tolist()
        for name, column in columns.items()
    }


def flags(traits: Traits, rows: int) -> dict[str, Array]:
    return {name: np.broadcast_to(trait.values, rows) for name, trait in traits.items() if trait.widens}


def distances(runs: MeasuredRuns, traits: Traits) -> Array:
    """A row for each job, and a column for each measured run."""
    found: Array = np.zeros((1, len(runs.run_ids)))
    for name, theirs in runs.trait_columns.items():
        weight, ours = traits[name].weight, np.reshape(traits[name].values, (-1, 1))
        found = found + weight * (ours != theirs if theirs.dtype.kind == "U" else np.abs(ours - theirs))
    return found


@dataclass(frozen=True)
class Nearest:
    """Some jobs among the runs that measured one quantity."""

    runs: MeasuredRuns
    quantity: str
    to_every_run: Array
    flags: dict[str, Array]  # the traits that widen
    doubt: Values = 1.0  # a factor on the typical error, for what no measured run has

    @classmethod
    def of(cls, runs: MeasuredRuns, quantity: str, traits: Traits) -> "Nearest | None":
        """None under a calibration that has not been validated."""
        if quantity not in runs.spreads:
            return None
        found = distances(runs, traits)
        return cls(runs, quantity, found, flags(traits, len(found)))

    def at(self, job: int) -> "Nearest":
        own = {name: flag[job, None] for name, flag in self.flags.items()}
        return replace(self, to_every_run=self.to_every_run[job, None], flags=own)

    @cached_property
    def _log_errors(self) -> Array:
        return np.array(self.runs.log_errors[self.quantity], float)

    @cached_property
    def _distances(self) -> Array:
        return np.where(np.isnan(self._log_errors), np.inf, self.to_every_run)

    @cached_property
    def distance(self) -> Array:
        return np.partition(self._distances, COUNTED - 1, axis=1)[:, :COUNTED].mean(axis=1)

    @cached_property
    def neighbours_error(self) -> Array:
        say = self.runs.weights * np.exp(
            (self._distances.min(axis=1, keepdims=True) - self._distances) / REACH
        )
        errors = np.minimum(np.abs(np.nan_to_num(self._log_errors)), LARGEST_LOG_ERROR)
        return say @ errors / say.sum(axis=1)

    @property
    def spread(self) -> Spread:
        return self.runs.spreads[self.quantity]

    def error_under(self, spread: Spread) -> Array:
        typical = (
            spread.scale * self.neighbours_error**spread.inherited * np.exp(spread.growth * self.distance)
        )
        for name, ratio in spread.ratios.items():
            typical = typical * np.where(self.flags[name], ratio, 1)
        return np.minimum(typical * self.doubt, LARGEST_LOG_ERROR)

    @cached_property
    def typical_error(self) -> Array:
        """The median size of ln(predicted / measured) to expect."""
        return self.error_under(self.spread)

    def interval(self, predicted: Values) -> tuple[Array, Array]:
        """Where eight measurements in ten would lie."""
        low, high = (np.exp(end * self.typical_error) for end in (self.spread.low, self.spread.high))
        return predicted * low, predicted * high

    def shown(self) -> list[dict[str, Any]]:
        """The first job's nearest runs."""
        nearest = np.argsort(self._distances[0], kind="stable")[:SHOWN]
        ratios = np.exp(self._log_errors[nearest])
        return [
            {
                "run_id": self.runs.run_ids[run],
                "about": self.runs.about[run],
                "distance": round(float(self._distances[0, run]), 2),
                "error_percent": round(100 * abs(float(ratio) - 1), 1),
                "predicted_over_measured": round(float(ratio), 3),
            }
            for run, ratio in zip(nearest, ratios, strict=True)
        ]
