"""What an hour of one GPU costs, with its share of the servers, the network and the building."""

from rackcast.models.columns import Values
from rackcast.models.economics.parts import Parts, bill_of_materials
from rackcast.models.specs.scenario import Scenario

HOURS_PER_YEAR = 365.25 * 24


def capital_usd(scenario: Scenario, parts: Parts | None = None) -> float:
    """`parts` is the scenario's bill of materials, where the caller has it."""
    return sum(part.usd for part in (parts or bill_of_materials(scenario)).values())


def facility_w_per_gpu(scenario: Scenario, mean_power_w: Values, parts: Parts | None = None) -> Values:
    """Power at the meter, where each GPU itself draws `mean_power_w`."""
    others_w = sum(part.power_w for part in (parts or bill_of_materials(scenario)).values())
    return (mean_power_w + others_w / scenario.topology.gpus) * scenario.cost.pue


def gpu_hour_usd(scenario: Scenario, mean_power_w: Values | None = None) -> Values:
    """Without `mean_power_w`, each GPU is taken to run at its power limit."""
    cost = scenario.cost
    if cost.gpu_hour_usd is not None:
        return cost.gpu_hour_usd
    parts, yearly_share = bill_of_materials(scenario), 1 / cost.lifetime_years + cost.upkeep_share_per_year
    owning_usd = capital_usd(scenario, parts) / scenario.topology.gpus * yearly_share / HOURS_PER_YEAR
    power_w = scenario.hardware.limit_w if mean_power_w is None else mean_power_w
    return owning_usd + facility_w_per_gpu(scenario, power_w, parts) / 1000 * cost.usd_per_kwh
