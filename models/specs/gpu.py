"""A GPU, as its datasheet describes it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rackcast.models.specs.base import Count, NonNegative, Positive, Spec

ScaleUpKind = Literal["switch", "mesh", "pcie"]
# The usual part holds about 88% of its boost clock under load, and its highest clock is 8% above that.
MOST_CLOCK_RATIO = 1.25
# What an owner chooses and what differs between machines, as opposed to what the GPU computes.
SETTINGS = (
    *("name", "power_limit_w", "min_power_limit_w", "idle_power_w"),
    *("slowdown_temperature_c", "cooler", "has_fitted_cooling", "thermal_c_per_w"),
)


class Gpu(Spec):
    name: str = Field("custom", description="Label in results.")
    architecture: str = Field(
        "generic",
        description="Whose fitted efficiencies apply: `hopper`, `ampere`, `blackwell`, `cdna2`, `cdna3`, "
        "or `generic` for anything else.",
    )
    own_architecture: str | None = Field(
        None, description="Its real architecture, where it borrows the efficiencies of another."
    )
    dense_bf16_tflops: Positive = Field(description="Dense matrix rate in bf16 and fp16.")
    dense_fp8_tflops: Positive | None = Field(None, description="Dense fp8 rate; null if there is none.")
    dense_fp4_tflops: Positive | None = Field(None, description="Dense fp4 rate; null if there is none.")
    hbm_gb_per_s: Positive = Field(description="Peak HBM bandwidth.")
    hbm_gib: Positive = Field(description="HBM capacity that the driver reports.")
    l2_mib: Positive = Field(50, description="Last-level cache.")
    sm_count: Count = Field(132, description="Streaming multiprocessors or compute units.")
    boost_clock_mhz: Positive = Field(1830, description="The clock at which the matrix rates are quoted.")
    max_clock_mhz: Positive | None = Field(None, description="Highest clock; null means the boost clock.")
    sustained_clock_ratio: Positive = Field(
        1,
        le=MOST_CLOCK_RATIO,
        description="Clock under load, relative to the architecture's usual part. Below 1 if capped.",
    )
    tdp_w: Positive = Field(700, description="Default power limit.")
    power_limit_w: Positive | None = Field(None, description="Power limit in force; null means `tdp_w`.")
    min_power_limit_w: Positive | None = Field(None, description="Lowest limit that the driver accepts.")
    idle_power_w: NonNegative = Field(85, description="Power with nothing running.")
    slowdown_temperature_c: Positive | None = Field(
        None,
        description="Temperature at which the clock is cut; null if unknown, and heat then slows nothing.",
    )
    cooler: Literal["air", "card", "liquid"] | None = Field(
        None,
        description="In `air`, half of a server's GPUs breathe the others' exhaust. PCIe cards (`card`) and "
        "cold plates (`liquid`) are side by side. Null is unknown, and is taken as `air`.",
    )
    has_fitted_cooling: bool = Field(
        False,
        description="Whether it is cooled as the logged HGX H100s are, so that their thermal fit applies.",
    )
    thermal_c_per_w: Positive | None = Field(
        None,
        le=1,
        description="Its own rise over the inlet for each watt, under `cooling=reference`. Without this, the "
        "fitted cooling or a calibration to its logs, a GPU has no temperature.",
    )
    pcie_gb_per_s: Positive = Field(64, description="Host link, one direction.")
    scaleup_kind: ScaleUpKind = Field("switch", description="How the GPUs of a scale-up domain are joined.")
    scaleup_gb_per_s: Positive = Field(description="All scale-up ports of one GPU, one direction.")
    mesh_link_gb_per_s: Positive | None = Field(None, description="In a mesh, the link to one peer.")
    in_switch_reduction: bool = Field(False, description="Whether the scale-up switch can reduce (NVLS).")
    gpus_per_node: Count = Field(8, description="GPUs in the usual server.")
    mesh_board_gpus: Count | None = Field(None, description="Servers of this many GPUs have no switch.")
    rack_domain: Count | None = Field(None, description="Scale-up domain, where it spans several servers.")
    second_tier_gib: NonNegative = Field(256, description="Host or second-tier memory for each GPU.")
    host_memory_gb_per_s: Positive = Field(
        300, description="What a server's CPUs stream from their memory; its GPUs share it. Assumed."
    )
    second_tier_gb_per_s: Positive | None = Field(
        None, description="Link to that memory, one direction; null means `pcie_gb_per_s`."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.scaleup_kind == "mesh" and self.mesh_link_gb_per_s is None:
            raise ValueError("scaleup_kind=mesh needs mesh_link_gb_per_s, the rate to one peer")
        if self.idle_power_w >= self.tdp_w:
            raise ValueError(
                f"idle_power_w={self.idle_power_w:g} leaves nothing of tdp_w={self.tdp_w:g} for work: "
                "lower the first, or raise the second"
            )
        for low, high in (
            ("min_power_limit_w", "tdp_w"),
            ("boost_clock_mhz", "max_clock_mhz"),
            ("mesh_link_gb_per_s", "scaleup_gb_per_s"),
        ):
            least, most = getattr(self, low), getattr(self, high)
            if least and most and least > most:
                raise ValueError(f"{low}={least:g} is above {high}={most:g}: change both, or neither")
        lowest_w = max(self.min_power_limit_w or 0, self.idle_power_w + 1)
        if self.power_limit_w is not None and not lowest_w <= self.power_limit_w <= self.tdp_w:
            raise ValueError(
                f"power_limit_w={self.power_limit_w:g} is outside what {self.name} accepts: "
                f"use {lowest_w:g} to {self.tdp_w:g}, or raise tdp_w"
            )
        return self

    @property
    def limit_w(self) -> float:
        return self.power_limit_w or self.tdp_w

    @property
    def chip_architecture(self) -> str:
        return self.own_architecture or self.architecture

    @property
    def host_link_gb_per_s(self) -> float:
        return self.second_tier_gb_per_s or self.pcie_gb_per_s

    def changes_from(self, other: "Gpu") -> list[str]:
        """The figures that differ."""
        return [key for key, value in self if key not in SETTINGS and value != getattr(other, key)]

    def has_chip_of(self, other: "Gpu") -> bool:
        keys = ("architecture", "dense_bf16_tflops", "sm_count")
        return all(getattr(self, key) == getattr(other, key) for key in keys)

    def supports(self, precision: str) -> bool:
        low_precision_rates = {"fp8": self.dense_fp8_tflops, "fp4": self.dense_fp4_tflops}
        return low_precision_rates.get(precision, self.dense_bf16_tflops) is not None
