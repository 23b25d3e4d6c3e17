"""Which runs take the compiled loop. The results are the same either way. This module loads no Numba."""

from rackcast.models.parallel.paths import Paths
from rackcast.models.serving.engine.own_memory import OwnKvCache
from rackcast.models.serving.engine.replica import Replica
from rackcast.models.serving.requests import Requests
from rackcast.models.specs.serving import ServingPolicy

# Python serves about so many requests in the time that Numba and the loop take to load.
LOADING_REQUESTS = 30_000
LEAST_REQUESTS = 1000  # a shorter run gains next to nothing
POOLS_COST = 5  # of a request that goes through two pools, in plain ones

_requests_so_far = 0


def is_covered(replicas: list[Replica], policy: ServingPolicy, requests: Requests, paths: Paths) -> bool:
    is_plain = requests.segments is None and requests.pause_s is None and not requests.hit_rate
    if not (is_plain and len(requests.tenants) == 1 and requests.adapter is None):
        return False
    if (policy.layout, policy.router, policy.preemption) != ("dedicated", "least_loaded", "recompute"):
        return False
    roles = {one.role for one in replicas}
    return (roles == {"both"} or (roles == {"prefill", "decode"} and "peer" in paths.prices)) and all(
        one.is_plain and isinstance(one.kv, OwnKvCache) for one in replicas
    )


def pays(replicas: list[Replica], requests: Requests) -> bool:
    """Once this process's runs, with this one, take Python as long as the loop takes to load."""
    global _requests_so_far
    count = len(requests) * (POOLS_COST if any(one.hands_on for one in replicas) else 1)
    if count < LEAST_REQUESTS:
        return False
    _requests_so_far += count
    return _requests_so_far >= LOADING_REQUESTS
