"""The study's own settings."""

from pydantic import Field

from rackcast.models.specs.base import Count, Positive, Spec


class ServingParams(Spec):
    focus_load: Positive = Field(1.5, description="The load of the figures that show one case.")
    sizing_loads: tuple[Positive, ...] = Field((1, 2), description="Loads for which fleets are sized.")
    overcommitted_gpus: Count = Field(
        3, description="Too few GPUs for all the weights, for the security cases."
    )
    ablation_loads: tuple[Positive, ...] = Field(
        (1, 2), description="Loads at which techniques are switched."
    )
