"""The serving features that don't go together, each with its reason."""

from collections.abc import Iterator

from rackcast.models.errors import InputError
from rackcast.models.serving.tenants import Service, workload_of
from rackcast.models.specs.scenario import Scenario


def refuse_clashes(scenario: Scenario, services: list[Service]) -> None:
    for clash in _clashes(scenario, services):
        raise InputError(clash)


def _clashes(scenario: Scenario, services: list[Service]) -> Iterator[str]:
    policy, workload = scenario.serving_policy, workload_of(scenario)
    has_pools = any(service.prefill_shard for service in services)
    if has_pools and workload.phase != "both":
        yield f"workload.phase={workload.phase} measures `plan` alone as one pool. Drop plan.prefill."
    first = max(max(one.replicas, one.prefill_replicas) for one in services)
    if first > (most := policy.autoscale.max_replicas or first):
        yield f"A pool starts with {first} replicas, above serving_policy.autoscale.max_replicas={most}."
