"""A search for a budget, a building or a deadline: the cluster that it chooses, as JSON fields."""

from dataclasses import replace
from math import inf

from rackcast.models.economics.limits import exceeded, provisioned_w, rented_s
from rackcast.models.economics.ownership import capital_usd
from rackcast.models.errors import InputError
from rackcast.models.search.best import Found, search
from rackcast.models.search.buying import Announce, Buyer, meets_limits
from rackcast.models.search.candidates import Candidate
from rackcast.models.search.walk import Progress
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.topology import MAX_GPUS
from rackcast.models.units import DAY_S, MEGA
from rackcast.pipeline.estimate_display import duration
from rackcast.pipeline.names import gpu_name
from rackcast.pipeline.output import open_console
from rackcast.pipeline.sweeps import Result


def terms(cluster: Scenario) -> Result:
    pricing = "owned" if cluster.cost.gpu_hour_usd is None else "rented"
    return {"pricing": pricing, "provisioned_kw": provisioned_w(cluster) / 1000}


def unmet(closest: Scenario, time_s: float, cost_usd: float, most_gpus: int) -> Result:
    """Why no cluster will do, from the run on the closest."""
    limits = closest.search
    keys = [key for key in limits.BUYING_KEYS if getattr(limits, key)]
    given = " and ".join(f"search.{key}={getattr(limits, key):.10g}" for key in keys)
    cap = f" They allow up to {most_gpus:,} GPUs." if most_gpus < MAX_GPUS else ""
    return {
        "limited_by": "deadline_days" if limits.deadline_days else "budget_usd",
        "reason": f"No cluster of {gpu_name(closest.hardware.name)} GPUs meets {given}.{cap} The run takes "
        f"{duration(time_s)} and ${cost_usd:,.0f} on {closest.topology.gpus:,}. "
        "Raise a limit, or lower workload.tokens.",
    }


def announcer(scenario: Scenario) -> Announce:
    console, gpu = open_console(stderr=True), gpu_name(scenario.hardware.name)
    return lambda gpus, time_s: console.print(
        f"Tried {gpus:,} x {gpu}: {duration(time_s) if time_s else 'ruled out'}", style="dim"
    )


def buy(scenario: Scenario, progress: Progress) -> tuple[Found, list[Candidate], Result]:
    """The search of the chosen cluster, the best plan of each that was tried, and the purchase's fields.

    Where none meets the limits, it is the search of the closest, and the fields have a `reason`.
    """
    buyer = Buyer(scenario, announcer(scenario))
    fields: Result = {"gpus": None, "limited_by": "weights"}
    if winner := buyer.choose():
        cluster = winner.searched.changed(search=scenario.search)
        found = search(cluster, previous=buyer.searched[winner.gpus], progress=progress)
        best, front = (list(filter(meets_limits, plans)) for plans in (found.best, found.front))
        found = replace(found, best=best or [winner], front=front or [winner])
        fields = {"gpus": winner.gpus, "limited_by": buyer.limited_by(winner.gpus)}
    elif (found := buyer.closest()).best:
        closest = found.best[0]
        fields |= unmet(closest.searched, closest.time_to_train_s, closest.run_cost_usd, buyer.most_gpus)
    options = [one.best[0] for _, one in sorted(buyer.searched.items()) if one.best]
    return found, options, fields | terms(found.scenario) | {"feasible": winner is not None}


def check_serving_limits(scenario: Scenario) -> None:
    if scenario.search.deadline_days:
        raise InputError("search.deadline_days is for training: a service has no end. Remove it.")


def fleet_purchase(scenario: Scenario, fleet: Result) -> Result:
    """What the smallest fleet costs, and how many copies of it the limits allow."""

    def cluster(copies: int) -> Scenario:
        gpus, node = copies * fleet["gpus"], scenario.gpus_per_node
        return scenario.changed(topology=scenario.topology.changed(gpus=gpus + -gpus % node * (gpus > node)))

    low, high = 0, MAX_GPUS // fleet["gpus"]
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (low, middle - 1) if exceeded(cluster(middle)) else (middle, high)
    is_capped, one = low < MAX_GPUS // fleet["gpus"], cluster(1)
    fields = {
        **terms(one),
        "capex_usd": capital_usd(one),
        "within_limits": low > 0,
        "affordable_gpus": low * fleet["gpus"] if is_capped else None,
        "affordable_output_tokens_per_s": low * fleet["output_tokens_per_s"] if is_capped else None,
        "affordable_days": rented_s(one) / DAY_S if rented_s(one) < inf else None,
    }
    short = (
        f"The smallest fleet is beyond search.{exceeded(one)}: it takes ${capital_usd(one):,.0f} and "
        f"{provisioned_w(one) / MEGA:.3g} MW."
    )
    return fields | {"warnings": fleet["warnings"] + [short] * (not low)}
