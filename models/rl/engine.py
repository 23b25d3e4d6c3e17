"""The serving engine of an RL step: its replicas, their room for KV, and the answers that each one gets."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import gcd

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.parallel.shard import ModelShard
from rackcast.models.rl.job import RlJob
from rackcast.models.serving.deployment import Deployment, usable_bytes
from rackcast.models.serving.engine.replica import SLAB_BYTES
from rackcast.models.serving.run import ServingRun, prepare, traffic_of
from rackcast.models.specs.plan import Plan
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.serving import ServingWorkload
from rackcast.models.training.rules import divisors
from rackcast.models.units import GIB


class Replicas:
    """A job's engine laid out at each `tp`. Pricing its iterations is slow, so that is done once for each."""

    def __init__(self, job: RlJob) -> None:
        self._job = job
        self.at = lru_cache(self._prepared)

    def _prepared(self, tp: int) -> ServingRun:
        job, settings = self._job, self._job.settings
        workload = ServingWorkload(
            offline=True,
            requests=1,
            input_tokens=settings.prompt_tokens,
            output_tokens=job.mean_answer_tokens,
            precision=settings.engine_precision,
            kv_dtype=settings.kv_dtype,
        )
        server = job.engine.changed(offline_is_library=False)
        serving = job.scenario.changed(workload=workload, software=server, plan=Plan().changed(tp=tp))
        return prepare(serving, traffic_of(serving, {}))


def engine_tps(job: RlJob) -> list[int]:
    """The sizes that a replica may have, smallest first."""
    given = job.settings.engine_tp
    return [given] if given else divisors(gcd(job.generation_gpus, job.scenario.model.heads))


@dataclass(frozen=True)
class Engine:
    job: RlJob
    replica: ServingRun  # one of them, with nothing run
    beside_bytes: float  # what the trainer keeps on each GPU during generation

    @classmethod
    def of(cls, job: RlJob, replicas: Replicas, beside_bytes: float) -> "Engine":
        """At the smallest `tp` with ample room. Failing that, the largest in a domain, or any that fits."""
        tried: list[Engine] = []
        for tp in engine_tps(job):
            engine = cls(job, replicas.at(tp), beside_bytes)
            if tp > job.scenario.scaleup_domain and tried and tried[-1].fits:
                break
            if engine.fits and engine.kv_room_bytes >= engine.deployment.weight_bytes:
                return engine
            tried.append(engine)
        return tried[-1]

    @property
    def deployment(self) -> Deployment:
        return self.replica.deployments[0]

    @property
    def shard(self) -> ModelShard:
        return self.deployment.service.shard

    @property
    def replicas(self) -> int:
        return self.job.generation_gpus // self.deployment.tp

    @property
    def serving(self) -> Scenario:
        return self.replica.scenario

    @property
    def reserve_bytes(self) -> int:
        return self.deployment.reserve_bytes

    @cached_property
    def kv_room_bytes(self) -> float:
        """The engine's usual share of HBM holds the trainer's bytes too. A given size is all its own."""
        scenario = self.job.scenario
        free_bytes = (scenario.hardware.hbm_gib - scenario.calibration.software.shared.runtime_gib) * GIB
        left_bytes = free_bytes - self.beside_bytes - self.reserve_bytes
        policy = scenario.serving_policy
        lent_bytes = 0.0 if policy.memory_share or policy.kv_capacity_tokens else self.beside_bytes
        pool_bytes = min(usable_bytes(self.serving, [self.deployment]) - lent_bytes, left_bytes)
        return max(pool_bytes - self.deployment.weight_bytes, 0) // SLAB_BYTES * SLAB_BYTES

    @property
    def least_kv_bytes(self) -> float:
        """An engine doesn't start unless a sequence at the cap fits."""
        blocks = -(-self.job.scenario.training.seq_len // self.deployment.block_tokens)
        return (blocks + self.deployment.state_blocks) * self.deployment.block_bytes + SLAB_BYTES

    @property
    def fits(self) -> bool:
        return self.kv_room_bytes >= self.least_kv_bytes

    @property
    def timed_kv_bytes(self) -> float:
        """An engine that doesn't fit is timed as if memory were no limit, as a trainer is."""
        return self.kv_room_bytes if self.fits else self.least_kv_bytes * self.deployment.max_sequences

    @property
    def memory_bytes(self) -> dict[str, float]:
        return {
            "engine_weights": self.deployment.weight_bytes,
            "kv_cache": max(self.kv_room_bytes, self.least_kv_bytes),
            "engine_working": self.reserve_bytes,
        }

    @property
    def shared_tokens(self) -> int:
        """The whole blocks of a prompt, which its answers share. Each computes the last token itself."""
        block = self.deployment.block_tokens
        return self.deployment.prefix_cache * ((self.job.settings.prompt_tokens - 1) // block * block)

    @cached_property
    def shares(self) -> list[Array]:
        """The answers of each replica that has any, by their index. They are dealt in equal runs."""
        answers = np.arange(len(self.job.answer_tokens))
        return np.array_split(answers, min(self.replicas, len(answers)))
