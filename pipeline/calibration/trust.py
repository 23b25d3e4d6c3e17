"""Fits how errors grow away from the measured runs, and the odds of fitting in memory."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.optimize import minimize, minimize_scalar

from rackcast.models.columns import Array, Values
from rackcast.models.nearest import Nearest, Trait, Traits, distances, flags, stored
from rackcast.models.specs.measured_runs import FitOdds, MeasuredRuns, Spread

INTERVAL_QUANTILES = (0.1, 0.9)
# Assumed: errors follow Student's t with so many degrees of freedom. Half lie within its quartile.
FREEDOM, QUARTILE = 3, 0.765
# Assumed: nothing is surer for being further from the measured runs, or near those that we predict badly.
LEAST_GROWTH, LEAST_INHERITED = 0.1, 0.2
DIGITS = 4


def _rounded(**values: float) -> dict[str, float]:
    return {name: float(f"{value:.{DIGITS}g}") for name, value in values.items()}


def _spread(nearest: Nearest, log_errors: Array, is_scored: Array) -> Spread:
    scored = is_scored & ~np.isnan(log_errors)
    errors = log_errors[scored]

    def spread(unknowns: Array) -> Spread:
        log_scale, inherited, growth, *log_ratios = unknowns
        ratios = dict(zip(nearest.flags, np.exp(log_ratios), strict=True))
        return Spread(scale=np.exp(log_scale), inherited=inherited, growth=growth, ratios=ratios)

    def loss(unknowns: Array) -> float:
        width = nearest.error_under(spread(unknowns))[scored] / QUARTILE
        return float(np.mean(np.log(width) + (FREEDOM + 1) / 2 * np.log1p((errors / width) ** 2 / FREEDOM)))

    bounds = [(-6, 2), (LEAST_INHERITED, 1.5), (LEAST_GROWTH, 1), *[(0, 1.5) for _ in nearest.flags]]
    best = spread(minimize(loss, [-2, 0.5, 0.2, *[0 for _ in nearest.flags]], bounds=bounds, tol=1e-10).x)
    low, high = np.quantile(-errors / nearest.error_under(best)[scored], INTERVAL_QUANTILES)
    values = best.model_dump(exclude={"ratios"}) | {"low": min(low, 0), "high": max(high, 0)}
    return Spread(**_rounded(**values), ratios=_rounded(**best.ratios))


def fit_measured_runs(
    rows: pd.DataFrame, traits: Traits, ratios: Mapping[str, Array], doubts: Values = 1.0
) -> MeasuredRuns:
    """`ratios` are predicted over measured, by quantity, with each row's source left out of the fit.

    A run is judged by the other sources' runs alone, and with the `doubts` of what they lack, as a user's
    job is.
    """
    log_errors = {quantity: np.round(np.log(ratio), 3) for quantity, ratio in ratios.items()}
    runs = MeasuredRuns(
        run_ids=rows["run_id"].tolist(),
        about=rows["about"].tolist(),
        sources=rows["source_id"].tolist(),
        traits=stored(traits, len(rows)),
        log_errors={name: [None if np.isnan(x) else x for x in one] for name, one in log_errors.items()},
    )
    sources = np.array(runs.sources)
    apart = np.where(sources[:, None] == sources, np.inf, distances(runs, traits))
    is_strict = rows["strict"].to_numpy(bool)
    return MeasuredRuns(
        **runs.model_dump(exclude={"spreads"}),
        spreads={
            name: _spread(Nearest(runs, name, apart, flags(traits, len(rows)), doubts), one, is_strict)
            for name, one in log_errors.items()
        },
    )


def traits_at(traits: Traits, rows: Array) -> dict[str, Trait]:
    return {
        name: one._replace(values=np.broadcast_to(one.values, len(rows))[rows])
        for name, one in traits.items()
    }


def fit_odds(fill: Array, fitted: Array, weights: Array) -> FitOdds:
    """By the Brier score, on which the few runs that are far on the wrong side can't flatten the curve."""

    def brier_score(steepness: float) -> float:
        return float(
            np.average((FitOdds(steepness=steepness).probability(fill) - fitted) ** 2, weights=weights)
        )

    return FitOdds(**_rounded(steepness=minimize_scalar(brier_score, bounds=(2, 100)).x))
