"""A serving scenario, simulated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rackcast.models.errors import InputError
from rackcast.models.parallel.paths import Paths
from rackcast.models.serving.arrivals import LIFETIMES, duration_s, generate, replay
from rackcast.models.serving.cluster import ServingCluster
from rackcast.models.serving.combinations import refuse_clashes
from rackcast.models.serving.deployment import Deployment, deploy, usable_bytes
from rackcast.models.serving.engine.log import Log, Stretches
from rackcast.models.serving.layout import lay_out
from rackcast.models.serving.placement import place
from rackcast.models.serving.requests import Requests
from rackcast.models.serving.tenants import Service, services_of, workload_of
from rackcast.models.specs.model import Model
from rackcast.models.specs.scenario import Scenario

MAX_GPUS = 16_384


@dataclass(frozen=True)
class OfferedLoad:
    """Tenants and their requests. Policies are compared on one such value."""

    services: list[Service]
    requests: Requests
    forecast: Requests | None = None  # what placement expects, if not these very requests


@dataclass(frozen=True)
class ServingRun:
    scenario: Scenario
    requests: Requests
    deployments: list[Deployment]  # by tenant
    unplaced: list[Deployment]
    cluster: ServingCluster

    @property
    def log(self) -> Log:
        return self.cluster.context.log

    @cached_property
    def stretches(self) -> Stretches:
        return self.log.stretches()

    @cached_property
    def stretch_tenant(self) -> NDArray[np.int64]:
        tenants = np.array([replica.deployment.tenant for replica in self.cluster.replicas], np.int64)
        return np.take(tenants, self.stretches.replica.astype(np.int64))

    @property
    def pools(self) -> list[Deployment]:
        return _pools(self.deployments)

    def rows_of(self, pool: Deployment) -> NDArray[np.bool_]:
        """Which stretches its replicas ran."""
        is_own = np.array([replica.deployment is pool for replica in self.cluster.replicas], bool)
        return np.take(is_own, self.stretches.replica.astype(np.int64))

    @property
    def duration_s(self) -> float:
        return self.cluster.context.events.now_s


def _pools(deployments: list[Deployment]) -> list[Deployment]:
    return [pool for one in deployments for pool in (one.prefill, one) if pool]


def traffic_of(
    scenario: Scenario, models: Mapping[str, Model], recorded: Requests | None = None
) -> OfferedLoad:
    """`models` holds the shapes that tenants name; `recorded` is the trace, if there is one."""
    workload, services = workload_of(scenario), services_of(scenario, models)
    if (scale := scenario.serving_policy.autoscale).max_replicas and not workload.duration_s:
        decisions_s = LIFETIMES * (scale.interval_s + scale.start_s)
        workload = workload.changed(duration_s=max(duration_s(workload, services), decisions_s))
    if recorded is None:
        return OfferedLoad(services, generate(workload, services, scenario.seed))
    requests = replay(workload, recorded, scenario.seed)
    if not workload.tenants:
        return OfferedLoad(
            services, replace(requests, tenant=requests.tenant * 0, tenants=(services[0].name,))
        )
    return OfferedLoad(_match_tenants(services, requests), requests)


def _match_tenants(services: list[Service], requests: Requests) -> list[Service]:
    """A trace's tenant takes the entry of its name, in any case. Others take the rest, busiest first."""
    by_letters = {service.name.casefold(): service for service in services}
    named = {name: by_letters[name.casefold()] for name in requests.tenants if name.casefold() in by_letters}
    spare = [service for service in services if service not in named.values()] or services
    busiest_first = np.argsort(-np.bincount(requests.tenant, minlength=len(requests.tenants)), kind="stable")
    strangers = [
        requests.tenants[tenant] for tenant in busiest_first if requests.tenants[tenant] not in named
    ]
    named |= {name: replace(spare[turn % len(spare)], name=name) for turn, name in enumerate(strangers)}
    return [named[name] for name in requests.tenants]


def fleet_gpus(service: Service, replicas: int | None = None) -> int:
    """Those of both its pools, as they are planned or with so many replicas in each."""
    prefill_gpus = service.prefill_shard.gpus if service.prefill_shard else 0
    return (replicas or service.replicas) * service.shard.gpus + (
        replicas or service.prefill_replicas
    ) * prefill_gpus


def cluster_gpus(scenario: Scenario, services: list[Service]) -> int:
    """A lone model gets the GPUs of its replicas, unless its policy can use all of `topology.gpus`."""
    policy = scenario.serving_policy
    own_gpus = sum(fleet_gpus(service, policy.autoscale.max_replicas) for service in services)
    # A replica that autoscaling stops gives up its GPUs, and idle ones don't run just to lend.
    is_scaled = bool(policy.autoscale.max_replicas)
    if workload_of(scenario).tenants and not (is_scaled and policy.layout == "dedicated"):
        gpus = scenario.topology.gpus
    else:
        uses_all = policy.layout == "wide" or (policy.offload == "peer" and not is_scaled)
        gpus = max(own_gpus, scenario.topology.gpus * uses_all)
    most = max(gpus, own_gpus)
    if most > MAX_GPUS:
        raise InputError(
            f"Serving on {most:,} GPUs is past the limit of {MAX_GPUS:,}. Lower topology.gpus or "
            "plan.replicas."
        )
    return gpus


def prepare(scenario: Scenario, traffic: OfferedLoad, jump: bool = True) -> ServingRun:
    """The cluster laid out, with nothing run yet."""
    refuse_clashes(scenario, traffic.services)
    policy, gpus = scenario.serving_policy, cluster_gpus(scenario, traffic.services)
    scenario, workload = (
        scenario.changed(topology=scenario.topology.changed(gpus=gpus)),
        workload_of(scenario),
    )
    requests = traffic.requests
    if workload.phase == "prefill":  # a request ends with its first token
        requests = replace(requests, output_tokens=np.ones_like(requests.output_tokens))
    deployments = deploy(scenario, traffic.services, traffic.forecast or requests)
    is_apart = policy.layout == "dedicated"
    usable = usable_bytes(scenario, deployments if is_apart else _pools(deployments))
    own_usable = dict.fromkeys(deployments, usable)
    if prefill_pools := [one.prefill for one in deployments if one.prefill]:
        prefill_usable = usable_bytes(scenario, prefill_pools) if is_apart else usable
        own_usable = dict.fromkeys(prefill_pools, prefill_usable) | own_usable
    placement = place(own_usable, policy, gpus)
    replicas, pools = lay_out(placement.placed, policy, gpus, usable, own_usable, placement.spares)
    cluster = ServingCluster(
        replicas,
        pools,
        Paths.of(scenario),
        policy,
        requests,
        workload.concurrency,
        jump,
        workload,
        scenario.seed,
    )
    return ServingRun(scenario, requests, deployments, placement.unplaced, cluster)


def simulate(scenario: Scenario, traffic: OfferedLoad, jump: bool = True) -> ServingRun:
    run = prepare(scenario, traffic, jump)
    run.cluster.run()
    return run
