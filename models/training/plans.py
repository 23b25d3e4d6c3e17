"""A table of parallel plans: one array for each key."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.specs.plan import NAMED_CHOICES
from rackcast.models.specs.scenario import Scenario

SELECTIVE, FULL = map(NAMED_CHOICES["recompute"].index, ("selective", "full"))
ONE_F_ONE_B, INTERLEAVED, GPIPE, ZERO_BUBBLE = map(
    NAMED_CHOICES["schedule"].index, ("1f1b", "interleaved", "gpipe", "zero_bubble")
)
OFFLOAD_WEIGHTS, OFFLOAD_ACTIVATIONS, OFFLOAD_OPTIMIZER = map(
    NAMED_CHOICES["offload"].index, ("weights", "activations", "optimizer")
)
AUTO_BUCKET = 0.0


def chosen_values(scenario: Scenario) -> dict[str, Any]:
    """The scenario's one plan, with the documented default in place of each `auto`."""
    plan = scenario.plan
    values = {key: plan.value(key, 1) for key in ("micro_batch", "tp", "pp", "vpp", "cp", "ep")}
    return values | {
        "etp": plan.value("etp", 1 if scenario.model.moe_layers else values["tp"]),
        "zero_stage": plan.value("zero_stage", 1),
        "sequence_parallel": plan.value("sequence_parallel", values["tp"] > 1),
        "recompute": plan.value("recompute", "none"),
        "tp_overlap": plan.value("tp_overlap", False),
        "dp_overlap": plan.value("dp_overlap", True),
        "ep_overlap": plan.value("ep_overlap", False),
        "schedule": plan.value("schedule", "interleaved" if values["vpp"] > 1 else "1f1b"),
        "offload": plan.value("offload", "none"),
        "bucket_mib": plan.value("bucket_mib", AUTO_BUCKET),
    }


@dataclass(frozen=True)
class Plans:
    """Every column has one entry a row. Named choices are held as their index in `NAMED_CHOICES`."""

    micro_batch: Array
    tp: Array
    pp: Array
    vpp: Array
    cp: Array
    ep: Array
    etp: Array
    zero_stage: Array
    sequence_parallel: Array
    recompute: Array
    tp_overlap: Array
    dp_overlap: Array
    ep_overlap: Array
    schedule: Array
    offload: Array
    bucket_mib: Array

    @classmethod
    def from_columns(cls, columns: Mapping[str, Array]) -> Self:
        """From arrays, or scalars that hold for every row."""
        arrays = np.broadcast_arrays(*(np.atleast_1d(column) for column in columns.values()))
        return cls(**dict(zip(columns, arrays, strict=True)))

    @classmethod
    def of(cls, *scenarios: Scenario) -> Self:
        rows = [chosen_values(scenario) for scenario in scenarios]
        columns = {key: [row[key] for row in rows] for key in rows[0]}
        for key, names in NAMED_CHOICES.items():
            columns[key] = [names.index(name) for name in columns[key]]
        return cls.from_columns(columns)

    def __len__(self) -> int:
        return len(self.tp)

    def row(self, index: int) -> dict[str, Any]:
        """One plan, under the keys and values of the `plan` config group."""
        values = {key: column[index].item() for key, column in vars(self).items()}
        values |= {key: names[values[key]] for key, names in NAMED_CHOICES.items()}
        return values | {"bucket_mib": values["bucket_mib"] or "auto"}

    def offloads(self, what: int) -> Array:
        return (self.offload & what) > 0
