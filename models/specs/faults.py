"""What breaks a cluster's symmetry. Only the simulator reads these keys."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rackcast.models.specs.base import CountOrZero, Positive, Spec


def _as_list(value: object) -> object:
    return [value] if isinstance(value, int) else value


Ranks = Annotated[tuple[CountOrZero, ...], BeforeValidator(_as_list)]
Speed = Annotated[Positive, Field(ge=1e-3, le=1)]


class Faults(Spec):
    slow_gpu: Ranks = ()
    """The global rank of a slow GPU, or a list of them."""
    slow_gpu_speed: Speed = 0.8
    """The share of its usual speed at which a slow GPU runs every kernel."""
    degraded_gpu: Ranks = ()
    """The global rank of a GPU with a degraded link, or a list of them."""
    degraded_link: Literal["scaleup", "pcie", "nic", "uplink", "spine"] = "nic"
    """Which link is degraded. `uplink` is the links out of the GPU's leaf switch, `spine` out of its pod."""
    degraded_link_speed: Speed = 0.5
    """The share of its usual rate that a degraded link carries."""
    routing_skew: Annotated[Positive, Field(ge=1)] = 1.0
    """The first rank of each expert group gets this many times its even share of the tokens."""

    @model_validator(mode="after")
    def _every_fault_has_a_place(self) -> Self:
        places = {
            "slow_gpu_speed": "slow_gpu",
            "degraded_link": "degraded_gpu",
            "degraded_link_speed": "degraded_gpu",
        }
        for key, place in places.items():
            if getattr(self, key) != type(self).model_fields[key].default and not getattr(self, place):
                raise ValueError(f"faults.{key} needs a rank to apply to: add faults.{place}=0")
        return self
