"""The model's input: a table of training runs. One estimate is a table of one row."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, Self, TypeVar, TypeVarTuple

import numpy as np

from rackcast.models.columns import Array, Columns, Values, distinct_rows, take
from rackcast.models.kernels import Device
from rackcast.models.parallel.mesh import Mesh
from rackcast.models.parallel.plans import Plans
from rackcast.models.parallel.schedules import Schedule, Shape, by_schedule, has_trait
from rackcast.models.specs.scenario import Scenario
from rackcast.models.transfers import Interconnect

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# Below this many rows, finding the distinct ones costs more than it saves.
ROWS_WORTH_SHARING = 256
# With more of the rows distinct than this, so does copying the results to the others.
MOST_DISTINCT_SHARE = 0.8
_KEYS_READ: dict[object, set[str]] = defaultdict(set)  # by function, in any call so far


@dataclass(frozen=True)
class Runs:
    """Either one scenario under many plans, or many scenarios with a plan each."""

    scenarios: Sequence[Scenario]
    plan: Plans
    device: Device
    links: Interconnect
    model: Columns
    workload: Columns
    software: Columns
    given: Columns  # of Plan, for the keys that no search varies
    profile: Columns  # of SoftwareRates
    architecture: Columns  # of ArchitectureRates
    shared: Columns  # of StepRates
    clock_ratio: Values = 1.0  # against the clock that the GPU holds at its default power limit
    expert_load: Values = 1.0  # a GPU's routed tokens over the usual, for the simulator's skew

    @classmethod
    def of(cls, *scenarios: Scenario, plans: Plans | None = None) -> Self:
        fits = [(scenario, scenario.calibration.software) for scenario in scenarios]
        return cls(
            scenarios=list(scenarios),
            plan=Plans.of(*scenarios) if plans is None else plans,
            device=Device.of(*scenarios),
            links=Interconnect.of(*scenarios),
            model=Columns([scenario.trained_model for scenario in scenarios]),
            workload=Columns([scenario.training for scenario in scenarios]),
            software=Columns([scenario.software for scenario in scenarios]),
            given=Columns([scenario.plan for scenario in scenarios]),
            profile=Columns([fit.profile(s.software.name, s.software.family) for s, fit in fits]),
            architecture=Columns([fit.architecture(s.hardware.architecture) for s, fit in fits]),
            shared=Columns([fit.shared for _, fit in fits]),
        )

    def with_plans(self, plans: Plans) -> Self:
        return replace(self, plan=plans)

    def per_distinct(self, function: Callable[["Runs"], T]) -> T:
        """`function(self)`, worked out once for each distinct value of the plan keys that it reads.

        Its reads are watched. If it reads a key that the rows were not told apart by, it runs again.
        """
        if len(self.scenarios) > 1 or len(self.plan) < ROWS_WORTH_SHARING or np.ndim(self.clock_ratio):
            return function(self)
        keys, whole = _KEYS_READ[function], replace(self, plan=self.plan.unwatched())
        while True:
            columns = [getattr(self.plan, key) for key in sorted(keys)] or [np.zeros(len(self.plan), int)]
            first, inverse = distinct_rows([*columns, *self.links.row_keys])
            repeats = len(first) < MOST_DISTINCT_SHARE * len(inverse)
            few, read = take(whole, first) if repeats else whole, set[str]()
            result = function(few.with_plans(few.plan.watched(read)))
            if read <= keys:
                return take(result, inverse) if repeats else result
            keys |= read

    @cached_property
    def known(self) -> dict[object, Any]:
        """The results of `cached_on_runs`."""
        return {}

    @property
    def gpus(self) -> Array:
        return self.links.fabric.wiring.gpus

    @cached_property
    def dp(self) -> Array:
        # Absurd degrees can wrap around to zero before the rules have refused them.
        return self.gpus // np.maximum(self.plan.tp * self.plan.pp * self.plan.cp, 1)

    @cached_property
    def expert_dp(self) -> Values:
        """Copies of each expert slice."""
        return self.mesh.axis("expert_dp").ranks

    @cached_property
    def microbatches(self) -> Array:
        """Through one pipeline, in one step."""
        return self.workload.global_batch // (self.dp * self.plan.micro_batch)

    @cached_property
    def tokens(self) -> Array:
        """In one microbatch on one TP group."""
        return self.plan.micro_batch * (self.workload.seq_len / self.plan.cp)

    @cached_property
    def residual_tokens(self) -> Array:
        """The tokens whose norms and residuals one GPU handles."""
        return self.tokens / np.where(self.plan.sequence_parallel, self.plan.tp, 1)

    @cached_property
    def chunks(self) -> Array:
        """Virtual stages as they count: where they can't be equal, the largest sets the bubble and memory."""
        layers = np.ceil(self.model.layers / self.plan.pp)
        return layers / np.ceil(layers / self.plan.vpp)

    def scheduled(self, value: Callable[[Schedule, Shape], Values]) -> Values:
        """A closed form of each row's pipeline schedule."""
        shape = Shape(self.plan.pp, self.plan.vpp, self.chunks, self.microbatches)
        return by_schedule(self.plan.schedule, lambda schedule: value(schedule, shape))

    @property
    def defers_weight_gradients(self) -> Array:
        return has_trait(self.plan.schedule, lambda schedule: schedule.defers_weight_gradients)

    @cached_property
    def turns_back(self) -> Array:
        return has_trait(self.plan.schedule, lambda schedule: schedule.turns_back)

    @property
    def step_tokens(self) -> Array:
        return self.workload.global_batch * (1.0 * self.workload.seq_len)

    @property
    def mesh(self) -> Mesh:
        return Mesh(self.links.fabric, self.plan)


def cached_on_runs(function: Callable[[Runs, *Arguments], T]) -> Callable[[Runs, *Arguments], T]:
    """As `cached_property`, for a function that is defined in a higher layer."""

    @wraps(function)
    def cached(runs: Runs, /, *arguments: *Arguments) -> T:
        key = function, *arguments
        if key not in runs.known:
            runs.known[key] = function(runs, *arguments)
        result: T = runs.known[key]
        return result

    return cached
