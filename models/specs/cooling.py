"""How GPUs are cooled, and the fitted constants of the power and thermal models."""

from typing import Annotated, Literal

from pydantic import Field

from rackcast.models.specs.base import NonNegative, Positive, Share, Spec

Spread = Annotated[Share, Field(le=0.2)]


class Cooling(Spec):
    """The defaults are the machines whose logs the thermal constants were fitted to."""

    name: str = "reference"
    inlet_c: Annotated[NonNegative, Field(le=70)] = 21.0
    heat_sink_scale: Positive = 1.0
    """Thermal resistance from package to coolant, over the fitted one."""
    exhaust_scale: NonNegative = 1.0
    """How much a front GPU warms the air of the one behind it, over the fitted amount."""
    resistance_spread: Spread = 0.0
    """Relative standard deviation of thermal resistance between GPUs."""
    power_spread: Spread = 0.0
    """Relative standard deviation of core power between chips at the same clock."""


class PowerFit(Spec):
    """Watts are those of an H100 SXM at its highest clock. The defaults are unfitted priors."""

    format_version: Literal[1] = 1
    idle_w: Positive = 70.0
    clock_w: NonNegative = 45.0
    """The clock tree, which runs whether or not a kernel does."""
    busy_w: NonNegative = 80.0
    """Any kernel resident on every SM."""
    tensor_w: NonNegative = 900.0
    """Tensor cores at their peak rate."""
    hbm_w: NonNegative = 300.0
    """Memory at its peak rate."""
    link_w: NonNegative = 40.0
    """Scale-up links at their peak rate. Assumed: about 5 pJ a bit, sent and received."""
    voltage_floor: Annotated[Share, Field(gt=0)] = 0.7
    """The lowest core voltage, over that of the highest clock."""
    voltage_knee: Annotated[Share, Field(lt=1)] = 0.6
    """The clock, over the highest, under which voltage stops falling."""
    held_share: Annotated[Share, Field(gt=0.5)] = 0.99
    """The share of its power limit that a limited GPU holds."""
    fast_c_per_w: Positive = 0.027
    fast_tau_s: Positive = 0.3
    slow_c_per_w: Positive = 0.023
    slow_tau_s: Positive = 20.0
    exhaust_c_per_w: NonNegative = 0.01
    """Degrees that each watt of a front GPU adds to the air of the one behind it."""
