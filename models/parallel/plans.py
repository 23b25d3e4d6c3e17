"""The one table of a plan's keys, and plans as columns under them."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from rackcast.models.columns import Array
from rackcast.models.parallel.schedules import Schedule, registered
from rackcast.models.specs.plan import CpKind, Offload, Recompute
from rackcast.models.specs.scenario import Scenario

SELECTIVE, FULL = map(get_args(Recompute).index, ("selective", "full"))
OFFLOAD_WEIGHTS, OFFLOAD_ACTIVATIONS, OFFLOAD_OPTIMIZER = map(
    get_args(Offload).index, ("weights", "activations", "optimizer")
)
PLAIN_SCHEDULE = 0  # the first, which also stands for no pipeline
AUTO_BUCKET = 0.0
ALL_RANKS = 0  # as `dp_shard`
ULYSSES = get_args(CpKind).index("ulysses")

PlanValues = dict[str, Any]
Role = Literal["setting", "degree", "switch"]  # in the order that they break ties between plans


class Level(IntEnum):
    """The order in which a search settles the keys."""

    LAYOUT = 0
    RECOMPUTE = 1
    PIPELINE = 2
    REPLICATION = 3
    OVERLAP = 4
    OFFLOAD = 5  # last, because overlap can slow a plan that waits for offloaded data


class PlanKey(NamedTuple):
    level: Level
    role: Role
    default: object  # or a function of the scenario and the keys above it


def _default_etp(scenario: Scenario, plan: PlanValues) -> object:
    return 1 if scenario.model.moe_layers else plan["tp"]


def _given_schedule(scenario: Scenario) -> Schedule:
    return registered()[scenario.plan.value("schedule", "1f1b")]


def _default_vpp(scenario: Scenario, _: PlanValues) -> int:
    return 2 if _given_schedule(scenario).turns_back else 1


def _default_ep_overlap(scenario: Scenario, plan: PlanValues) -> object:
    return _given_schedule(scenario).pairs_passes and plan["ep"] > 1


def _default_schedule(_: Scenario, plan: PlanValues) -> str:
    return "interleaved" if plan["vpp"] > 1 else "1f1b"


def _default_recompute(scenario: Scenario, _: PlanValues) -> str:
    return "selective" if scenario.plan.recompute_modules else scenario.software.default_recompute


def named_choices() -> dict[str, tuple[str, ...]]:
    return {
        "recompute": get_args(Recompute),
        "schedule": tuple(registered()),
        "offload": get_args(Offload),
        "cp_kind": get_args(CpKind),
    }


def chosen_values(scenario: Scenario) -> PlanValues:
    """The scenario's one plan, with the default in place of each `auto`."""
    values: PlanValues = {}
    for name, (_, _, default) in PLAN_KEYS.items():
        values[name] = scenario.plan.value(name, default(scenario, values) if callable(default) else default)
    return values


@dataclass(frozen=True)
class Plans:
    """Every column has one entry a row. Named choices are held as their index in `named_choices`."""

    micro_batch: Annotated[Array, PlanKey(Level.LAYOUT, "degree", 1)]
    tp: Annotated[Array, PlanKey(Level.LAYOUT, "degree", 1)]
    pp: Annotated[Array, PlanKey(Level.LAYOUT, "degree", 1)]
    vpp: Annotated[Array, PlanKey(Level.PIPELINE, "degree", _default_vpp)]
    cp: Annotated[Array, PlanKey(Level.LAYOUT, "degree", 1)]
    ep: Annotated[Array, PlanKey(Level.LAYOUT, "degree", 1)]
    etp: Annotated[Array, PlanKey(Level.LAYOUT, "degree", _default_etp)]
    zero_stage: Annotated[
        Array, PlanKey(Level.REPLICATION, "setting", lambda job, _: job.software.default_zero_stage)
    ]
    sequence_parallel: Annotated[Array, PlanKey(Level.LAYOUT, "switch", lambda _, plan: plan["tp"] > 1)]
    recompute: Annotated[Array, PlanKey(Level.RECOMPUTE, "setting", _default_recompute)]
    tp_overlap: Annotated[Array, PlanKey(Level.OVERLAP, "switch", False)]
    dp_overlap: Annotated[Array, PlanKey(Level.REPLICATION, "switch", True)]
    ep_overlap: Annotated[Array, PlanKey(Level.OVERLAP, "switch", _default_ep_overlap)]
    schedule: Annotated[Array, PlanKey(Level.PIPELINE, "setting", _default_schedule)]
    offload: Annotated[Array, PlanKey(Level.OFFLOAD, "setting", "none")]
    bucket_mib: Annotated[Array, PlanKey(Level.REPLICATION, "setting", AUTO_BUCKET)]
    # A function, as `Annotated` would take a plain 0 for the 0.0 above.
    dp_shard: Annotated[Array, PlanKey(Level.REPLICATION, "setting", lambda *_: ALL_RANKS)]
    cp_kind: Annotated[Array, PlanKey(Level.LAYOUT, "setting", lambda job, _: job.software.default_cp_kind)]

    @classmethod
    def from_columns(cls, columns: Mapping[str, ArrayLike]) -> Self:
        """From arrays, or scalars that hold for every row."""
        arrays = np.broadcast_arrays(*(np.atleast_1d(column) for column in columns.values()))
        return cls(**dict(zip(columns, arrays, strict=True)))

    @classmethod
    def of(cls, *scenarios: Scenario) -> Self:
        rows = [chosen_values(scenario) for scenario in scenarios]
        columns = {key: [row[key] for row in rows] for key in rows[0]}
        for key, names in named_choices().items():
            columns[key] = [names.index(name) for name in columns[key]]
        return cls.from_columns(columns)

    def __len__(self) -> int:
        return len(self.tp)

    def row(self, index: int) -> dict[str, Any]:
        """One plan, under the keys and values of the `plan` config group."""
        values = {key: vars(self)[key].item(index) for key in PLAN_KEYS}
        values |= {key: names[values[key]] for key, names in named_choices().items()}
        return values | {key: values[key] or "auto" for key in ("bucket_mib", "dp_shard")}

    def offloads(self, what: int) -> Array:
        return (self.offload & what) > 0

    def watched(self, read: set[str]) -> "Plans":
        """The same plans, which add the name of each column that is used to `read`."""
        return _WatchedPlans(**vars(self), read=read)

    def unwatched(self) -> "Plans":
        return Plans(**{name: vars(self)[name] for name in PLAN_KEYS})


PLAN_KEYS: dict[str, PlanKey] = {name: get_args(hint)[1] for name, hint in Plans.__annotations__.items()}


def keys_of(*kinds: Level | Role) -> tuple[str, ...]:
    """The keys of each of these levels or roles in turn."""
    return tuple(name for kind in kinds for name, key in PLAN_KEYS.items() if kind in (key.level, key.role))


@dataclass(frozen=True, kw_only=True)
class _WatchedPlans(Plans):
    read: set[str]

    def __getattribute__(self, name: str) -> Any:
        if name in PLAN_KEYS:
            self.read.add(name)
        return super().__getattribute__(name)
