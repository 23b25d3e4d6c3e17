"""Prices, network parts and failure rates. conf/cost/default.yaml gives the source of each value."""

from typing import Annotated

from pydantic import Field

from rackcast.models.specs.base import Count, NonNegative, Positive, Spec


class Cost(Spec):
    name: str = "default"

    # A rental price. It covers hardware, power and upkeep, so it replaces every price below.
    gpu_hour_usd: Positive | None = None

    # A GPU is priced from its datasheet unless `gpu_usd` gives a quote.
    gpu_usd: Positive | None = None
    gpu_base_usd: NonNegative = 8_000
    usd_per_tflops: NonNegative = 10
    usd_per_hbm_gib: NonNegative = 60
    usd_per_hbm_gb_per_s: NonNegative = 1.5
    host_usd_per_gpu: NonNegative = 7_000
    host_w_per_gpu: NonNegative = 400

    scaleup_radix: Annotated[Count, Field(ge=4)] = 72
    scaleup_usd_per_gb_per_s: NonNegative = 5
    scaleup_w_per_gb_per_s: NonNegative = 0.1

    switch_radix: Annotated[Count, Field(ge=4)] = 64
    port_gbps: Positive = 400
    switch_usd: NonNegative = 36_000
    switch_w: NonNegative = 750
    nic_port_usd: NonNegative = 1_500
    nic_port_w: NonNegative = 25
    optic_usd: NonNegative = 640
    optic_w: NonNegative = 9

    lifetime_years: Positive = 4
    upkeep_share_per_year: NonNegative = 0.08
    usd_per_kwh: NonNegative = 0.08
    pue: Annotated[Positive, Field(ge=1)] = 1.25

    gpu_mtbf_hours: Positive = 50_700
    restart_s: NonNegative = 600
    checkpoint_fixed_s: NonNegative = 1
    storage_gb_per_s: Positive = 2_000
    # None picks the interval that finishes soonest.
    checkpoint_interval_s: Positive | None = None
