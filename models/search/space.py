"""Every plan that a search may try, as a tree. Each level settles a few more plan keys.

A node is a row of `Plans`. Keys that its level hasn't settled hold the value that is never slower.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from math import gcd
from operator import or_
from typing import Any

import numpy as np

from rackcast.models.columns import Array, Values, distinct_rows, take
from rackcast.models.parallel.plans import (
    ALL_RANKS,
    AUTO_BUCKET,
    OFFLOAD_ACTIVATIONS,
    OFFLOAD_OPTIMIZER,
    OFFLOAD_WEIGHTS,
    PLAIN_SCHEDULE,
    PLAN_KEYS,
    Level,
    Plans,
    keys_of,
    named_choices,
)
from rackcast.models.parallel.runs import Runs
from rackcast.models.parallel.schedules import has_trait, runs_with
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.limits import Limit, allowed_values, limits_of
from rackcast.models.training.rules import END_SLOTS, divisors, valid

# Tried where the GPU seals each message itself, and so pays for every bucket.
SEALED_BUCKETS_MIB = (AUTO_BUCKET, 16.0, 64.0, 256.0, 1024.0)
BOTH = (True, False)
# HSDP is tried with each copy of the state on this many scale-up domains, from this ZeRO stage up.
SHARD_DOMAINS = (1, 8)
FIRST_HSDP_STAGE = 2


LEVEL_KEYS = {level: keys_of(level) for level in list(Level)[Level.RECOMPUTE :]}
# What decides a node's options at each level, where that is not `pp` alone.
FAN_OUT_KEYS = {Level.REPLICATION: ("tp", "pp", "ep", "etp"), Level.OVERLAP: ("tp_overlap", "ep_overlap")}


def _level_of(limit: Limit) -> Level:
    """The level that settles the last of a limit's keys."""
    return max((PLAN_KEYS[key].level for key in limit.keys if key in PLAN_KEYS), default=Level.LAYOUT)


def _given(scenario: Scenario, key: str) -> Sequence[Any]:
    """The values that the user set. Naming modules to recompute asks for selective recomputation."""
    is_implied = key == "recompute" and scenario.plan.recompute_modules
    return getattr(scenario.plan, key) or (("selective",) if is_implied else ())


def _shard_groups(scenario: Scenario) -> list[int]:
    """Every `dp_shard` that fills whole scale-up domains under some `tp`."""
    spans = (domains * scenario.scaleup_domain for domains in SHARD_DOMAINS)
    gpus = scenario.topology.gpus
    return sorted({ranks for span in spans if span < gpus for ranks in divisors(span)[1:]})


def _choices(scenario: Scenario) -> dict[str, Sequence[Any]]:
    """The values to try for each key. Those after the layout's begin with the one that is never slower."""
    gpus, model, workload = scenario.topology.gpus, scenario.model, scenario.training
    is_moe = model.moe_layers > 0
    every: dict[str, Sequence[Any]] = {
        "tp": divisors(gcd(gpus, model.heads)),
        "pp": [stages for stages in divisors(gpus) if stages <= model.layers],
        "cp": divisors(gcd(gpus, workload.seq_len)),
        "ep": divisors(gcd(gpus, model.experts)) if is_moe else [1],
        "etp": divisors(gcd(gpus, model.expert_ffn_hidden if is_moe else model.heads)),
        "micro_batch": divisors(workload.global_batch),
        "vpp": range(1, (model.layers + END_SLOTS) // 2 + 1),
        "zero_stage": range(4),
        "bucket_mib": SEALED_BUCKETS_MIB if scenario.security.mode == "link_gcm" else [AUTO_BUCKET],
        **dict.fromkeys(keys_of("switch"), BOTH),
        **{key: range(len(names)) for key, names in named_choices().items()},
        "dp_shard": [ALL_RANKS, *_shard_groups(scenario)],
    }
    allowed = allowed_values(scenario.software.limits, is_moe) if scenario.search.launchable else {}
    # A layout without a pipeline is held as 1F1B, whichever schedules the framework has.
    if allowed:
        allowed["schedule"].append(PLAIN_SCHEDULE)
    for key in every:
        if given := _given(scenario, key):
            values = map(named_choices()[key].index, given) if key in named_choices() else given
            every[key] = sorted(set(values), reverse=every[key] is BOTH)
        elif key in allowed:
            every[key] = [value for value in every[key] if value in allowed[key]]
    return every


def _table(keys: Sequence[str], rows: Iterable[Sequence[Any]]) -> dict[str, Array]:
    return dict(zip(keys, np.array(list(rows), object).reshape(-1, len(keys)).T, strict=True))


def crossed(plans: Plans, options: Mapping[str, Array | Sequence[Any]], allowed: Values = True) -> Plans:
    """Each plan under each row of `options`, where the plans-by-options matrix `allowed` holds."""
    count = len(next(iter(options.values())))
    rows, picks = np.nonzero(np.broadcast_to(allowed, (len(plans), count)))
    columns = {key: column.take(rows) for key, column in vars(plans).items() if key not in options}
    dtypes = {key: getattr(plans, key).dtype for key in options}
    return Plans(**columns, **{key: np.asarray(options[key], dtypes[key])[picks] for key in options})


@dataclass(frozen=True)
class Space:
    """It depends on the model, the workload, the GPU count and the plan, so hardware points share one."""

    identity: tuple[object, ...]
    choices: Mapping[str, Sequence[Any]]
    options: Mapping[Level, Mapping[str, Array]]
    layouts: Plans
    runs: Runs  # for the rules of what is valid
    enforced: frozenset[int] = (
        frozenset()
    )  # the framework's limits that hold here, by their place in its list

    @staticmethod
    def identity_of(scenario: Scenario) -> tuple[object, ...]:
        can_run = scenario.hardware.supports(scenario.training.precision)
        job = scenario.model, scenario.workload, scenario.topology.gpus, scenario.plan
        framework = scenario.search.launchable and (scenario.software, scenario.gpus_per_node)
        return *job, _choices(scenario), can_run, scenario.scaleup_domain, framework

    @classmethod
    def of(cls, scenario: Scenario) -> "Space":
        choices = _choices(scenario)
        options = {
            level: _table(keys, product(*(choices[key] for key in keys)))
            for level, keys in LEVEL_KEYS.items()
        }
        pipelines = options[Level.PIPELINE]
        options[Level.PIPELINE] = take(pipelines, runs_with(pipelines["schedule"], pipelines["vpp"]))
        if not scenario.plan.dp_shard:
            replication = options[Level.REPLICATION]
            acts = (replication["dp_shard"] == ALL_RANKS) | (replication["zero_stage"] >= FIRST_HSDP_STAGE)
            options[Level.REPLICATION] = take(replication, acts)
        root = {key: values[0] for key, values in choices.items()}
        root |= dict.fromkeys(("ep", "etp", "micro_batch", "vpp"), 1)
        root |= {"schedule": PLAIN_SCHEDULE, "dp_shard": ALL_RANKS}
        runs = Runs.of(scenario, plans=Plans.from_columns(root))
        space = cls(cls.identity_of(scenario), choices, options, runs.plan, runs)
        space = replace(space, layouts=space._layouts(scenario))
        if not scenario.search.launchable or not len(space.layouts):
            return space
        # A limit gives way if the user has set all of its keys, or any of them where no plan would be left.
        limited = space._within_limits(all)
        return limited if limited.any_plan() else space._within_limits(any)

    def _within_limits(self, waives: Callable[[Iterable[bool]], bool]) -> "Space":
        is_set = ([not self._is_auto(key) for key in limit.keys] for limit in limits_of(self.runs))
        space = replace(self, enforced=frozenset(at for at, keys in enumerate(is_set) if not waives(keys)))
        return replace(space, layouts=space._launchable(Level.LAYOUT, self.layouts))

    def _limits(self, plans: Plans) -> list[Limit]:
        limits = limits_of(self.runs.with_plans(plans)) if self.enforced else []
        return [limits[at] for at in sorted(self.enforced)]

    def _launchable(self, level: Level, nodes: Plans) -> Plans:
        """The nodes that break none of the limits whose last key this level settles."""
        is_refused = np.zeros(len(nodes), bool)
        for limit in self._limits(nodes):
            if _level_of(limit) == level:
                is_refused |= limit.refuses
        return take(nodes, ~is_refused) if is_refused.any() else nodes

    def _valid(self, plans: Plans) -> Plans:
        return take(plans, valid(self.runs.with_plans(plans)))

    def _under(self, plans: Plans, key: str, allowed: Values = True) -> Plans:
        return crossed(plans, {key: self.choices[key]}, allowed)

    def _is_auto(self, key: str) -> bool:
        return not _given(self.runs.scenarios[0], key)

    def _layouts(self, scenario: Scenario) -> Plans:
        plans, given = self.runs.plan, scenario.plan
        for key in ("tp", "cp", "pp"):
            plans = self._under(plans, key)
        # Without context parallelism its kinds are one plan.
        is_first_kind = np.arange(len(self.choices["cp_kind"])) == 0
        plans = self._under(plans, "cp_kind", (plans.cp[:, None] > 1) | is_first_kind)
        if not scenario.model.moe_layers:
            plans = take(replace(plans, etp=plans.tp), np.isin(plans.tp, self.choices["etp"]))
        plans = self._valid(plans)
        if given.dp:
            plans = take(plans, np.isin(self.runs.with_plans(plans).dp, given.dp))
        if given.layers_per_stage:
            plans = take(plans, plans.pp == len(given.layers_per_stage))
        for key in ("micro_batch", "ep", *(["etp"] if scenario.model.moe_layers else [])):
            plans = self._valid(self._under(plans, key))
        shard_groups = self._shard_groups_of(plans, np.array(self.choices["dp_shard"]))
        plans = take(plans, np.flatnonzero(shard_groups.any(axis=1)))
        plans = self._under(plans, "sequence_parallel")
        # A switch with nothing to act on would only list the same plan twice, so on `auto` it stays off.
        has_tp = plans.tp > 1
        has_ep = (plans.ep * plans.etp > 1) & (scenario.model.moe_layers > 0)
        plans = replace(
            plans,
            tp_overlap=plans.tp_overlap & (has_tp | (not self._is_auto("tp_overlap"))),
            ep_overlap=plans.ep_overlap & (has_ep | (not self._is_auto("ep_overlap"))),
        )
        plans = take(plans, has_tp | ~plans.sequence_parallel | (not self._is_auto("sequence_parallel")))
        # Layouts that differ only in `pp` share their layers' costs, so they go side by side.
        return take(
            plans, np.lexsort((plans.ep, plans.etp, plans.micro_batch, plans.cp_kind, plans.cp, plans.tp))
        )

    def _shard_groups_of(self, nodes: Plans, dp_shard: Array) -> Array:
        """Which values each node can take. On `auto`, a copy fills domains and holds every expert."""
        scenario, degrees = self.runs.scenarios[0], [nodes.tp, nodes.pp, nodes.ep * nodes.etp]
        first, kinds = distinct_rows(degrees)
        tp, pp, expert_gpus = (column[first, None] for column in degrees)
        stage_gpus, copy_gpus = scenario.topology.gpus // pp, tp * dp_shard
        fits = stage_gpus % np.maximum(copy_gpus, 1) == 0
        if not self._is_auto("dp_shard"):
            return fits[kinds]
        fills = np.isin(copy_gpus, np.multiply(SHARD_DOMAINS, scenario.scaleup_domain))
        holds_experts = copy_gpus % expert_gpus == 0
        # A pipeline gathers and reduces only once a step, which leaves HSDP little to save.
        saves = (pp == 1) & (copy_gpus < stage_gpus)
        return ((dp_shard == ALL_RANKS) | (fits & fills & holds_experts & saves))[kinds]

    def _allowed(self, level: Level, nodes: Plans) -> Values:
        """Which of a level's options each node can take."""
        options = {
            key: column.astype(getattr(nodes, key).dtype) for key, column in self.options[level].items()
        }
        if level == Level.PIPELINE:
            pp = nodes.pp[:, None]
            acts = (pp > 1) | (options["schedule"] == PLAIN_SCHEDULE) | (not self._is_auto("schedule"))
            return acts & (options["vpp"] <= (self.runs.model.layers + END_SLOTS) // pp)
        if level == Level.REPLICATION:
            values, option_values = np.unique(options["dp_shard"], return_inverse=True)
            return self._shard_groups_of(nodes, values)[:, option_values]
        if level == Level.OVERLAP:
            # The parent has every overlap on that it can have.
            tp_on, ep_on = nodes.tp_overlap[:, None], nodes.ep_overlap[:, None]
            return (options["tp_overlap"] <= tp_on) & (options["ep_overlap"] <= ep_on)
        return True

    def children(self, level: Level, parents: Plans) -> Plans:
        """The nodes of `level` below these nodes of the level above."""
        nodes = crossed(parents, self.options[level], self._allowed(level, parents))
        return self._launchable(level, self._valid(nodes) if level == Level.PIPELINE else nodes)

    def turned(self, level: Level, nodes: Plans) -> tuple[Array, Plans]:
        """The nodes that may yet get a pipeline that turns back: their rows, and themselves with one."""
        options = self.options[Level.PIPELINE]
        turning = take(options, has_trait(options["schedule"], lambda one: one.turns_back))
        if level >= Level.PIPELINE or not len(turning["schedule"]):
            return np.empty(0, int), take(nodes, slice(0))
        plans = crossed(nodes, take(turning, slice(1)))
        rows = np.flatnonzero(valid(self.runs.with_plans(plans)))
        return rows, take(plans, rows)

    def least(self, level: Level, nodes: Plans, floors: Callable[[Plans], Iterable[Array]]) -> Array:
        """Each floor under the better placement of the layers, as neither placement bounds the other."""
        found, (rows, turned) = np.stack(list(floors(nodes))), self.turned(level, nodes)
        if len(rows):
            found[:, rows] = np.minimum(found[:, rows], list(floors(turned)))
        return found

    def most_offloaded(self, level: Level, nodes: Plans) -> Array:
        """All that a plan below each node may offload, given the keys that are settled."""
        most = np.full(len(nodes), reduce(or_, self.choices["offload"]))
        for what in (OFFLOAD_WEIGHTS, OFFLOAD_ACTIVATIONS, OFFLOAD_OPTIMIZER):
            if not np.any(most & what):
                continue
            for limit in self._limits(replace(nodes, offload=np.full(len(nodes), what))):
                others = tuple(key for key in limit.keys if key != "offload")
                if others and others != limit.keys and _level_of(replace(limit, keys=others)) <= level:
                    most &= ~(what * limit.refuses)
        return most

    def fan_out(self, level: Level, parents: Plans) -> Array:
        """At most how many children each parent has."""
        first, kinds = distinct_rows([getattr(parents, key) for key in FAN_OUT_KEYS.get(level, ("pp",))])
        shape = len(first), len(self.options[level][LEVEL_KEYS[level][0]])
        return np.broadcast_to(self._allowed(level, take(parents, first)), shape).sum(axis=1)[kinds]

    @cached_property
    def _kinds(self) -> tuple[Plans, Array]:
        """One layout of each kind that has the same options below it, and each layout's kind."""
        layouts = self.layouts
        traits = [layouts.pp, layouts.tp_overlap, layouts.ep_overlap]
        traits.append(np.isin(np.arange(len(layouts)), self.turned(Level.LAYOUT, layouts)[0]))
        shards = np.array(self.choices["dp_shard"])
        degrees = [layouts.tp, layouts.cp, layouts.ep * layouts.etp]
        few, places = distinct_rows([*degrees, layouts.pp])
        tp, cp, expert_gpus = (column[few, None] for column in degrees)
        taken = self._shard_groups_of(take(layouts, few), shards)
        # The last two are what frameworks ask of HSDP.
        conditions = (True, shards % cp == 0, shards * tp % expert_gpus == 0)
        traits += [np.sum(taken & condition, axis=1)[places] for condition in conditions]
        traits += [np.asarray(limit.by_layout) for limit in self._limits(layouts) if np.ndim(limit.by_layout)]
        first, kinds = distinct_rows(traits)
        return take(layouts, first), kinds

    @cached_property
    def _examples(self) -> Plans:
        """Every plan below one layout of each kind."""
        plans = self._kinds[0]
        for level in list(Level)[Level.RECOMPUTE :]:
            plans = self.children(level, plans)
        return plans

    def any_plan(self) -> dict[str, Any] | None:
        return self._examples.row(0) if len(self.layouts) and len(self._examples) else None

    def size(self) -> int:
        """How many plans the tree holds."""
        if not len(self.layouts):
            return 0
        alike, kinds = self._kinds
        both = [np.append(getattr(alike, key), getattr(self._examples, key)) for key in keys_of(Level.LAYOUT)]
        _, layout = distinct_rows(both)
        below = np.bincount(layout[len(alike) :], minlength=len(alike))[layout[: len(alike)]]
        return int(below[kinds].sum())
