"""The measured runs that answers are compared with, and how our errors grow away from them."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rackcast.models.specs.base import Spec


class Spread(Spec):
    """Fitted: a typical error is `scale` x (neighbours' error)^`inherited` x exp(`growth` x distance)."""

    scale: float
    inherited: float
    growth: float
    ratios: dict[str, float]  # by trait: the error of a job that has it, over that
    # The 10th and 90th percentiles of ln(measured / predicted), in typical errors.
    low: float = 0
    high: float = 0


class MeasuredRuns(Spec):
    """Columns, with an entry for each run."""

    run_ids: tuple[str, ...] = ()
    about: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    traits: dict[str, tuple[float, ...] | tuple[str, ...]] = Field(default_factory=dict)
    # By quantity: ln(predicted / measured) with the run's source left out of the fit; null if not measured.
    log_errors: dict[str, tuple[float | None, ...]] = Field(default_factory=dict)
    spreads: dict[str, Spread] = Field(default_factory=dict)

    def __eq__(self, other: object) -> bool:
        """Pydantic would also compare the cached arrays, which have no one truth value."""
        names = type(self).model_fields
        return type(other) is type(self) and all(
            getattr(self, name) == getattr(other, name) for name in names
        )

    @cached_property
    def trait_columns(self) -> dict[str, NDArray[Any]]:
        return {name: np.array(values) for name, values in self.traits.items()}

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """A source's runs repeat each other's errors, so n of them count as the square root of n."""
        _, source, counts = np.unique(self.sources, return_inverse=True, return_counts=True)
        return 1 / np.sqrt(counts[source])


class FitOdds(Spec):
    """Fitted: the odds against fitting are a run's need over the capacity, to the power of `steepness`."""

    steepness: float = 20.0

    def probability(self, fill: NDArray[Any]) -> NDArray[Any]:
        return 0.5 - 0.5 * np.tanh(0.5 * self.steepness * np.log(np.maximum(fill, 1e-9)))

    def fill_at(self, probability: float) -> float:
        return math.pow(1 / probability - 1, 1 / self.steepness)
