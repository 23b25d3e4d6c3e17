"""A cluster's bill of materials: how many of each part, what they cost and what they draw."""

from dataclasses import dataclass
from math import ceil

from rackcast.models.network.fabric import Wiring
from rackcast.models.network.fat_tree import fat_tree
from rackcast.models.specs.scenario import Scenario
from rackcast.models.units import BYTES_PER_S_PER_GBPS, GB


@dataclass(frozen=True)
class PartLine:
    count: int = 0
    usd: float = 0.0  # all of them
    power_w: float = 0.0

    @classmethod
    def each(cls, count: int, usd: float, power_w: float) -> "PartLine":
        return cls(count, count * usd, count * power_w)


Parts = dict[str, PartLine]


def gpu_usd(scenario: Scenario) -> float:
    gpu, cost = scenario.hardware, scenario.cost
    return (
        cost.gpu_usd
        or cost.card_usd.get(gpu.name)
        or (
            cost.gpu_base_usd
            + cost.usd_per_tflops * gpu.dense_bf16_tflops
            + cost.usd_per_hbm_gib * gpu.hbm_gib
            + cost.usd_per_hbm_gb_per_s * gpu.hbm_gb_per_s
        )
    )


def _ports_per_gpu(scenario: Scenario, bytes_per_s: float) -> float:
    return bytes_per_s / (scenario.cost.port_gbps * BYTES_PER_S_PER_GBPS)


def _scaleout_parts(scenario: Scenario) -> Parts:
    cost, wiring = scenario.cost, Wiring.of(scenario)
    radix, plane, ports = wiring.switch_radix, wiring.plane, _ports_per_gpu(scenario, wiring.nic_bytes_per_s)
    planes = ceil(ports) if wiring.gpus > wiring.scaleup_domain else 0  # one domain needs no network
    link_ends = 2 * (plane.endpoint_links + plane.switch_links)
    share = ports / ceil(ports)  # a slower port is priced by its rate

    def part(count: int, usd: float, power_w: float) -> PartLine:
        return PartLine.each(planes * count, share * usd, share * power_w)

    return {
        "nic_ports": part(plane.endpoint_links, cost.nic_port_usd, cost.nic_port_w),
        "scaleout_switches": part(plane.switches, radix * cost.switch_port_usd, radix * cost.switch_port_w),
        "scaleout_optics": part(link_ends, cost.optic_usd, cost.optic_w),
    }


def _scaleup_parts(scenario: Scenario) -> Parts:
    """One tier of switches is wired in copper. Links to a second tier leave the rack, and need optics."""
    cost, gpu, gpus = scenario.cost, scenario.hardware, scenario.topology.gpus
    domain_gpus = min(scenario.scaleup_domain, gpus)
    domains = gpus / domain_gpus if gpu.scaleup_kind == "switch" else 0
    tree = fat_tree(domain_gpus, cost.scaleup_radix)
    optics = 2 * tree.switch_links * _ports_per_gpu(scenario, gpu.scaleup_gb_per_s * GB)
    return {
        "scaleup_ports": PartLine.each(
            round(domains * tree.switch_ports),
            cost.scaleup_usd_per_gb_per_s * gpu.scaleup_gb_per_s,
            cost.scaleup_w_per_gb_per_s * gpu.scaleup_gb_per_s,
        ),
        "scaleup_optics": PartLine.each(round(domains * optics), cost.optic_usd, cost.optic_w),
    }


def bill_of_materials(scenario: Scenario) -> Parts:
    """The GPUs' own power depends on what they run, so it is left out."""
    gpus, cost = scenario.topology.gpus, scenario.cost
    servers = ceil(gpus / scenario.gpus_per_node)
    return {
        "gpus": PartLine.each(gpus, gpu_usd(scenario), 0.0),
        "servers": PartLine(servers, gpus * cost.host_usd_per_gpu, gpus * cost.host_w_per_gpu),
        **_scaleup_parts(scenario),
        **_scaleout_parts(scenario),
    }
