"""How many GPUs there are, and how they are wired."""

from typing import Annotated, Literal

from pydantic import Field

from rackcast.models.specs.base import Count, Positive, Share, Spec
from rackcast.models.specs.gpu import ScaleUpKind

MAX_GPUS = 2**24
Efficiency = Annotated[Share, Field(gt=0)]
FabricKind = Literal["infiniband", "infiniband_sharp", "roce", "efa", "slingshot", "tcpxo", "tcpx", "rdma"]


class Topology(Spec):
    name: str = Field("two_tier", description="Label in results.")
    kind: Literal["two_tier", "rail_optimized", "full_flat"] = Field(
        "two_tier",
        description="`two_tier` puts whole servers under a leaf switch; `rail_optimized` gives each GPU slot "
        "its own leaves; `full_flat` scales out at the scale-up rate.",
    )
    gpus: Annotated[Count, Field(le=MAX_GPUS)] = Field(8, description="GPUs in the job.")
    gpus_per_node: Count | None = Field(None, description="GPUs in a server; null takes the hardware's.")
    scaleup_domain: Count | None = Field(
        None, description="GPUs that share scale-up links; null takes the hardware's rack, else the server."
    )
    scaleup_kind: ScaleUpKind | None = Field(
        None, description="`switch`, `mesh` or `pcie` (no NVLink); null follows the hardware and server size."
    )
    nic_gbps_per_gpu: Positive | None = Field(
        400, description="Scale-out rate of each GPU in Gb/s; null means the scale-up rate."
    )
    oversubscription: Annotated[Positive, Field(ge=1)] = Field(
        1, description="A leaf switch's downlink rate over its uplink rate."
    )
    fabric: FabricKind = Field("infiniband", description="Scale-out transport; `rdma` if unknown.")
    switch_radix: Annotated[Count, Field(ge=4)] = Field(64, description="Ports on a scale-out switch.")
    in_network_collectives: bool | None = Field(
        None, description="Switches reduce on both tiers (true) or neither (false); null follows the parts."
    )
    scaleup_latency_us: Positive | None = Field(None, description="One hop; null takes the fitted value.")
    scaleup_efficiency: Efficiency | None = Field(None, description="Share of peak; null takes the fit.")
    scaleout_latency_us: Positive | None = Field(None, description="One hop; null takes the fitted value.")
    scaleout_efficiency: Efficiency | None = Field(None, description="Share of peak; null takes the fit.")
