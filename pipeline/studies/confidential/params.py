"""The confidential study's own settings."""

from typing import Annotated

from pydantic import Field

from rackcast.models.specs.base import Count, Positive, Share, Spec


class ConfidentialParams(Spec):
    collective_ranks: Annotated[tuple[Annotated[Count, Field(ge=2)], ...], Field(min_length=1)] = (2, 8, 64)
    """The group sizes that each collective is priced at."""
    engine_gb_per_s: Annotated[tuple[Positive, ...], Field(min_length=1)] = (10, 20, 43.7, 100, 200, 400)
    """The cipher engine's rates on the map of the saving."""
    sm_shares: Annotated[tuple[Share, ...], Field(min_length=1)] = (0, 0.03, 0.06, 0.125, 0.25, 0.5, 0.75)
    """The SM shares on that map."""
