"""What `search` optimises and how much it reports."""

from typing import Annotated, Literal

from pydantic import Field

from rackcast.models.specs.base import Count, CountOrZero, Positive, Spec

Objective = Literal["time", "energy", "cost"]


class Search(Spec):
    objective: Objective = "time"
    top: Annotated[Count, Field(le=1000)] = 10
    # The time-memory front covers plans up to this many times the best step time.
    front_slowdown: Annotated[Positive, Field(ge=1)] = 1.25
    # How many of the best plans the simulator runs and puts in its own order.
    rerank: CountOrZero = 0
    # With a budget for all GPUs together, the search also picks the GPU count and their power limit.
    power_budget_kw: Positive | None = None
