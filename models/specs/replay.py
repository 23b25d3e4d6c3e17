"""What to change when a recorded trace is replayed, beyond the hardware, fabric and security groups."""

import re

from pydantic import field_validator

from rackcast.models.specs.base import Count, CountOrZero, Positive, Spec


class Replay(Spec):
    kernel_speedup: Positive = 1.0
    host_speedup: Positive = 1.0
    link_rate: Positive = 1.0  # a factor on the rate of every link; latencies stay
    free_communication: bool = False
    data_parallel: Count | None = None  # ranks in each data-parallel group
    straggler_rank: CountOrZero | None = None
    straggler_slowdown: Positive = 1.2  # assumed; applies to the kernels of `straggler_rank`
    # Where the trace was recorded. Unset, the GPU is read from the trace.
    recorded_hardware: str | None = None
    recorded_gpus_per_node: Count | None = None
    recorded_nic_gbps_per_gpu: Positive | None = None
    # Regular expressions for kernels that communicate without NCCL, such as DeepEP's.
    communication_kernels: tuple[str, ...] = ()

    @field_validator("communication_kernels")
    @classmethod
    def _patterns_compile(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression ({error})") from error
        return patterns
