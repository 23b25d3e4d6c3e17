"""A whole RL step, as the JSON value that each command prints."""

import shlex
import time
from pathlib import Path

import numpy as np

from rackcast.models.blocks import parameter_count
from rackcast.models.economics.facility import facility_fields
from rackcast.models.errors import InputError
from rackcast.models.power.fields import power_warnings
from rackcast.models.rl.buying import RlBuyer, run_s
from rackcast.models.rl.evidence import RlEvidence
from rackcast.models.rl.job import RlJob
from rackcast.models.rl.phase import RlPhase
from rackcast.models.rl.search import RlSearch, score
from rackcast.models.rl.simulated_generation import simulate_generation
from rackcast.models.rl.step import WholeStep
from rackcast.models.search.walk import Progress
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.security import Security
from rackcast.models.training.evidence import ignored_faults
from rackcast.models.units import GIB
from rackcast.pipeline.config.catalogue import open_catalogue
from rackcast.pipeline.config.scenarios import build_scenario
from rackcast.pipeline.output import plain
from rackcast.pipeline.search.purchase import announcer, terms, unmet
from rackcast.pipeline.search.result import written
from rackcast.pipeline.sweeps import Result
from rackcast.traces.serving_timeline import write_timeline

ADVICE = {
    "update": "Try plan.zero_stage=3, plan.recompute=full, a larger plan.cp, workload.training_mode=rl_lora",
    "generation": "Try a larger workload.rl.engine_tp, workload.rl.offloads_trainer=true, a shorter "
    "workload.seq_len",
    "weight_sync": "Try a larger workload.rl.engine_tp, workload.rl.placement=separate",
}
PURCHASE_FIGURES = ("time_to_train_s", "run_cost_usd", "capex_usd", "facility_kw")
OFF_POLICY = (
    "The best plan trains on answers from the weights of the step before. For on-policy training, add "
    "workload.rl.placement=colocated."
)


def job_of(scenario: Scenario, config_dir: Path | str | None = None) -> RlJob:
    name = scenario.training.rl and scenario.training.rl.engine
    try:
        return RlJob(scenario, build_scenario({"software": name}, open_catalogue(config_dir)).software)
    except InputError as error:
        raise InputError(f"workload.rl.engine names a choice of software. {error}") from None


def _layout(step: WholeStep) -> Result:
    job = step.job
    return {
        "placement": job.placement,
        "generation_gpus": job.generation_gpus,
        "training_gpus": job.training_gpus,
        "engine_tp": step.engine.deployment.tp,
        "replicas": step.engine.replicas,
        "offloads_trainer": job.offloads_trainer,
        "mini_batches": job.loop.mini_batches,
    }


def _generation_fields(step: WholeStep) -> Result:
    generation, lengths = step.generation, step.job.answer_tokens
    return {
        "answers": len(lengths),
        "output_tokens": int(lengths.sum()),
        "longest_answer_tokens": int(lengths.max()),
        "output_tokens_per_s": float(lengths.sum() / generation.time_s),
        "tail_s": generation.tail_s,
        "mean_batch": generation.mean_batch,
        "kv_room_gib": step.engine.kv_room_bytes / GIB,
        "preemptions": generation.preemptions,
    }


def _figures(step: WholeStep) -> Result:
    runs, phase, cost = step.trainer.runs, step.fullest_phase, step.cost
    split, power = list(step.job.scenario.plan.layers_per_stage), step.power_fields()
    return {
        "step_time_s": step.time_s,
        "tokens_per_s": step.tokens / step.time_s,
        "mfu": step.mfu,
        "plan": runs.plan.row(0) | {"dp": runs.dp.item()} | ({"layers_per_stage": split} if split else {}),
        "rl": _layout(step),
        "breakdown_s": step.breakdown_s,
        "phases_s": {name: one.time_s for name, one in step.phases.items()},
        "generation": _generation_fields(step),
        "peak_memory_gib": step.peaks_bytes[phase] / GIB,
        "usable_memory_gib": step.usable_bytes / GIB,
        "second_tier_memory_gib": step.second_tier_bytes / GIB,
        "fits": step.fits,
        "memory_gib": {item: size / GIB for item, size in step.memory_bytes[phase].items()},
        "phases_memory_gib": {name: size / GIB for name, size in step.peaks_bytes.items()},
        **plain(power | facility_fields(step.job.scenario, power["mean_power_w"], step.swing_w)),
        "time_to_train_s": float(cost.time_to_train_s),
        "run_cost_usd": float(cost.cost_usd),
        "goodput": float(cost.goodput),
        "cost_usd_per_billion_tokens": float(cost.cost_usd_per_billion_tokens),
    }


def _memory_warnings(step: WholeStep) -> list[str]:
    engine, usable_gib = step.engine, step.usable_bytes / GIB
    needs = {
        phase: f"needs {size / GIB:.1f} GiB of {usable_gib:.1f}" for phase, size in step.peaks_bytes.items()
    }
    if not engine.fits:
        needs["generation"] = (
            f"has {engine.kv_room_bytes / GIB:.1f} GiB left for KV, and one sequence at the cap needs "
            f"{engine.least_kv_bytes / GIB:.1f}"
        )
    warnings = [
        f"The {phase.replace('_', ' ')} {needs[phase]}. {ADVICE[phase]}, or `rackcast search`."
        for phase in step.overfull_phases
    ]
    if not step.fits_host:
        warnings.append(
            f"Offloading needs {step.second_tier_bytes / GIB:.0f} GiB of second-tier memory for a GPU, of "
            f"{step.job.scenario.hardware.second_tier_gib:.0f}."
        )
    return warnings


def _trust(step: WholeStep, *notes: str) -> Result:
    found = RlEvidence.of(step)
    trust, is_overheated = found.whole, any(phase.is_overheated for phase in step.phases.values())
    job, heat = step.job, power_warnings(step.job.scenario, is_overheated)
    if job.placement not in job.loop.placements:
        notes += (f"{job.scenario.software.name} has no {job.placement} placement, but it is priced.",)
    return {
        "step_time_interval_s": found.interval_s,
        **trust.fields(),
        "typical_error": None,  # the nearest runs are updates alone
        "fit_probability": step.fit_probability,
        "warnings": list(dict.fromkeys([*_memory_warnings(step), *trust.warnings, *heat, *notes])),
    }


def estimate_rl(scenario: Scenario, config_dir: Path | str | None = None) -> Result:
    job = job_of(scenario, config_dir)
    step = unsecured = WholeStep.estimated(job)
    if scenario.security.enabled:
        unsecured = WholeStep.estimated(RlJob(scenario.changed(security=Security()), job.engine))
    mini_batches, parts_s = job.loop.mini_batches, step.trainer.step.breakdown_s
    return {
        **_figures(step),
        "parameters": parameter_count(scenario.model),
        "microbatches": step.trainer.runs.microbatches.item(),
        "update_breakdown_s": {part: mini_batches * np.asarray(s).item() for part, s in parts_s.items()},
        "security_slowdown": step.time_s / unsecured.time_s,
        **_trust(step, *ignored_faults(scenario)),
    }


def _simulated(estimated: WholeStep, timeline: Path | None = None) -> tuple[WholeStep, Result]:
    """With the simulator's result for one mini-batch."""
    from rackcast.pipeline.simulating import step_fields  # slow to import

    trainer = estimated.trainer
    update = step_fields(trainer.update, None)
    generation, last_replica = simulate_generation(estimated.engine)
    if timeline:
        write_timeline(timeline, last_replica)
    figures = ("mean_power_w", "mean_clock_mhz", "peak_power_w", "peak_temperature_c")
    known = np.array([update[key] for key in figures], float).tolist()  # an unknown temperature is NaN
    mini_batch = RlPhase(update["step_time_s"], trainer.job.training_gpus, *known)
    return WholeStep(trainer, generation, generation.phase(), mini_batch), update


def simulate_rl(
    scenario: Scenario, config_dir: Path | str | None = None, timeline: Path | None = None
) -> Result:
    estimated = WholeStep.estimated(job_of(scenario, config_dir))
    step, update = _simulated(estimated, timeline)
    mini_batches = step.job.loop.mini_batches
    return {
        **_figures(step),
        "analytical_step_time_s": estimated.time_s,
        "update_breakdown_s": {part: mini_batches * time_s for part, time_s in update["breakdown_s"].items()},
        **_trust(step, *update["warnings"]),
    }


def _overrides(entry: Result) -> str:
    """What to add to the other overrides, to give `estimate` or `simulate` this step."""
    own = "offloads_trainer" if entry["rl"]["placement"] == "colocated" else "generation_gpus"
    values = {f"workload.rl.{key}": entry["rl"][key] for key in ("placement", own, "engine_tp")}
    values |= {
        f"plan.{key}": value for key, value in entry["plan"].items() if key != "dp" and value != "auto"
    }
    return shlex.join(f"{key}={written(value)}" for key, value in values.items())


def _reranked(best: list[WholeStep], count: int) -> list[tuple[WholeStep, Result]]:
    """The first `count` in the simulator's order."""
    timed = sorted(((step, _simulated(step)[0]) for step in best[:count]), key=lambda pair: score(pair[1]))
    simulated = [(step, {"simulated_step_time_s": again.time_s}) for step, again in timed]
    return [*simulated, *((step, {}) for step in best[count:])]


def _bought(job: RlJob) -> tuple[RlSearch, list[WholeStep], Result]:
    """The chosen cluster's search and best steps, and the purchase's fields."""
    buyer = RlBuyer(job, announcer(job.scenario))
    winner, options = buyer.choose(), buyer.options
    fields: Result = {
        "gpus": winner.job.gpus if winner else None,
        "limited_by": buyer.limited_by(winner.job.gpus) if winner else "weights",
        "feasible": winner is not None,
        "budget_options": [{"gpus": step.job.gpus, **_figures(step)} for step in options],
    }
    shown = winner
    if options and not winner:
        is_late = job.scenario.search.deadline_days
        shown = min(options, key=run_s if is_late else lambda step: float(step.cost.cost_usd))
        fields |= unmet(shown.job.scenario, run_s(shown), float(shown.cost.cost_usd), buyer.most_gpus)
    searching = buyer.searches[gpus := shown.job.gpus if shown else max(buyer.searches)]
    return searching, buyer.ranked[gpus] if winner else [], fields | terms(searching.job.scenario)


def search_rl(scenario: Scenario, config_dir: Path | str | None, progress: Progress) -> Result:
    started_s, settings = time.process_time(), scenario.search
    searching = RlSearch(job_of(scenario, config_dir))
    searching, steps, purchase = (
        _bought(searching.job) if settings.is_buying else (searching, searching.run(progress), {})
    )
    ranked = _reranked(steps, settings.rerank)[: settings.top]
    best = [_figures(step) | simulated | {"launch": None} for step, simulated in ranked]
    if best:
        notes = [] if settings.rerank else ignored_faults(scenario)
        if ranked[0][0].job.placement == "overlapped" != searching.job.placement:
            notes.append(OFF_POLICY)
        outcome: Result = {
            "overrides": _overrides(best[0]),
            **_trust(ranked[0][0], *notes),
        }
        if purchase:
            outcome |= {key: best[0][key] for key in PURCHASE_FIGURES}
            outcome["overrides"] += f" topology.gpus={purchase['gpus']}"
    elif "reason" in purchase:
        outcome = {"warnings": []}
    else:
        outcome = {
            "reason": f"No RL step of {scenario.model.name} fits on {searching.job.gpus:,} "
            f"{scenario.hardware.name} GPUs. Add GPUs, shorten workload.seq_len, or use "
            "workload.training_mode=rl_lora.",
            "warnings": _memory_warnings(searching.steps[0]) if searching.steps else [],
        }
    counts = [found.counts for found in searching.trainers.values()]
    return {
        "objective": settings.objective,
        "plans_costed": sum(count.plans_costed for count in counts),
        "plans_feasible": sum(count.plans_feasible for count in counts),
        "rl_steps_costed": len(searching.steps),
        "search_cpu_s": time.process_time() - started_s,
        "best": best,
        **purchase,
        **outcome,
    }
