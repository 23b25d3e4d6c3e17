"""What a buyer's limits allow: dollars, megawatts and days."""

from math import inf

from rackcast.models.economics.ownership import capital_usd, facility_w_per_gpu
from rackcast.models.specs.scenario import Scenario
from rackcast.models.units import DAY_S, HOUR_S, MEGA


def provisioned_w(cluster: Scenario) -> float:
    """At the meter, with every GPU at its power limit: the building must carry the peak."""
    return float(cluster.topology.gpus * facility_w_per_gpu(cluster, cluster.hardware.limit_w))


def exceeded(cluster: Scenario) -> str | None:
    """The `search` key that this cluster breaks whatever runs on it. Rent needs no capital."""
    limits, is_owned = cluster.search, cluster.cost.gpu_hour_usd is None
    if limits.facility_mw and provisioned_w(cluster) > limits.facility_mw * MEGA:
        return "facility_mw"
    return (
        "budget_usd" if limits.budget_usd and is_owned and capital_usd(cluster) > limits.budget_usd else None
    )


def rented_s(cluster: Scenario) -> float:
    """How long the budget pays the rent. An owned cluster has no such end."""
    budget_usd, rent_usd = cluster.search.budget_usd, cluster.cost.gpu_hour_usd
    return budget_usd / (rent_usd * cluster.topology.gpus) * HOUR_S if budget_usd and rent_usd else inf


def allowed_s(cluster: Scenario) -> float:
    """The longest that the whole run may take."""
    return min((cluster.search.deadline_days or inf) * DAY_S, rented_s(cluster))
