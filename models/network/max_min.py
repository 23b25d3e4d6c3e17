"""Max-min fair sharing of links. The simulator compiles this solver, and serving runs it as it is."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from math import inf
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

# Links whose fill levels differ by less than this fill in the same round; it only absorbs rounding.
SAME_LEVEL = 1 + 1e-12
UNSOLVED = -1.0

LinkName = TypeVar("LinkName", bound=Hashable)
Indices = NDArray[np.int32] | NDArray[np.int64] | Sequence[int]
Amounts = NDArray[np.float64] | list[float]


def fill(
    flows: Indices,
    first_use: Indices,
    link: Indices,
    weight: Amounts,
    spare: Amounts,
    rising: Amounts,
    speed: Amounts,
    top_speed: float,
) -> None:
    """Progressive filling: all speeds rise together, and those that meet a full link stop.

    Flow f makes uses `first_use[f]` up to `first_use[f + 1]`, and each takes `weight` times its speed from
    the `spare` of its `link`. `speed` gets an entry for each of `flows`. `rising` is zeros, by link.
    """
    unsolved, level = len(flows), 0.0
    for at in range(len(flows)):
        speed[at] = UNSOLVED
        for use in range(first_use[flows[at]], first_use[flows[at] + 1]):
            rising[link[use]] += weight[use]
    while unsolved > 0:
        lowest = top_speed
        for at in range(len(flows)):
            if speed[at] == UNSOLVED:
                for use in range(first_use[flows[at]], first_use[flows[at] + 1]):
                    if weight[use] > 0 and spare[link[use]] * SAME_LEVEL < lowest * rising[link[use]]:
                        lowest = spare[link[use]] / rising[link[use]]
        level = max(level, lowest)
        for at in range(len(flows)):
            if speed[at] == UNSOLVED:
                uses, stops = range(first_use[flows[at]], first_use[flows[at] + 1]), level == top_speed
                for use in uses:
                    stops |= weight[use] > 0 and spare[link[use]] <= level * SAME_LEVEL * rising[link[use]]
                if stops:
                    speed[at], unsolved = level, unsolved - 1
                    for use in uses:
                        spare[link[use]] -= level * weight[use]
                        rising[link[use]] -= weight[use]
    for at in range(len(flows)):  # so that rounding doesn't build up
        for use in range(first_use[flows[at]], first_use[flows[at] + 1]):
            rising[link[use]] = 0.0


def fair_rates(paths: Sequence[Sequence[LinkName]], capacity: Mapping[LinkName, float]) -> list[float]:
    """The rate of a flow along each path of named links."""
    number = {name: at for at, name in enumerate(capacity)}
    links = tuple([number[name] for path in paths for name in path])
    return list(_shared(tuple(map(len, paths)), links, tuple(capacity.values())))


@lru_cache(maxsize=4096)  # a fleet's transfers meet in the same few patterns
def _shared(lengths: tuple[int, ...], links: tuple[int, ...], capacities: tuple[float, ...]) -> list[float]:
    first_use, spare, rates = list(accumulate(lengths, initial=0)), list(capacities), [0.0] * len(lengths)
    fill(
        range(len(lengths)), first_use, list(links), [1.0] * len(links), spare, [0.0] * len(spare), rates, inf
    )
    return rates
