"""A plan that the search reports: its figures, and what limits it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rackcast.models.columns import Array, by_row
from rackcast.models.economics.facility import facility_fields
from rackcast.models.parallel.runs import Runs
from rackcast.models.search import pricing
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.memory import fit_probability, peak_memory, stage_memory
from rackcast.models.training.powered import powered_step
from rackcast.models.training.secured import tuned
from rackcast.models.training.stages import critical_stages
from rackcast.models.training.step import model_flops_utilisation
from rackcast.models.units import GIB

# The model's own work, which no plan avoids.
USEFUL_PARTS = ("gemm", "attention", "elementwise")
LIST_KEYS = ("layers_per_stage", "recompute_modules")  # one value each, not choices
OBJECTIVE_FIGURES = {"time": "step_time_s", "energy": "energy_j", "cost": "cost_usd_per_billion_tokens"}


@dataclass(frozen=True)
class Candidate:
    searched: Scenario
    plan: dict[str, Any]  # under the keys of the `plan` group
    step_time_s: float
    tokens_per_s: float
    mfu: float
    peak_memory_gib: float
    fit_probability: float
    second_tier_gib: float
    energy_j: float
    sm_share: float  # of the SMs, given to co-encryption
    goodput: float
    time_to_train_s: float
    cost_usd_per_billion_tokens: float
    run_cost_usd: float
    capex_usd: float
    facility_kw: float
    breakdown_s: dict[str, float]
    memory_gib: dict[str, float]

    @property
    def scenario(self) -> Scenario:
        """The searched scenario with this one plan, as `estimate` and the simulator take it."""
        return self.searched.changed(plan=self.searched.plan.changed(**self.plan))

    @property
    def gpus(self) -> int:
        return self.searched.topology.gpus

    @property
    def score(self) -> float:
        """What the search's objective wants least of."""
        return float(getattr(self, OBJECTIVE_FIGURES[self.searched.search.objective]))

    @property
    def time_limit(self) -> str:
        """The largest part of the step that isn't the model's own work."""
        overheads = (name for name in self.breakdown_s if name not in USEFUL_PARTS)
        return max(overheads, key=self.breakdown_s.__getitem__)

    @property
    def memory_limit(self) -> str:
        return max(self.memory_gib, key=self.memory_gib.__getitem__)


def _fullest_stage_gib(runs: Runs) -> dict[str, Array]:
    memory = stage_memory(runs, critical_stages(runs))
    fullest = np.argmax(memory.reserved_bytes, axis=0), np.arange(len(runs.plan))
    shape = memory.reserved_bytes.shape
    return {item: np.broadcast_to(size, shape)[fullest] / GIB for item, size in memory.items_bytes.items()}


def candidates(runs: Runs) -> list[Candidate]:
    if not len(runs.plan):
        return []
    runs = tuned(runs)
    protection = runs.links.protection
    scenario, powered, memory = runs.scenarios[0], powered_step(runs), peak_memory(runs)
    time_s = powered.time_s
    cost = pricing.run_cost(runs, time_s, powered.energy_j)
    facility = facility_fields(scenario, powered.mean_power_w, 0.0)
    figures = {
        "step_time_s": time_s,
        "tokens_per_s": runs.step_tokens / time_s,
        "mfu": model_flops_utilisation(runs, time_s),
        "peak_memory_gib": memory.reserved_bytes / GIB,
        "fit_probability": fit_probability(runs, memory.fill),
        "second_tier_gib": memory.second_tier_bytes / GIB,
        "energy_j": powered.energy_j,
        "sm_share": protection.ciphers.sm_share if protection else 0.0,
        "goodput": cost.goodput,
        "time_to_train_s": cost.time_to_train_s,
        "cost_usd_per_billion_tokens": cost.cost_usd_per_billion_tokens,
        "run_cost_usd": cost.cost_usd,
        **{key: facility[key] for key in ("capex_usd", "facility_kw")},
    }
    tables = (by_row(x, len(runs.plan)) for x in (figures, powered.breakdown_s, _fullest_stage_gib(runs)))
    listed = {key: list(values) for key in LIST_KEYS if (values := getattr(scenario.plan, key))}
    return [
        Candidate(
            scenario,
            runs.plan.row(row) | {"dp": int(runs.dp[row])} | listed,
            **own,
            breakdown_s=breakdown_s,
            memory_gib=memory_gib,
        )
        for row, (own, breakdown_s, memory_gib) in enumerate(zip(*tables, strict=True))
    ]
