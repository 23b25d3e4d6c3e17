"""One replica of a run, in the terms that every engine's flags need."""

import json
from dataclasses import dataclass
from math import ceil
from typing import Any, Self

from rackcast.models.parallel.shard import ModelShard
from rackcast.models.serving.deployment import Deployment, usable_bytes
from rackcast.models.serving.engine_defaults import engine_of
from rackcast.models.serving.exchanges import uses_deepep
from rackcast.models.serving.run import ServingRun
from rackcast.models.serving.tenants import workload_of
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.software import Software
from rackcast.models.units import GIB

# A value of True stands for a bare flag, and None or False for no flag.
Flags = list[tuple[str, Any]]
DRAFT_CHECKPOINT, CACHE_FOLDER = "DRAFT_CHECKPOINT", "CACHE_FOLDER"


def as_json(value: dict[str, Any]) -> str:
    return json.dumps({key: item for key, item in value.items() if item is not None}, separators=(",", ":"))


@dataclass(frozen=True)
class Server:
    scenario: Scenario
    deployment: Deployment
    role: str  # `both`, `prefill` or `decode`
    kv_capacity_tokens: int  # of one attention group
    longest_prompt_tokens: int
    longest_request_tokens: int

    @classmethod
    def of(cls, run: ServingRun, tenant: int) -> list[Self]:
        """The tenant's decoding replica, and then its prefill replica if it has one."""
        own, main = run.requests.take(run.requests.tenant == tenant), run.deployments[tenant]
        longest = own.input_tokens.max(initial=1), (own.input_tokens + own.output_tokens).max(initial=1)
        phase = workload_of(run.scenario).phase
        pools = {"decode": main, "prefill": main.prefill} if main.prefill else {phase: main}
        return [
            cls(
                run.scenario,
                pool,
                role,
                min(one.most_tokens for one in run.cluster.replicas if one.deployment is pool),
                *map(int, longest),
            )
            for role, pool in pools.items()
        ]

    @property
    def shard(self) -> ModelShard:
        return self.deployment.service.shard

    @property
    def engine(self) -> Software:
        return engine_of(self.scenario)

    @property
    def nodes(self) -> int:
        return ceil(self.shard.gpus / self.scenario.gpus_per_node)

    @property
    def context_tokens(self) -> int:
        """The model's, or else the traffic's. An engine won't start with a limit that its KV can't hold."""
        limit = self.deployment.max_context or 1 << (self.longest_request_tokens - 1).bit_length()
        return min(limit, self.kv_capacity_tokens)

    @property
    def uses_deepep(self) -> bool:
        return uses_deepep(self.scenario, self.shard)

    @property
    def hbm_bytes(self) -> float:
        return self.scenario.hardware.hbm_gib * GIB

    @property
    def weights_and_kv_bytes(self) -> int:
        return usable_bytes(self.scenario, [self.deployment])

    @property
    def memory_share(self) -> float:
        """With its activations."""
        held_bytes = self.weights_and_kv_bytes + self.deployment.reserve_bytes
        return self.engine.memory_share or round(held_bytes / self.hbm_bytes, 3)

    @property
    def host_cache_bytes(self) -> float:
        """Of the whole replica. A decode pool has no prefix cache."""
        policy, deployment = self.scenario.serving_policy, self.deployment
        kv_bytes = (
            self.kv_capacity_tokens // deployment.block_tokens * deployment.block_bytes * deployment.gpus
        )
        return (policy.host_cache_gib * GIB or policy.host_cache_ratio * kv_bytes) * (self.role != "decode")

    @property
    def disk_cache_bytes(self) -> float:
        return self.scenario.serving_policy.disk_cache_gib * GIB * (self.role != "decode")
