"""How far an estimate can be trusted: its interval, and where it leaves the measured runs behind."""

from collections.abc import Iterator
from dataclasses import dataclass

from rackcast.models.security.support import security_evidence, security_warnings
from rackcast.models.specs.calibration import GENERIC
from rackcast.models.specs.faults import Faults
from rackcast.models.specs.gpu import Gpu
from rackcast.models.specs.scenario import Scenario
from rackcast.models.units import MS

LEVELS = ("validated", "extrapolated", "projected")
# The figures that set a GPU's speed. A GPU that changes one is no longer the one that was measured.
DATASHEET_KEYS = ("dense_bf16_tflops", "dense_fp8_tflops", "hbm_gb_per_s", "scaleup_gb_per_s", "sm_count")
# About the most that the fixed overhead takes of any measured step.
MOST_OVERHEAD_SHARE = 0.25


def datasheet(gpu: Gpu) -> dict[str, float | None]:
    return {key: getattr(gpu, key) for key in DATASHEET_KEYS}


def kind_of_run(is_moe: bool, has_profile: bool) -> str:
    return f"{'moe' if is_moe else 'dense'}, {'profiled' if has_profile else 'generic'} software"


def _hardware_gaps(scenario: Scenario) -> Iterator[tuple[str, str]]:
    gpu, errors = scenario.hardware, scenario.calibration.errors
    measured = errors.gpus.get(gpu.name)
    if measured is None or measured.datasheet != datasheet(gpu):
        is_related = measured is None and gpu.architecture in scenario.calibration.software.architectures
        yield (
            "extrapolated" if is_related else "projected",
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


def _setup_gaps(scenario: Scenario) -> Iterator[tuple[str, str]]:
    gpu, topology, plan = scenario.hardware, scenario.topology, scenario.plan
    usual_domain = gpu.rack_domain or gpu.gpus_per_node
    if topology.kind == "full_flat":
        yield (
            "projected",
            "A FullFlat fabric has never been measured. Its NICs run at the scale-up rate or more.",
        )
    elif min(scenario.scaleup_domain, topology.gpus) > usual_domain:
        yield "projected", f"No {gpu.name} system has a scale-up domain of more than {usual_domain} GPUs."
    if scenario.software.name not in (GENERIC, *scenario.calibration.software.profiles):
        yield (
            "extrapolated",
            f"No measured run uses {scenario.software.name}: it has its family's fitted values.",
        )
    unmeasured = {
        "offloading": set(plan.offload) - {"none"},
        "this pipeline schedule": set(plan.schedule) & {"gpipe", "zero_bubble"},
        "all-to-all overlap": scenario.model.moe_layers and plan.ep_overlap == (True,),
        "an oversubscribed fabric": max(topology.oversubscription, topology.spine_oversubscription) > 1,
        "GPUs joined by PCIe alone": scenario.scaleup_kind == "pcie" and topology.gpus > 1,
        "a lowered power limit": gpu.limit_w < gpu.tdp_w,
        "this cooling": scenario.cooling.name != "reference",
    }
    if found := [what for what, is_used in unmeasured.items() if is_used]:
        yield "extrapolated", f"Modelled, but checked against no measured training run: {', '.join(found)}."


def short_step_warnings(scenario: Scenario, step_time_s: float) -> list[str]:
    overhead_ms = scenario.calibration.software.shared.step_overhead_ms
    if overhead_ms * MS <= MOST_OVERHEAD_SHARE * step_time_s:
        return []
    return [
        f"This step is shorter than any that was measured, and {overhead_ms:.0f} ms of it are the usual "
        "loading and logging. A lean training loop has far less: calibrate to yours (experiment=calibrate)."
    ]


@dataclass(frozen=True)
class Evidence:
    level: str
    warnings: list[str]
    # Measured over predicted time fell between these in 80% of left-out runs. None without validation.
    interval: tuple[float, float] | None


def evidence(scenario: Scenario) -> Evidence:
    gaps = [*_hardware_gaps(scenario), *_setup_gaps(scenario)]
    level = max((security_evidence(scenario), *(level for level, _ in gaps)), key=LEVELS.index)
    name = scenario.software.name
    has_profile = level == "validated" and name != GENERIC and name in scenario.calibration.software.profiles
    interval = scenario.calibration.errors.intervals.get(
        kind_of_run(scenario.model.moe_layers > 0, has_profile)
    )
    ignored = (
        [] if scenario.faults == Faults() else ["faults.* is ignored here: `rackcast simulate` applies it."]
    )
    return Evidence(
        level,
        [warning for _, warning in gaps] + security_warnings(scenario) + ignored,
        (min(interval.low, 1), max(interval.high, 1)) if interval else None,
    )
