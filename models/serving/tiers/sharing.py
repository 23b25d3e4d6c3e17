"""Max-min fair rates for flows that cross shared links."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

Link = TypeVar("Link", bound=Hashable)


def fair_rates(paths: Sequence[Sequence[Link]], capacity: Mapping[Link, float]) -> list[float]:
    """Progressive filling: fix the flows on the tightest link, take their rate off the others, repeat."""
    left = {link: capacity[link] for path in paths for link in path}
    users = Counter(link for path in paths for link in path)
    rates = [0.0] * len(paths)
    open_flows = list(range(len(paths)))
    while open_flows:
        tightest = min((link for link in left if users[link]), key=lambda link: left[link] / users[link])
        rate = max(left[tightest], 0.0) / users[tightest]
        for flow in open_flows:
            if tightest in paths[flow]:
                rates[flow] = rate
                for link in paths[flow]:
                    left[link] -= rate
                    users[link] -= 1
        open_flows = [flow for flow in open_flows if tightest not in paths[flow]]
    return rates
