"""The answers of `estimate`. A sweep's points are the rows of a table, and one estimate is a table of one."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from rackcast.models.blocks import parameter_count
from rackcast.models.columns import by_row
from rackcast.models.economics.facility import facility_fields
from rackcast.models.economics.training_cost import checkpoint_bytes, training_cost
from rackcast.models.errors import InputError
from rackcast.models.parallel.runs import Runs
from rackcast.models.power.fields import power_warnings
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.security import Security
from rackcast.models.training import rules
from rackcast.models.training.evidence import evidence_of_each, ignored_faults
from rackcast.models.training.memory import fit_probability, peak_memory, stage_memory, usable_bytes
from rackcast.models.training.powered import PoweredStep, powered_step
from rackcast.models.training.secured import tuned
from rackcast.models.training.stages import all_stages, microbatches_in_flight
from rackcast.models.training.step import model_flops_utilisation
from rackcast.models.transfers import host_copy_time_s
from rackcast.models.units import GIB
from rackcast.pipeline.batches import Batched, Outcome, Result, attempted
from rackcast.pipeline.output import plain

# Enough to spread the fixed cost of a call to the model. More would only hold more scenarios in memory.
TABLE_ROWS = 500


def _memory_fields(runs: Runs) -> list[Result]:
    stages, rows = all_stages(runs), len(runs.plan)
    memory, peak = stage_memory(runs, stages), peak_memory(runs)
    columns = (stages.layers, microbatches_in_flight(runs, stages), memory.reserved_bytes / GIB)
    items_gib = (size_bytes / GIB for size_bytes in memory.items_bytes.values())
    table = np.stack(np.broadcast_arrays(*columns, *items_gib)).T  # by row, stage and figure
    figures = {
        "usable_memory_gib": usable_bytes(runs) / GIB,
        "second_tier_memory_gib": peak.second_tier_bytes / GIB,
        "fits": peak.fits,
        "fit_probability": fit_probability(runs, peak.fill),
    }
    found = []
    for own, pp, fields in zip(table, runs.plan.pp, by_row(figures, rows), strict=True):
        listed = [
            {
                "stage": stage,
                "layers": int(layers),
                "microbatches_in_flight": in_flight,
                "peak_memory_gib": peak_gib,
                "memory_gib": dict(zip(memory.items_bytes, sizes_gib, strict=True)),
            }
            for stage, (layers, in_flight, peak_gib, *sizes_gib) in enumerate(own[:pp].tolist())
        ]
        fullest = max(listed, key=lambda stage: stage["peak_memory_gib"])
        fields |= {"memory_gib": fullest["memory_gib"], "stages": listed}
        found.append({"peak_memory_gib": fullest["peak_memory_gib"], **fields})
    return found


def _power_and_cost_fields(step: PoweredStep) -> list[Result]:
    runs, found = step.runs, []
    saved_bytes = np.array([checkpoint_bytes(scenario) for scenario in runs.scenarios])
    copies_s = host_copy_time_s(runs.links, saved_bytes / runs.gpus)
    each = runs.scenarios, by_row(step.power_fields(), len(runs.plan)), step.swing_w, step.time_s, copies_s
    for scenario, power, swing_w, time_s, copy_s in zip(*each, strict=True):
        cost = training_cost(scenario, time_s, power["energy_j"], copy_s)
        run = {
            "time_to_train_s": cost.time_to_train_s,
            "run_cost_usd": cost.cost_usd,
            "goodput": cost.goodput,
            "cost_usd_per_billion_tokens": cost.cost_usd_per_billion_tokens,
        }
        fields = plain(power | facility_fields(scenario, power["mean_power_w"], swing_w))
        found.append(fields | {name: float(value) for name, value in run.items()})
    return found


def _security_fields(step: PoweredStep) -> list[Result]:
    runs, protection = step.runs, step.runs.links.protection
    if protection is None:
        return by_row({"security_slowdown": 1.0}, len(runs.plan))
    unprotected = Runs.of(*(scenario.changed(security=Security()) for scenario in runs.scenarios))
    fields = {"security_slowdown": step.time_s / powered_step(unprotected).time_s}
    shares = {"sm_share": protection.ciphers.sm_share, "pad_share": protection.ciphers.keystream_share}
    return by_row(fields | (shares if runs.scenarios[0].security.idle_sms else {}), len(runs.plan))


def _memory_warnings(scenario: Scenario, plan: Result, memory: Result) -> list[str]:
    if memory["fits"]:
        return []
    needed_gib, held_gib = memory["second_tier_memory_gib"], scenario.hardware.second_tier_gib
    if needed_gib > held_gib:
        return [f"Offloading needs {needed_gib:.0f} GiB of second-tier memory for a GPU, of {held_gib:.0f}."]
    leanest = {"recompute": "full", "zero_stage": 3}
    left = "".join(f"plan.{key}={value}, " for key, value in leanest.items() if plan[key] != value)
    return [
        f"This plan needs {memory['peak_memory_gib']:.1f} GiB of {memory['usable_memory_gib']:.1f}. "
        f"Try {left}a larger plan.tp or plan.pp, or `rackcast search`."
    ]


def _results(runs: Runs) -> list[Result]:
    step, rows = powered_step(tuned(runs)), len(runs.plan)
    figures = {
        "step_time_s": step.time_s,
        "tokens_per_s": runs.step_tokens / step.time_s,
        "mfu": model_flops_utilisation(runs, step.time_s),
        "dp": runs.dp,
        "microbatches": runs.microbatches,
        "is_too_hot": step.state.thermally_throttled,
    }
    tables = (
        *(by_row(columns, rows) for columns in (figures, step.breakdown_s)),
        *(_memory_fields(step.runs), _power_and_cost_fields(step), _security_fields(step)),
    )
    found = []
    for row, trust in enumerate(evidence_of_each(step.runs, step.unthrottled)):
        scenario, plan = runs.scenarios[row], runs.plan.row(row)
        own, breakdown_s, memory, power_and_cost, security = (table[row] for table in tables)
        found.append(
            {
                "step_time_s": own["step_time_s"],
                "step_time_interval_s": trust.interval(own["step_time_s"]),
                "tokens_per_s": own["tokens_per_s"],
                "mfu": own["mfu"],
                "parameters": parameter_count(scenario.model),
                "plan": plan | {"dp": own["dp"]},
                "microbatches": own["microbatches"],
                "breakdown_s": breakdown_s,
                **memory,
                **power_and_cost,
                **security,
                **trust.fields(),
                "warnings": [
                    *_memory_warnings(scenario, plan, memory),
                    *trust.warnings,
                    *ignored_faults(scenario),
                    *power_warnings(scenario, own["is_too_hot"]),
                ],
            }
        )
    return found


def _checked(scenarios: list[Scenario]) -> Runs:
    runs = Runs.of(*scenarios)
    rules.check_each(runs)
    return runs


def _of_one_table(scenarios: list[Scenario]) -> list[Outcome]:
    """If any is refused, each is checked alone, and the others make the table."""
    if not isinstance(runs := attempted(_checked, scenarios), InputError):
        return [*_results(runs)]
    if len(scenarios) == 1:
        return [runs]
    refusals = [attempted(rules.check, scenario) for scenario in scenarios]
    possible = [scenario for scenario, refusal in zip(scenarios, refusals, strict=True) if refusal is None]
    results = iter(_results(Runs.of(*possible)) if possible else ())
    return [refusal or next(results) for refusal in refusals]


def _estimates(scenarios: list[Scenario], config_dir: Path | str | None) -> list[Outcome]:
    outcomes: dict[int, Outcome] = {}
    tables = defaultdict(list)
    for row, scenario in enumerate(scenarios):
        if scenario.is_whole_rl_step:
            from rackcast.pipeline.rl.results import estimate_rl  # the serving model is slow to import

            outcomes[row] = attempted(partial(estimate_rl, config_dir=config_dir), scenario)
        else:  # a table has one calibration's measured runs, and one security mode's fields
            tables[id(scenario.calibration), scenario.security].append(row)
    for rows in tables.values():
        outcomes |= dict(zip(rows, _of_one_table([scenarios[row] for row in rows]), strict=True))
    return [outcomes[row] for row in range(len(scenarios))]


def estimator(config_dir: Path | str | None = None) -> Batched[Scenario]:
    return Batched(partial(_estimates, config_dir=config_dir), TABLE_ROWS)
