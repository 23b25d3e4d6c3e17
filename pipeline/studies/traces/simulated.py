"""Without a trace to read: export a simulated step, and check its what-ifs against fresh simulations."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rackcast.models.simulation.step import simulate_step
from rackcast.models.specs.gpu import Gpu
from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.config.catalogue import Catalogue
from rackcast.pipeline.config.overrides import parse_overrides
from rackcast.pipeline.config.scenarios import build_scenario
from rackcast.pipeline.replaying.replayer import Replayer
from rackcast.pipeline.studies.traces.replays import (
    REPLAY_TABLES,
    REPLAY_USES,
    catalogue_of,
    replay_tables,
    replayer_for,
)
from rackcast.pipeline.studies.traces.shards import simulated_job
from rackcast.pipeline.studies.traces.summarise import RowsByTable
from rackcast.pipeline.studies.traces.tables import CHECKS
from rackcast.pipeline.workflow import study
from rackcast.traces.recordings.jobs import read_job
from rackcast.traces.step_timeline import write_timeline

Settings = dict[str, Any]


def _half_the_link_rate(step: Scenario) -> Settings:
    gpu, nic_gbps = step.hardware, step.topology.nic_gbps_per_gpu
    return {
        "hardware.scaleup_gb_per_s": gpu.scaleup_gb_per_s / 2,
        "hardware.mesh_link_gb_per_s": gpu.mesh_link_gb_per_s and gpu.mesh_link_gb_per_s / 2,
        "topology.nic_gbps_per_gpu": nic_gbps and nic_gbps / 2,
    }


def _faster_gpu(gpu: Gpu, factor: float) -> Settings:
    rates = ("dense_bf16_tflops", "dense_fp8_tflops", "hbm_gb_per_s")
    return {f"hardware.{rate}": getattr(gpu, rate) * factor for rate in rates if getattr(gpu, rate)}


# Each change as replay is asked it, and as the simulator is; None where they take the same keys.
_CHANGES: dict[str, Callable[[Scenario], Settings] | None] = {
    "replay.link_rate=0.5": _half_the_link_rate,
    "replay.kernel_speedup=1.5": lambda step: _faster_gpu(step.hardware, 1.5),
    "hardware=h200_sxm": None,
    "hardware=b200": None,
    "topology.fabric=efa": None,
    "security=link_gcm": None,
    "security=co_encryption": None,
}


def _fresh_step_time_s(step: Settings, change: str, catalogue: Catalogue) -> float:
    """`step` holds the settings of the simulation that was exported."""
    translate = _CHANGES[change]
    changed = translate(build_scenario(step, catalogue)) if translate else parse_overrides([change])
    return simulate_step(build_scenario(step | changed, catalogue)).step_time_s


def what_if_checks(replayer: Replayer, step: Settings) -> Iterator[dict[str, Any]]:
    for label in _CHANGES:
        replayed_s = replayer.replay(replayer.scenario(parse_overrides([label])))[0].replayed_s
        simulated_s = _fresh_step_time_s(step, label, replayer.catalogue)
        yield {
            "what_if": label,
            "replayed_s": replayed_s,
            "simulated_s": simulated_s,
            "error": replayed_s / simulated_s - 1,
        }


@study.step("simulated_runs", *REPLAY_TABLES, CHECKS, shards=simulated_job, uses=(*REPLAY_USES, "params"))
def simulated_step(job: study.Job) -> RowsByTable:
    experiment = job.experiment
    step = parse_overrides(experiment.params.simulated_step)
    step |= {key: value for key, value in experiment.choices.items() if key == "calibration"}
    with TemporaryDirectory(prefix="rackcast-") as folder:
        path = Path(folder) / "step.json"
        write_timeline(path, simulate_step(build_scenario(step, catalogue_of(experiment))))
        replayer = replayer_for(read_job(path), experiment)
    return {
        **replay_tables(job.name, replayer, experiment),
        CHECKS.name: list(what_if_checks(replayer, step)),
    }
