"""The final step: under the scenario's security mode, power limit and cooling."""

from dataclasses import dataclass
from functools import cached_property

from rackcast.models.columns import Array
from rackcast.models.power.steady import Machines, SteadyState
from rackcast.models.training.runs import Runs
from rackcast.models.training.secured import secured_step
from rackcast.models.training.step import Step

# The parts of a step in which a GPU has nothing to run for a long stretch.
WAITS = ("bubble", "dp", "offload", "host")


@dataclass(frozen=True)
class PoweredStep:
    """Each figure is worked out when first read, so ranking by time at the default limit costs nothing."""

    runs: Runs
    unthrottled: Step
    state: SteadyState

    @cached_property
    def throttling_s(self) -> Array:
        return self.unthrottled.clock_sensitive_s * (1 / self.state.clock_ratio - 1)

    @cached_property
    def time_s(self) -> Array:
        return self.unthrottled.time_s + self.throttling_s

    @property
    def breakdown_s(self) -> dict[str, Array]:
        return self.unthrottled.breakdown_s | {"throttling": self.throttling_s}

    @cached_property
    def mean_power_w(self) -> Array:
        return self.state.mean_power_w(self.time_s)

    @property
    def energy_j(self) -> Array:
        """Of all GPUs, in one step."""
        return self.mean_power_w * self.time_s * self.runs.gpus

    def power_fields(self) -> dict[str, Array]:
        return {
            "energy_j": self.energy_j,
            "tokens_per_joule": self.runs.step_tokens / self.energy_j,
            "mean_power_w": self.mean_power_w,
            "peak_power_w": self.state.peak_power_w,
            "peak_temperature_c": self.state.peak_temperature_c,
            "mean_clock_mhz": self.state.mean_clock_mhz(self.time_s),
        }


def powered_step(runs: Runs) -> PoweredStep:
    step = secured_step(runs)
    machines = Machines.of(runs.scenarios, runs.workload.gemm_element_bytes)
    wait_s = sum(step.breakdown_s[name] for name in WAITS)
    return PoweredStep(runs, step, SteadyState(machines, step.kernels, step.transfer_s, step.time_s, wait_s))
