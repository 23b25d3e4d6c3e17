"""The result of `rackcast simulate` for a training step."""

from pathlib import Path

from rackcast.models.parallel.runs import Runs
from rackcast.models.power.fields import power_warnings
from rackcast.models.simulation import summary
from rackcast.models.simulation.powered import settled_step
from rackcast.models.specs.faults import Faults
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.evidence import evidence_of_each
from rackcast.models.training.memory import fit_probability, peak_memory
from rackcast.models.training.powered import powered_step
from rackcast.models.units import GIB
from rackcast.pipeline.facility import simulated_power
from rackcast.pipeline.sweeps import Result
from rackcast.traces.step_timeline import write_timeline


def step_fields(scenario: Scenario, timeline: Path | None) -> Result:
    step, tracks = settled_step(scenario)
    if timeline:
        write_timeline(timeline, step, tracks.counters(step.ranks))
    runs = Runs.of(scenario)
    memory, analytical = peak_memory(runs), powered_step(runs)
    (trust,) = evidence_of_each(runs, analytical.unthrottled)
    # No measured run has a known fault.
    is_beyond_data = scenario.faults != Faults() and trust.level == "validated"
    return {
        "step_time_s": step.step_time_s,
        "step_time_interval_s": trust.interval(step.step_time_s),
        "analytical_step_time_s": analytical.time_s.item(),
        "tokens_per_s": float(runs.step_tokens) / step.step_time_s,
        "peak_memory_gib": memory.reserved_bytes.item() / GIB,
        "fits": memory.fits.item(),
        "fit_probability": fit_probability(runs, memory.fill).item(),
        **simulated_power(runs, tracks),
        "simulated_gpus": len(step.ranks),
        "tasks": len(step.graph.tasks.rank),
        "breakdown_s": step.breakdown_s,
        "stages": summary.stage_rows(step),
        "links": summary.link_rows(step),
        "critical_path": summary.critical_path(step),
        **trust.fields(),
        "evidence": "extrapolated" if is_beyond_data else trust.level,
        "warnings": [
            *trust.warnings,
            *power_warnings(scenario, tracks.thermally_throttled),
            *summary.fault_warnings(step),
        ],
    }
