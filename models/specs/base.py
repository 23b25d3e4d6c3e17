"""What every spec shares: it is frozen, and refuses unknown keys and non-finite numbers."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _refuse_boolean(value: object) -> object:
    # Pydantic would read `true` as 1.
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Positive = Annotated[float, BeforeValidator(_refuse_boolean), Field(gt=0)]
NonNegative = Annotated[float, BeforeValidator(_refuse_boolean), Field(ge=0)]
Share = Annotated[float, BeforeValidator(_refuse_boolean), Field(ge=0, le=1)]
# The bound keeps products of counts inside 64-bit integers.
Count = Annotated[int, BeforeValidator(_refuse_boolean), Field(ge=1, le=2**31)]
CountOrZero = Annotated[int, BeforeValidator(_refuse_boolean), Field(ge=0, le=2**31)]


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def changed(self, **changes: Any) -> Self:
        """A validated copy with some fields replaced."""
        return self.model_validate({**dict(self), **changes})
