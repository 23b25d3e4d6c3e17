"""How far an estimate can be trusted: its interval, and where it leaves the measured runs behind."""

from collections.abc import Iterator

from rackcast.models.evidence import Evidence, Gap, unbuilt_hardware, unmeasured_features
from rackcast.models.nearest import Nearest
from rackcast.models.parallel import schedules
from rackcast.models.parallel.runs import Runs
from rackcast.models.specs.calibration import GENERIC
from rackcast.models.specs.faults import Faults
from rackcast.models.specs.gpu import Gpu
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.step import StepCost, step_time
from rackcast.models.training.traits import STEP_TIME, traits

# A calibration records these, since its fit holds only for the figures that it was made with.
DATASHEET_KEYS = ("dense_bf16_tflops", "dense_fp8_tflops", "hbm_gb_per_s", "scaleup_gb_per_s", "sm_count")
# Assumed: with fewer runs than this, a fit can explain a feature's error away.
FEWEST_RUNS = 5


def datasheet(gpu: Gpu) -> dict[str, float | None]:
    return {key: getattr(gpu, key) for key in DATASHEET_KEYS}


def _beyond_measured_runs(scenario: Scenario) -> Iterator[Gap]:
    gpu, calibration = scenario.datasheet, scenario.calibration
    if gpu is None:
        return
    measured = calibration.errors.gpus.get(gpu.name)
    if measured is None or measured.datasheet != datasheet(gpu):
        yield (
            "extrapolated" if gpu.architecture in calibration.software.architectures else "projected",
            f"{gpu.name} is uncalibrated: no measured training run has its datasheet, so it borrows the "
            f"{gpu.architecture} efficiencies, and its error may lie outside the interval.",
        )
        return
    workload, gpus = scenario.training, scenario.topology.gpus
    beyond = {
        f"more than {measured.most_gpus:,} GPUs": gpus > measured.most_gpus,
        f"sequences over {measured.longest_seq_len:,} tokens": workload.seq_len > measured.longest_seq_len,
        workload.precision: workload.precision.replace("fp16", "bf16") not in measured.precisions,
        "an MoE model": scenario.model.moe_layers > 0 and not measured.has_moe,
    }
    if found := [what for what, is_beyond in beyond.items() if is_beyond]:
        yield "extrapolated", f"No measured run on {gpu.name} has {' or '.join(found)}."


def features(scenario: Scenario) -> set[str]:
    """What a job uses beyond plain pre-training. Each has formulas of its own, that only its runs check."""
    plan, workload, model = scenario.plan, scenario.training, scenario.trained_model
    software, offloaded = scenario.software, {part for choice in plan.offload for part in choice.split("+")}
    in_use = {
        "QLoRA" if workload.training_mode == "qlora" else "LoRA": workload.has_adapters,
        f"the {software.optimizer} optimizer": software.optimizer in ("muon", "adam_8bit"),
        "fp32 weights": software.weights == "fp32",
        "HSDP": any(plan.dp_shard),
        "Ulysses": plan.cp_kind == ("ulysses",) and plan.cp not in ((), (1,)),
        "all-to-all overlap": model.moe_layers and plan.ep_overlap == (True,),
        f"{workload.recipe} scaling": workload.recipe != "none",
        "multi-token prediction": model.mtp_layers,
        f"{model.state_kind} layers": model.state_layers,
        "sparse attention": model.index_top_k,
        **{f"offloading {part}": part != "none" for part in offloaded},
    }
    return {name for name, is_used in in_use.items() if is_used}


def _setup_gaps(scenario: Scenario) -> Iterator[Gap]:
    plan, runs = scenario.plan, scenario.calibration.errors.runs_by_feature
    used = sorted(features(scenario))
    if scenario.software.name not in (GENERIC, *scenario.calibration.software.profiles):
        yield (
            "extrapolated",
            f"No measured run uses {scenario.software.name}: it has its family's fitted values.",
        )
    unmeasured = {
        **{name: name not in runs for name in used},
        "this pipeline schedule": not all(schedules.registered()[name].is_measured for name in plan.schedule),
    }
    yield from unmeasured_features(scenario, unmeasured)
    if few := [name for name in used if 0 < runs.get(name, 0) < FEWEST_RUNS]:
        yield "extrapolated", f"Fewer than {FEWEST_RUNS} measured runs check: {', '.join(few)}."


def gaps(scenario: Scenario) -> list[Gap]:
    return [*unbuilt_hardware(scenario), *_beyond_measured_runs(scenario), *_setup_gaps(scenario)]


def evidence_of_each(runs: Runs, step: StepCost) -> list[Evidence]:
    """For a table of scenarios with a plan each, under one calibration."""
    nearest = Nearest.of(runs.scenarios[0].calibration.trust.training, STEP_TIME, traits(runs, step))
    return [
        Evidence.of(scenario, gaps(scenario), nearest and nearest.at(row))
        for row, scenario in enumerate(runs.scenarios)
    ]


def evidence(scenario: Scenario) -> Evidence:
    runs = Runs.of(scenario)
    return evidence_of_each(runs, step_time(runs))[0]


def ignored_faults(scenario: Scenario) -> list[str]:
    """For the analytical model's answers."""
    return (
        [] if scenario.faults == Faults() else ["faults.* is ignored here: `rackcast simulate` applies it."]
    )
