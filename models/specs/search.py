"""What `search` optimises and how much it reports."""

from typing import Annotated, Literal

from pydantic import Field

from rackcast.models.specs.base import Count, CountOrZero, Positive, Spec

Objective = Literal["time", "energy", "cost"]


class Search(Spec):
    objective: Objective = "time"
    """What the best plan has least of: step time, energy per step, or cost per token."""
    top: Annotated[Count, Field(le=10_000)] = 10
    """How many of the best plans to report."""
    front_slowdown: Annotated[Positive, Field(ge=1)] = 1.25
    """The time-memory front covers plans up to this many times the shortest step time."""
    rerank: CountOrZero = 0
    """How many of the best plans the simulator runs and puts in its own order."""
    power_budget_kw: Positive | None = None
    """A budget for all GPUs together. The search then also picks the GPU count and power limit."""
