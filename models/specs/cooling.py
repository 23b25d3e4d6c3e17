"""How GPUs are cooled, and the fitted constants of the power and thermal models."""

from typing import Literal

from pydantic import Field

from rackcast.models.specs.base import NonNegative, Positive, Share, Spec
from rackcast.models.specs.format_version import FORMAT_VERSION, FormatVersion


class Cooling(Spec):
    """The defaults are the machines whose logs the thermal constants were fitted to."""

    name: str = Field("reference", description="Label in results.")
    inlet_c: NonNegative = Field(20, le=70, description="Temperature of the air or water that comes in.")
    heat_sink_scale: Positive = Field(
        1, le=10, description="Thermal resistance from package to coolant, over the GPU's own."
    )
    exhaust_scale: NonNegative = Field(
        1,
        le=10,
        description="How much a front GPU warms the air of the one behind it, over the fitted amount.",
    )
    placement: Literal["by_slot", "front_first"] = Field(
        "by_slot",
        description="`front_first` gives a server's first ranks to its front GPUs, the rest to the rear.",
    )
    resistance_spread: Share = Field(
        0, le=0.2, description="Deviation over mean of thermal resistance, between GPUs."
    )
    power_spread: Share = Field(
        0, le=0.2, description="Deviation over mean of the power for the same work, between chips."
    )


class PowerFit(Spec):
    """Watts are those of an H100 SXM at its highest clock. The defaults are unfitted priors."""

    format_version: FormatVersion = Field(FORMAT_VERSION, description="Version of this file's layout.")
    clock_w: NonNegative = Field(40, description="The clock tree, which runs with or without a kernel.")
    compute_w: NonNegative = Field(300, description="SMs in a compute-bound kernel, less their tensor cores.")
    tensor_w: NonNegative = Field(700, description="Tensor cores at their peak rate.")
    hbm_w: NonNegative = Field(450, description="Memory traffic at its peak rate.")
    hbm_core_share: Share = Field(
        0.7, description="Its part at the core's voltage. Assumed: the stacks take 5 pJ a bit."
    )
    link_w: NonNegative = Field(60, description="Links and their kernels during a transfer. Assumed.")
    energy_floor: Share = Field(
        0.6, gt=0, description="Voltage squared at the lowest clock over the highest."
    )
    burst_w: Positive = Field(900, description="The most that a burst draws before faster limits act.")
    overshoot_share: Share = Field(
        0.5,
        description="The share of a burst's demand above the default limit that those limits let through.",
    )
    held_share: Share = Field(0.99, gt=0.5, description="The share of its limit that a limited GPU holds.")
    fast_c_per_w: Positive = Field(0.027, description="Thermal resistance from die to package.")
    fast_tau_s: Positive = Field(0.3, description="Its time constant.")
    slow_c_per_w: Positive = Field(0.023, description="Thermal resistance from package to coolant.")
    slow_tau_s: Positive = Field(20, description="Its time constant.")
    exhaust_c_per_w: NonNegative = Field(
        0.01, description="Degrees that each watt of a front GPU adds to the air of the one behind it."
    )
    logged_gpus: tuple[str, ...] = Field(
        (), description="GPUs whose own logs the resistances were refitted to."
    )
