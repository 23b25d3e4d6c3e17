"""Which plans are possible, and for one that isn't, the nearest values that are."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from math import isqrt

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.errors import InputError
from rackcast.models.parallel.plans import ULYSSES, Plans, chosen_values
from rackcast.models.parallel.runs import Runs
from rackcast.models.parallel.schedules import has_trait, runs_with
from rackcast.models.specs.scenario import Scenario

# Megatron can give the embedding, the loss and multi-token prediction a virtual stage each.
END_SLOTS = 3


@dataclass(frozen=True)
class Rule:
    holds: Array
    keys: tuple[str, ...]  # the plan keys that could mend it
    problem: str  # a template over the plan's, the model's and the workload's values


def _divides(part: Array, whole: Array) -> Array:
    return whole % np.maximum(part, 1) == 0


def _head_rules(runs: Runs) -> Iterator[Rule]:
    """Those that only some models and plans have."""
    plan, model = runs.plan, runs.model
    if np.any(model.global_heads):
        problem = "plan.tp={tp} doesn't divide the {global_heads} heads of the full-attention layers"
        yield Rule(_divides(plan.tp, model.global_heads), ("tp",), problem)
    if np.any(trades := (plan.cp_kind == ULYSSES) & (plan.cp > 1)):
        problem = "Ulysses splits the {heads} attention heads, and tp x cp = {tp} x {cp} doesn't divide them"
        yield Rule(
            ~trades | _divides(plan.tp * plan.cp, np.gcd(model.heads, model.global_heads)),
            ("cp", "tp"),
            problem,
        )
    if np.any(model.state_value_heads):
        problem = "plan.tp={tp} doesn't divide the {state_key_heads} key heads of the state layers"
        yield Rule(_divides(plan.tp, model.state_key_heads), ("tp",), problem)
        problem = (
            "tp x cp = {tp} x {cp} doesn't divide the {state_value_heads} value heads of the state layers"
        )
        yield Rule(_divides(plan.tp * plan.cp, model.state_value_heads), ("cp", "tp"), problem)


def _rules(runs: Runs) -> Iterator[Rule]:
    plan, model, workload = runs.plan, runs.model, runs.workload
    is_dense = model.moe_layers == 0
    # Floats, as a product of absurd degrees would wrap around in 64-bit integers.
    copy_gpus = 1.0 * plan.tp * plan.pp * plan.cp
    yield Rule(
        (copy_gpus <= runs.gpus) & _divides(plan.tp * plan.pp * plan.cp, runs.gpus),
        ("tp", "pp", "cp"),
        "tp x pp x cp = {tp} x {pp} x {cp} doesn't divide topology.gpus={gpus}",
    )
    yield Rule(
        _divides(plan.tp, model.heads), ("tp",), "plan.tp={tp} doesn't divide the {heads} attention heads"
    )
    yield Rule(
        _divides(plan.tp, model.kv_heads) | _divides(model.kv_heads, plan.tp),
        ("tp",),
        "plan.tp={tp} can neither split nor replicate the {kv_heads} key/value heads evenly",
    )
    yield from _head_rules(runs)
    yield Rule(
        _divides(plan.cp, workload.seq_len), ("cp",), "plan.cp={cp} doesn't divide workload.seq_len={seq_len}"
    )
    yield Rule(
        (plan.pp * plan.vpp <= model.layers + END_SLOTS * (plan.vpp > 1)) | runs.software.balances_head,
        ("pp", "vpp"),
        "pp x vpp = {pp} x {vpp} stages are more than {layers} layers can fill",
    )
    yield Rule((plan.pp > 1) | ~runs.turns_back, ("pp",), "plan.schedule={schedule} needs a pipeline")
    yield Rule((plan.pp > 1) | (plan.vpp == 1), ("vpp",), "plan.vpp={vpp} needs a pipeline, but plan.pp=1")
    yield Rule(
        runs_with(plan.schedule, plan.vpp),
        ("vpp",),
        "plan.schedule={schedule} can't run with plan.vpp={vpp}: `interleaved` has vpp above 1, "
        "`dualpipe_v` has 2, and the others have 1",
    )
    yield Rule(
        _divides(plan.dp_shard * plan.tp * plan.pp, runs.gpus),
        ("dp_shard",),
        "plan.dp_shard={dp_shard} doesn't divide dp x cp = {dp} x {cp}",
    )
    yield Rule(~is_dense | (plan.ep == 1), ("ep",), "plan.ep={ep} needs experts, and this model is dense")
    yield Rule(~is_dense | (plan.etp == plan.tp), ("etp",), "plan.etp={etp} must equal tp in a dense model")
    yield Rule(
        is_dense | _divides(plan.ep, model.experts),
        ("ep",),
        "plan.ep={ep} doesn't divide the {experts} experts",
    )
    yield Rule(
        is_dense | _divides(plan.etp, model.expert_ffn_hidden),
        ("etp",),
        "plan.etp={etp} doesn't divide an expert's width of {expert_ffn_hidden}",
    )
    yield Rule(
        _divides(plan.etp * plan.ep * plan.pp, runs.gpus),
        ("ep", "etp"),
        "etp x ep x pp = {etp} x {ep} x {pp} doesn't divide topology.gpus={gpus}",
    )
    yield Rule(
        _divides(runs.gpus // np.maximum(copy_gpus, 1) * plan.micro_batch, workload.global_batch),
        ("micro_batch", "global_batch"),
        "dp x micro_batch = {dp} x {micro_batch} doesn't divide workload.global_batch={global_batch}",
    )
    rounds = has_trait(plan.schedule, lambda schedule: schedule.least_rounds)
    yield Rule(
        workload.global_batch >= 1.0 * rounds * plan.pp * runs.dp * plan.micro_batch,
        ("micro_batch",),
        "plan.schedule={schedule} needs at least 2 x pp = 2 x {pp} microbatches, and global_batch / "
        "(dp x micro_batch) is {global_batch} / ({dp} x {micro_batch}). Raise workload.global_batch",
    )


def valid(runs: Runs) -> Array:
    """Which rows are possible plans. Fitting in memory is another question."""
    return reduce(np.logical_and, (rule.holds for rule in _rules(runs)))


def divisors(number: int) -> list[int]:
    small = [factor for factor in range(1, isqrt(number) + 1) if number % factor == 0]
    return sorted({*small, *(number // factor for factor in small)})


def _nearest(values: list[int], to: int) -> list[int]:
    return [value for value in values if value < to][-1:] + [value for value in values if value > to][:1]


def _mending_values(scenario: Scenario, key: str, broken: int) -> list[int]:
    """The nearest values of one plan key that make the whole plan valid, or else mend the broken rule."""
    current = chosen_values(scenario)[key]
    pool = {"vpp": list(range(1, 65)), "micro_batch": divisors(scenario.training.global_batch)}
    candidates = pool.get(key) or divisors(scenario.topology.gpus)
    # Whole scenarios, as other keys' defaults follow this one.
    trials = Plans.of(*(scenario.changed(plan=scenario.plan.changed(**{key: value})) for value in candidates))
    runs = Runs.of(scenario, plans=trials)
    holds = [np.broadcast_to(rule.holds, len(trials)) for rule in _rules(runs)]
    is_valid = np.all(holds, axis=0)
    works = is_valid if np.any(is_valid) else np.all(holds[: broken + 1], axis=0)
    return _nearest([value for value, ok in zip(candidates, works, strict=True) if ok], current)


def _multiples_around(number: int, unit: int) -> list[int]:
    below = number // unit * unit
    return [multiple for multiple in (below, below + unit) if multiple]


def _fixes(scenario: Scenario, rule: Rule, broken: int, dp: int) -> Iterator[str]:
    values = chosen_values(scenario)
    nearest: dict[str, list[int]] = {}
    for key in rule.keys:
        if key == "global_batch":
            batch_unit = dp * values["micro_batch"]
            nearest["workload.global_batch"] = _multiples_around(scenario.training.global_batch, batch_unit)
        else:
            nearest[f"plan.{key}"] = _mending_values(scenario, key, broken)
    if broken == 0:
        copy_gpus = values["tp"] * values["pp"] * values["cp"]
        nearest["topology.gpus"] = _multiples_around(scenario.topology.gpus, copy_gpus)
    return (f"{key}={' or '.join(map(str, found))}" for key, found in nearest.items() if found)


def _check_given(scenario: Scenario, dp: int, pp: int) -> None:
    plan, layers, gpu = scenario.plan, scenario.model.layers, scenario.hardware
    if plan.value("dp", dp) != dp:
        raise InputError(
            f"plan.dp={plan.dp[0]} isn't gpus / (tp x pp x cp). Use plan.dp={dp}, or leave it out."
        )
    if plan.value("replicas", 1) != 1:
        raise InputError(
            "plan.replicas is for serving. Leave it out: training derives dp from topology.gpus."
        )
    for key in ("attention_dp", "redundant_experts", "prefill"):
        if getattr(plan, key):
            raise InputError(f"plan.{key} is for serving. Leave it out, or use workload=serving.")
    if scenario.software.kind != "training":
        raise InputError(f"software={scenario.software.name} is a serving engine. Use software=generic.")
    split = plan.layers_per_stage
    if split and (len(split) != pp or sum(split) != layers):
        even = ",".join(str((layers + stage) // pp) for stage in range(pp))
        raise InputError(
            f"plan.layers_per_stage has {len(split)} stages and {sum(split)} layers, but plan.pp={pp} and "
            f"the model has {layers} layers. Try plan.layers_per_stage=[{even}]."
        )
    if scenario.training.recipe == "mxfp8" and not gpu.supports("fp4"):
        raise InputError(
            f"{gpu.name} can't scale blocks in hardware. Use workload.precision_recipe=blockwise."
        )
    precision = scenario.training.precision
    if not gpu.supports(precision):
        supported = " or ".join(name for name in ("bf16", "fp8") if gpu.supports(name))
        raise InputError(f"{gpu.name} has no {precision} matrix units. Use workload.precision={supported}.")


def _refuse(scenario: Scenario) -> None:
    values = chosen_values(scenario)
    gpus = scenario.topology.gpus
    dp = gpus // (values["tp"] * values["pp"] * values["cp"])
    for index, rule in enumerate(_rules(Runs.of(scenario))):
        if not np.all(rule.holds):
            known = {**dict(scenario.model), **dict(scenario.training), **values, "gpus": gpus, "dp": dp}
            fixes = "; or ".join(_fixes(scenario, rule, index, dp))
            advice = f"Nearest that work: {fixes}." if fixes else "`rackcast search` lists plans that work."
            raise InputError(f"Impossible plan: {rule.problem.format(**known)}. {advice}")


def check_each(runs: Runs) -> None:
    """Refuse the first of these scenarios whose one plan is impossible."""
    for scenario, is_valid, dp, pp in zip(runs.scenarios, valid(runs), runs.dp, runs.plan.pp, strict=True):
        if not is_valid:
            _refuse(scenario)
        _check_given(scenario, int(dp), int(pp))


def check(scenario: Scenario) -> None:
    check_each(Runs.of(scenario))
