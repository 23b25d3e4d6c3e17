"""What a job asks of the building: capital, and power at the rack and at the meter."""

from rackcast.models.columns import Values
from rackcast.models.economics.ownership import capital_usd, facility_w_per_gpu
from rackcast.models.economics.parts import bill_of_materials
from rackcast.models.specs.scenario import Scenario

KILO = 1e3
# The scale-out switches and the optics stand in racks of their own.
RACK_PARTS = ("servers", "scaleup_ports", "nic_ports")


def rack_gpus(scenario: Scenario) -> int:
    """In the job's fullest rack."""
    full = scenario.hardware.rack_domain or scenario.cost.servers_per_rack * scenario.gpus_per_node
    return min(full, scenario.topology.gpus)


def facility_fields(scenario: Scenario, mean_power_w: Values, swing_w: Values) -> dict[str, Values]:
    """From the average GPU's mean power, and its highest less its lowest within a step."""
    gpus, parts = scenario.topology.gpus, bill_of_materials(scenario)
    beside_w = sum(parts[name].power_w for name in RACK_PARTS) / gpus
    return {
        "capex_usd": capital_usd(scenario, parts),
        "facility_kw": gpus * facility_w_per_gpu(scenario, mean_power_w, parts) / KILO,
        "rack_kw": rack_gpus(scenario) * (mean_power_w + beside_w) / KILO,
        "power_swing_kw": gpus * swing_w / KILO,
    }
