"""Robust least squares over bounded parameters that are shared down a hierarchy.

A row's parameters follow a lineage such as generic, family, framework. Each level adds an offset to the
logarithm of the level above, and offsets are pulled toward zero. So a thinly measured framework stays close
to its family, and one that was never measured is its family.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar

import numpy as np
from annotated_types import Ge, Le
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

from rackcast.models.columns import Array
from rackcast.models.specs.base import Spec

Rates = TypeVar("Rates", bound=Spec)
Lineage = tuple[str, ...]
Values = dict[str, Array]
# From each block's parameters, as columns, to each row's error in units of the noise.
Residuals = Callable[[dict[str, Values]], Array]

# Assumed: how far an offset is expected to go, as a share of the logarithmic range between its bounds.
ROOT_SPREAD, BRANCH_SPREAD = 0.2, 0.08
# Assumed: past this loss, five units of noise, a row is treated as an outlier.
STRAY_LOSS = 8
DIFFERENCE_STEP = 1e-5
SIGNIFICANT_DIGITS = 4


@dataclass(frozen=True)
class ResidualBlock(Generic[Rates]):
    """The parameters of one spec. `start` gives the values that a lineage has before this fit."""

    names: Sequence[str]
    lineages: Sequence[Lineage]  # one for each row
    start: Callable[[Lineage], Rates]
    # A fit to one cluster moves only the last level of each lineage, and leaves what others share.
    leaves_only: bool = False


@dataclass(frozen=True)
class Stacked:
    """Residuals that price many trials at once: `at` gives them for any list of rows, with repeats."""

    at: Callable[[Array], Residuals]
    # Whether a zero derivative at the start stays zero for all values.
    is_sparse: bool = False


def _bounds(spec: type[Spec], name: str) -> tuple[float, float]:
    limits = spec.model_fields[name].metadata
    low = next(limit.ge for limit in limits if isinstance(limit, Ge))
    high = next(limit.le for limit in limits if isinstance(limit, Le))
    return float(low), float(high)  # type: ignore[arg-type]


def _spread(spec: type[Spec], name: str) -> float:
    extra: Any = spec.model_fields[name].json_schema_extra or {}
    return float(extra.get("spread", 1))


class _Offsets(Generic[Rates]):
    """A block's unknowns: one for each parameter and node of the hierarchy, in units of its spread."""

    def __init__(self, block: ResidualBlock[Rates]) -> None:
        self.block = block
        depths = (lambda line: [len(line)]) if block.leaves_only else (lambda line: range(1, len(line) + 1))
        self.nodes = sorted({line[:depth] for line in block.lineages for depth in depths(line)})
        self.size = len(self.nodes) * len(block.names)
        spec = type(block.start(self.nodes[0]))
        self.low, self.high = np.array([_bounds(spec, name) for name in block.names]).T
        self.log_range = np.log(self.high / self.low)
        # At the middle of the range, an offset of one then moves a value by its spread.
        self.gain = 4 * np.array([_spread(spec, name) for name in block.names])
        self.row_reach, self.row_start = self._reach(block.lineages), self._start(block.lineages)

    def _reach(self, lineages: Sequence[Lineage]) -> Array:
        """The spread of each node that each lineage passes through."""
        is_wide = [len(node) == 1 or self.block.leaves_only for node in self.nodes]
        spreads = np.where(is_wide, ROOT_SPREAD, BRANCH_SPREAD)
        return np.array([[line[: len(node)] == node for node in self.nodes] for line in lineages]) * spreads

    def _start(self, lineages: Sequence[Lineage]) -> Array:
        starts = {line: self.block.start(line) for line in set(lineages)}
        return np.array([[getattr(starts[line], name) for name in self.block.names] for line in lineages])

    def _values(self, unknowns: Array, reach: Array, start: Array) -> Array:
        """Offsets act on the logit of a value's place between its bounds, so it never leaves them."""
        place = np.clip(np.log(start / self.low) / self.log_range, 1e-3, 1 - 1e-3)
        logit = np.log(place / (1 - place)) + self.gain * (reach @ unknowns.reshape(len(self.nodes), -1))
        return self.low * np.exp(self.log_range / (1 + np.exp(-logit)))

    def row_values(self, unknowns: Array) -> Array:
        return self._values(unknowns, self.row_reach, self.row_start)

    def slopes(self, values: Array) -> Array:
        """The change in each value's logarithm for a unit of offset."""
        place = np.log(values / self.low) / self.log_range
        return self.gain * self.log_range * place * (1 - place)

    def specs(self, unknowns: Array) -> dict[str, Rates]:
        values = self._values(unknowns, self._reach(self.nodes), self._start(self.nodes))
        return {
            node[-1]: self.block.start(node).changed(
                **{
                    name: float(f"{value:.{SIGNIFICANT_DIGITS}g}")
                    for name, value in zip(self.block.names, row, strict=True)
                }
            )
            for node, row in zip(self.nodes, values, strict=True)
        }


def _softened(residuals: Array, expects_strays: bool) -> Array:
    """Residuals for a robust loss: their squares are quadratic within one unit and linear beyond."""
    loss = 2 * residuals**2 / (np.sqrt(1 + residuals**2) + 1)
    if expects_strays:
        loss = STRAY_LOSS * np.log1p(loss / STRAY_LOSS)
    return np.sign(residuals) * np.sqrt(loss)


def fit(
    blocks: Mapping[str, ResidualBlock[Any]],
    residuals: Residuals | Stacked,
    weights: Array,
    expects_strays: bool = False,
    tolerance: float = 1e-3,
) -> dict[str, dict[str, Any]]:
    """Each block's fitted spec for every node, by the node's own name.

    A row's error may depend only on its own row, so one evaluation gives a whole column of derivatives.
    With `expects_strays`, rows that are far off pull less and less, and can't bend a thinly measured value.
    """
    offsets = {name: _Offsets(block) for name, block in blocks.items()}
    edges = np.cumsum([block.size for block in offsets.values()])

    def parts(unknowns: Array) -> dict[str, Array]:
        return dict(zip(offsets, np.split(unknowns, edges[:-1]), strict=True))

    def values_at(unknowns: Array) -> dict[str, Array]:
        return {name: offsets[name].row_values(part) for name, part in parts(unknowns).items()}

    splits = np.cumsum([len(block.names) for block in blocks.values()])
    nudges = 1 + DIFFERENCE_STEP * np.eye(splits[-1] + 1, splits[-1], -1)  # none, then each parameter in turn
    matters = np.ones((len(nudges), len(weights)), bool)

    def errors(priced: Residuals, table: Array, rows: Array | slice) -> Array:
        columns = {
            name: dict(zip(block.names, own, strict=True))
            for (name, block), own in zip(blocks.items(), np.split(table.T.copy(), splits[:-1]), strict=True)
        }
        return np.sqrt(weights[rows]) * _softened(priced(columns), expects_strays)

    def table_at(unknowns: Array) -> Array:
        return np.hstack(list(values_at(unknowns).values()))

    @lru_cache(maxsize=1)
    def stacked(pairs: int) -> Residuals:
        assert isinstance(residuals, Stacked)
        return residuals.at(np.nonzero(matters)[1])

    @lru_cache(maxsize=1)
    def nudged_errors(*unknowns: float) -> Array:
        """A row for each nudge."""
        table = table_at(np.array(unknowns))
        if not isinstance(residuals, Stacked):
            return np.vstack([errors(residuals, table * nudge, slice(None)) for nudge in nudges])
        trials, rows = np.nonzero(matters)
        priced = errors(stacked(len(rows)), table[rows] * nudges[trials], rows)
        found = np.tile(priced[: len(weights)], (len(nudges), 1))
        found[trials, rows] = priced
        if residuals.is_sparse and not any(unknowns):
            matters[1:] = found[1:] != found[0]
        return found

    def errors_and_offsets(unknowns: Array) -> Array:
        # Nearly every step is accepted, so a stack's derivatives will be asked for next.
        if isinstance(residuals, Stacked):
            return np.concatenate([nudged_errors(*unknowns)[0], unknowns])
        return np.concatenate([errors(residuals, table_at(unknowns), slice(None)), unknowns])

    def jacobian(unknowns: Array) -> Array:
        values, pieces = values_at(unknowns), []
        base, *changed = nudged_errors(*unknowns)
        changes = np.split((np.array(changed) - base).T / DIFFERENCE_STEP, splits[:-1], axis=1)
        for (name, table), change in zip(values.items(), changes, strict=True):
            slopes = change * offsets[name].slopes(table)
            pieces.append((offsets[name].row_reach[:, :, None] * slopes[:, None, :]).reshape(len(base), -1))
        return np.vstack([np.hstack(pieces), np.eye(edges[-1])])

    # One thread is faster on matrices this small, and gives the same digits on any number of cores.
    with threadpool_limits(1):
        solution = least_squares(
            errors_and_offsets,
            np.zeros(edges[-1]),
            jacobian,
            ftol=tolerance,
            max_nfev=60,
        )
    return {name: offsets[name].specs(part) for name, part in parts(solution.x).items()}
