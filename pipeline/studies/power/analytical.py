"""The study's analytical runs: layouts, optimisations, tuned plans, pipeline sends and power limits."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from rackcast.models.columns import Values
from rackcast.models.kernels import HALF_BYTES
from rackcast.models.parallel.runs import Runs
from rackcast.models.search.best import search
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training import pipeline
from rackcast.models.training.memory import peak_memory
from rackcast.models.training.powered import powered_step
from rackcast.models.training.secured import COMMUNICATION
from rackcast.models.units import GB, GIB, MEGA, MS
from rackcast.pipeline.search.display import plan_in_words
from rackcast.pipeline.studies.power.layouts import (
    LIMIT,
    MICRO_BATCH,
    NIC,
    TP_DEGREES,
    NamedPlan,
    Setup,
    setups,
)
from rackcast.pipeline.studies.power.tables import LIMITS, RUNS, SCALING, SENDS
from rackcast.pipeline.workflow.frames import only_columns
from rackcast.pipeline.workflow.study import Job, Rows, step

TWO_SERVERS = {
    "topology.gpus": 16,
    "topology.gpus_per_node": 8,
    "topology.scaleup_domain": 8,
    "workload.global_batch": 8,
    MICRO_BATCH: 1,
}
ONLY_THE_FASTEST = {"search.top": 1, "search.front_slowdown": 1, "plan.offload": "none", MICRO_BATCH: "auto"}


def communication_share(breakdown_s: Mapping[str, Values]) -> Values:
    return sum(breakdown_s[part] for part in COMMUNICATION) / sum(breakdown_s.values())


def _priced(described: list[tuple[dict[str, Any], Scenario]]) -> pd.DataFrame:
    runs = Runs.of(*(scenario for _, scenario in described))
    powered, memory = powered_step(runs), peak_memory(runs)
    return pd.DataFrame([row for row, _ in described]).assign(
        fits=memory.fits,
        peak_memory_gib=memory.reserved_bytes / GIB,
        step_time_s=powered.time_s,
        tokens_per_s=runs.step_tokens / powered.time_s,
        samples_per_s_per_mj=runs.workload.global_batch / powered.time_s / (powered.energy_j / MEGA),
        communication_share=communication_share(powered.breakdown_s),
        **powered.power_fields(),
    )


def _variants(setup: Setup) -> list[tuple[dict[str, Any], Scenario]]:
    experiment, must_recompute, rows = setup.experiment, setup.must_recompute, []
    smallest, switches = setup.settings[MICRO_BATCH], (False, True)
    variants = [(smallest, *both) for both in product(switches, switches)]
    variants += [(size, True, False) for size in experiment.axis(MICRO_BATCH) if size != smallest]
    for nic, (micro_batch, recompute, overlap) in product(experiment.axis(NIC), variants):
        if scenario := setup.runnable(recompute, overlap, **{NIC: nic, MICRO_BATCH: micro_batch}):
            row = {"tp": setup.layout.tp, "pp": setup.layout.pp, "nic_gbps_per_gpu": nic}
            row |= {"micro_batch": micro_batch, "recompute": recompute, "overlap": overlap}
            row["baseline"] = (micro_batch, recompute, overlap) == (smallest, must_recompute, False)
            rows.append((setup.where | row, scenario))
    return rows


def _baselines(runs: pd.DataFrame, setup: Setup, nic: float) -> pd.DataFrame:
    """The layouts of this cluster and model that fit, slowest first."""
    alike = (runs["cluster"] == setup.where["cluster"]) & (runs["model"] == setup.where["model"])
    chosen = alike & (runs["nic_gbps_per_gpu"] == nic) & runs["baseline"] & runs["fits"]
    return runs[chosen].sort_values("tokens_per_s")


def _scaling_rows(runs: pd.DataFrame, setup: Setup, nic: float) -> list[dict[Any, Any]]:
    baselines = _baselines(runs, setup, nic)
    rows: list[dict[Any, Any]] = (
        baselines.iloc[len(baselines) // 2 :][:1].assign(tuned=False).to_dict("records")
    )
    for best in search(setup.experiment.scenario(setup.settings | ONLY_THE_FASTEST | {NIC: nic})).best[:1]:
        tokens = best.tokens_per_s * best.step_time_s
        row = {"layout": plan_in_words(best.plan), "nic_gbps_per_gpu": nic, "tuned": True}
        figures = {"tokens_per_s": best.tokens_per_s, "tokens_per_joule": tokens / best.energy_j}
        rows.append(
            {**setup.where, **row, **figures, "communication_share": communication_share(best.breakdown_s)}
        )
    return rows


def _limit_rows(runs: pd.DataFrame, layouts: list[Setup]) -> pd.DataFrame:
    fastest = _baselines(runs, layouts[0], layouts[0].settings[NIC]).tail(1)
    if fastest.empty:
        return pd.DataFrame()
    setup = next(setup for setup in layouts if setup.where["layout"] == fastest["layout"].item())
    limits_w = sorted({*filter(None, setup.experiment.axis(LIMIT)), setup.scenario().hardware.tdp_w})
    # A limit that this GPU doesn't accept belongs to another cluster.
    tried = {w: setup.runnable(fastest["recompute"].item(), False, **{LIMIT: w}) for w in limits_w}
    rows = _priced(
        [(setup.where | {"power_limit_w": w}, scenario) for w, scenario in tried.items() if scenario]
    )
    time, energy = (rows[name] / rows[name].iloc[-1] for name in ("step_time_s", "energy_j"))
    # Time falls as the limit rises, so a point is on the front if no higher limit takes less energy.
    on_front = energy <= np.minimum.accumulate(energy[::-1])[::-1]
    return rows.assign(relative_time=time, relative_energy=energy, on_front=on_front)


def _send_rows(setup: Setup) -> list[dict[str, Any]]:
    rows = []
    for nic, tp, split in product(setup.experiment.axis(NIC), TP_DEGREES, (True, False)):
        changes = {
            NIC: nic,
            "plan.sequence_parallel": split and tp > 1,
            "software.splits_pipeline_sends": split,
        }
        piped = Setup(setup.experiment, setup.settings | TWO_SERVERS, NamedPlan(tp, pp=2))
        if scenario := piped.runnable(**changes):
            runs = Runs.of(scenario)
            size_bytes, time_s = pipeline.send_bytes(runs).item(), pipeline.send_time_s(runs).item()
            activation_bytes = (runs.tokens * runs.model.hidden * HALF_BYTES).item()
            rows.append(
                {"model": setup.where["model"], "tp": tp, "nic_gbps_per_gpu": nic, "split": split}
                | {"message_mb": size_bytes / MEGA, "time_ms": time_s / MS}
                | {"link_share": size_bytes / time_s / scenario.nic_bytes_per_s}
                | {"activation_gb_per_s": activation_bytes / time_s / GB}
            )
    return rows


def _check_limits(groups: list[list[Setup]]) -> None:
    """Each cluster skips the limits that its GPU doesn't accept. If nothing is left, that is a mistake."""
    first = groups[0][0]
    changes = [{LIMIT: limit_w} for limit_w in first.experiment.axis(LIMIT)]
    if not any(layouts[0].runnable(False, False, **change) for layouts, change in product(groups, changes)):
        first.scenario(False, False, **changes[0])  # raises, with the accepted range


@step("analytical_runs", RUNS, SCALING, LIMITS, SENDS, uses=("scenario", "axes", "params.models_on"))
def price_layouts(job: Job) -> dict[str, pd.DataFrame]:
    groups, nics = setups(job.experiment), job.experiment.axis(NIC)
    _check_limits(groups)
    runs = _priced([row for layouts in groups for setup in layouts for row in _variants(setup)])
    models = [layouts[0].where["model"] for layouts in groups]
    compared = [x[0] for x in groups if x[0].settings["hardware"] not in job.experiment.params.models_on]
    firsts = [groups[models.index(model)][0] for model in dict.fromkeys(x.where["model"] for x in compared)]
    rows: dict[str, Rows] = {
        RUNS.name: runs,
        SCALING.name: [row for x, nic in product(compared, nics) for row in _scaling_rows(runs, x, nic)],
        LIMITS.name: pd.concat([_limit_rows(runs, layouts) for layouts in groups], ignore_index=True),
        SENDS.name: [row for setup in firsts or [groups[0][0]] for row in _send_rows(setup)],
    }
    return {table.name: only_columns(table, rows[table.name]) for table in (RUNS, SCALING, LIMITS, SENDS)}
