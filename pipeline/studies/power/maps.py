"""Each part of the paper's findings, over the plausible range of the settings that it leaves unknown."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from rackcast.models.parallel.runs import Runs
from rackcast.models.power.thermal import conductance_ratio
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.memory import peak_memory
from rackcast.models.training.powered import powered_step
from rackcast.models.transfers import transfer_time_s
from rackcast.models.units import MEGA
from rackcast.pipeline.studies.power import verdicts as v
from rackcast.pipeline.studies.power.analytical import TWO_SERVERS, communication_share
from rackcast.pipeline.studies.power.cases import BY_SLOT, FEWER_LAYERS, Case, placements
from rackcast.pipeline.studies.power.hot_stages import HotStages
from rackcast.pipeline.studies.power.layouts import MICRO_BATCH, NIC, TP_DEGREES, NamedPlan, Setup, setups
from rackcast.pipeline.studies.power.params import Unknowns
from rackcast.pipeline.studies.power.tables import MAPS
from rackcast.pipeline.workflow.study import Job, Row, step

INLET, SINK, EXHAUST = "cooling.inlet_c", "cooling.heat_sink_scale", "cooling.exhaust_scale"
RESISTANCE = "hardware.thermal_c_per_w"
LABELS = {
    NIC: "Network (Gb/s a GPU)",
    INLET: "Inlet (C)",
    SINK: "Heat sink resistance (x logged)",
    EXHAUST: "Exhaust (x logged)",
    RESISTANCE: "A die's C/W",
    "size_mb": "Activations (MB)",
}
NOT_HOT = "no GPU overheats"
MOSTLY = 0.5


@dataclass(frozen=True)
class Panel:
    number: int
    claim: str
    measure: str
    x_name: str
    y_name: str

    def cell(self, x: Any, y: Any, effect: float, holds: bool, cause: str) -> Row:
        places = {name: at if isinstance(at, str) else f"{at:g}" for name, at in (("x", x), ("y", y))}
        names = {"x_name": LABELS.get(self.x_name, ""), "y_name": LABELS.get(self.y_name, "")}
        return asdict(self) | names | places | {"effect": effect, "holds": bool(holds), "cause": cause}


def _priced(described: Iterable[tuple[Row, Scenario | None]]) -> pd.DataFrame:
    """A row for each scenario that can run and fits."""
    rows, scenarios = zip(*((row, one) for row, one in described if one), strict=True)
    runs = Runs.of(*scenarios)
    powered = powered_step(runs)
    path, mean_w = powered.state.machines.path, powered.mean_power_w
    front_c = path.inlet_c + (path.fast_c_per_w + path.slow_c_per_w) * mean_w
    return pd.DataFrame(list(rows)).assign(
        speed=runs.step_tokens / powered.time_s,
        communication=communication_share(powered.breakdown_s),
        throttling=powered.throttling_s / powered.time_s,
        overheats=powered.state.thermally_throttled,
        at_limit=powered.state.working_w > (1 - v.LEAST_CHANGE) * powered.state.machines.chip.held_w,
        duty=powered.state.kernels.time_s / (powered.state.time_s - powered.state.wait_s),
        peak_w=powered.state.peak_power_w,
        peak_c=powered.state.peak_temperature_c,
        front_c=front_c,
        rear_c=front_c + path.exhaust_c_per_w * mean_w,
    )[np.broadcast_to(peak_memory(runs).fits, len(rows))]


def _swept(layouts: Iterable[Setup], axes: dict[str, Iterable[Any]], recompute: bool = False) -> pd.DataFrame:
    """Each layout at each point. It recomputes if it must, and overlaps only where that is an axis."""
    described = []
    for setup in layouts:
        recomputes, where = recompute or setup.must_recompute, setup.where | asdict(setup.layout)
        for values in product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            described.append((where | point, setup.runnable(recomputes, **point)))
    return _priced(described)


def _scale_up(groups: list[list[Setup]], unknowns: Unknowns) -> Iterator[Row]:
    sizes = {x[0].where["cluster"]: x[0].settings["topology.gpus"] for x in groups}
    if len(sizes) < 2:
        return
    few, many = sorted(list(sizes)[:2], key=sizes.__getitem__)
    panel = Panel(1, f"{few} beat {many}", "throughput of the best layout, %", NIC, "model")
    layouts = [setup for group in groups for setup in group if setup.where["cluster"] in (few, many)]
    rows = _swept(layouts, {NIC: unknowns.nic_gbps_per_gpu, "overlap": (False, True)})
    for (model, nic), own in rows.groupby(["model", NIC], sort=False):
        best = own.sort_values("speed").groupby("cluster").last()
        if len(best) == 2:
            gain = best["speed"][few] / best["speed"][many] - 1
            waits = best["communication"][few] > MOSTLY
            fails = "the few wait for the network too" if waits else "compute outweighs traffic"
            yield panel.cell(nic, model, 100 * gain, gain > 0, "less crosses servers" if gain > 0 else fails)


def _small_sends(setup: Setup, unknowns: Unknowns) -> Iterator[Row]:
    tp = max(TP_DEGREES)
    panel = Panel(2, f"Sends split {tp} ways waste the link", "rate of a send, %", "size_mb", "path")
    paths: dict[str, Row] = {"inside a server": {"topology.gpus": 8, "plan.tp": 4}}
    paths |= {f"{nic:g} Gb/s": {NIC: nic} for nic in unknowns.nic_gbps_per_gpu}
    piped = Setup(setup.experiment, setup.settings | TWO_SERVERS, NamedPlan(tp, pp=2))
    size_bytes = np.array(unknowns.activations_mb) * MEGA
    for name, changes in paths.items():
        if scenario := piped.runnable(False, False, **changes):
            runs = Runs.of(scenario)
            whole_s, part_s = (
                transfer_time_s(runs.links, "send_recv", size_bytes / parts, runs.mesh.neighbours("pp"))
                for parts in (1, tp)
            )
            for size_mb, change in zip(unknowns.activations_mb, whole_s / (tp * part_s) - 1, strict=True):
                holds = change < -v.LEAST_BANDWIDTH_LOSS
                cause = "launch and channel limits" if holds else "a piece still fills the link"
                yield panel.cell(size_mb, name, 100 * change, holds, cause)


def _by_microbatch(layouts: list[Setup], key: str, values: Iterable[float]) -> Iterator[tuple[Any, ...]]:
    """For each layout and value: the smallest microbatch, the fastest below the largest, the largest."""
    sizes = sorted(layouts[0].experiment.axis(MICRO_BATCH))
    rows = _swept(layouts, {key: values, MICRO_BATCH: sizes}, recompute=True)
    for (layout, value), own in rows.groupby(["layout", key], sort=False):
        if len(own) > 1:
            yield value, layout, own.iloc[0], own.iloc[own["speed"][:-1].argmax()], own.iloc[-1]


def _large_microbatches(layouts: list[Setup], unknowns: Unknowns) -> Iterator[Row]:
    stalls = Panel(3, "The largest microbatch is no faster", "throughput, %", NIC, "layout")
    peaks = Panel(3, "Peak power grows with the microbatch", "smallest to largest, %", NIC, "layout")
    for nic, layout, first, fastest, last in _by_microbatch(layouts, NIC, unknowns.nic_gbps_per_gpu):
        gain, rise = last["speed"] / fastest["speed"] - 1, last["peak_w"] / first["peak_w"] - 1
        holds, is_piped = gain < v.LEAST_CHANGE, last["pp"] > 1
        stalled = "the bubble grows" if is_piped else "kernels are large already"
        gained = "fewer weight gathers" if last["fsdp"] else "larger kernels still pay"
        yield stalls.cell(nic, layout, 100 * gain, holds, stalled if holds else gained)
        holds = rise > v.LEAST_CHANGE
        rose = "more gaps to burst between" if last["duty"] < first["duty"] else "denser kernels"
        fails = "the power limit holds it down" if last["at_limit"] else "kernels are large already"
        yield peaks.cell(nic, layout, 100 * rise, holds, rose if holds else fails)


def _throttled_microbatches(layouts: list[Setup], unknowns: Unknowns) -> Iterator[Row]:
    panel = Panel(3, "Throttling grows with the microbatch", "points of the step", INLET, "layout")
    for inlet_c, layout, first, _, last in _by_microbatch(layouts, INLET, unknowns.inlet_c):
        rise = last["throttling"] - first["throttling"]
        fails = "GPUs cool in a longer bubble" if first["overheats"] or last["overheats"] else NOT_HOT
        holds = rise > v.LEAST_CHANGE
        yield panel.cell(inlet_c, layout, 100 * rise, holds, "GPUs wait less" if holds else fails)


def _overlap(layouts: list[Setup], unknowns: Unknowns) -> Iterator[Row]:
    panel = Panel(4, "Overlap raises peak temperature", "change, C", SINK, "layout")
    rows = _swept(layouts, {SINK: unknowns.heat_sink_scale, "overlap": (False, True)})
    for (layout, sink), own in rows.groupby(["layout", SINK], sort=False):
        rise_c = own["peak_c"].iloc[-1] - own["peak_c"].iloc[0]
        fails = "little is hidden" if rise_c > -v.LEAST_DEGREES else "work spreads over the wait"
        fails = "at the power limit already" if own["at_limit"].all() else fails
        fails = "at the slowdown point already" if own["overheats"].all() else fails
        holds = rise_c > v.LEAST_DEGREES
        yield panel.cell(sink, layout, rise_c, holds, "GPUs wait less" if holds else fails)


def _deep_pipelines(layouts: list[Setup], unknowns: Unknowns) -> Iterator[Row]:
    piped = sorted((setup for setup in layouts if setup.layout.pp > 1), key=lambda setup: setup.layout.pp)
    if len(piped) < 2:
        return
    wide, deep = piped[0].where["layout"], piped[-1].where["layout"]
    panel = Panel(4, f"{deep} runs hotter than {wide}", "mean, C", NIC, SINK)
    rows = _swept([piped[0], piped[-1]], {SINK: unknowns.heat_sink_scale, NIC: unknowns.nic_gbps_per_gpu})
    for (sink, nic), own in rows.groupby([SINK, NIC], sort=False):
        gap_c = own[["front_c", "rear_c"]].mean(axis=1).diff().iloc[-1]
        holds = gap_c > v.LEAST_DEGREES
        yield panel.cell(nic, sink, gap_c, holds, "TP waits more" if holds else "the pipeline waits more")


def _rear_gpus(setup: Setup, unknowns: Unknowns) -> Iterator[Row]:
    least, most = v.REAR_EXCESS - v.REAR_TOLERANCE, v.REAR_EXCESS + v.REAR_TOLERANCE
    claim = f"Rear GPUs run {least:.0%} to {most:.0%} hotter"
    panel = Panel(5, claim, "in Celsius, %", INLET, EXHAUST)
    for row in _swept([setup], {EXHAUST: unknowns.exhaust_scale, INLET: unknowns.inlet_c}).to_dict("records"):
        excess = row["rear_c"] / row["front_c"] - 1
        holds = abs(excess - v.REAR_EXCESS) <= v.REAR_TOLERANCE
        fails = "too little exhaust" if excess < v.REAR_EXCESS else "too much exhaust"
        yield panel.cell(
            row[INLET], row[EXHAUST], 100 * excess, holds, "they breathe exhaust" if holds else fails
        )


def _dies(setup: Setup, unknowns: Unknowns) -> Iterator[Row]:
    low_c, high_c = v.DIE_GAP_C
    panel = Panel(
        5, f"An MI250's dies differ by {low_c} to {high_c} C", "rear less front, C", RESISTANCE, EXHAUST
    )
    axes: dict[str, Iterable[Any]] = {EXHAUST: unknowns.exhaust_scale, RESISTANCE: unknowns.die_c_per_w}
    for row in _swept([setup], axes).to_dict("records"):
        gap_c = row["rear_c"] - row["front_c"]
        holds = low_c <= gap_c <= high_c
        fails = "too little exhaust" if gap_c < low_c else "too much exhaust"
        yield panel.cell(row[RESISTANCE], row[EXHAUST], gap_c, holds, "one is downstream" if holds else fails)


def _shifted_layers(even: Case, uneven: Case, unknowns: Unknowns) -> Iterator[Row]:
    model, layers = even.setup.where["model"], uneven.scenario.plan.layers_per_stage
    helps, equal = v.HELPED_BY_UNEVEN_LAYERS[model], [sum(layers) // len(layers)] * len(layers)
    claim = f"{layers[0]}/{layers[1]} layers {'help' if helps else 'hurt'} {model}"
    panel = Panel(6, claim, "throughput, %", NIC, INLET)
    for nic in unknowns.nic_gbps_per_gpu:
        pipelines = [
            HotStages.of(
                replace(case, changes={"plan.layers_per_stage": equal, **case.changes, NIC: nic}).scenario
            )
            for case in (even, uneven)
        ]
        for inlet_c in unknowns.inlet_c:
            before, after = (one.under(one.scenario.cooling.changed(inlet_c=inlet_c)) for one in pipelines)
            gain = before.time_s / after.time_s - 1
            cause = "heat costs less than a layer" if before.overheats else NOT_HOT
            cause = "slow sends hide a layer" if after.waits_for_sends else cause
            cause = "hot stages set the pace" if gain > v.LEAST_CHANGE else cause
            yield panel.cell(nic, inlet_c, 100 * gain, (gain if helps else -gain) > v.LEAST_CHANGE, cause)


def _uneven_layers(setup: Setup, unknowns: Unknowns) -> Iterator[Row]:
    cases = {(case.setup.where["model"], case.placement): case for case in placements(setup)}
    for model in v.HELPED_BY_UNEVEN_LAYERS:
        if (model, BY_SLOT) in cases:
            yield from _shifted_layers(cases[model, BY_SLOT], cases[model, FEWER_LAYERS], unknowns)


@step("analytical_runs", MAPS, uses=("scenario", "axes", "params"))
def map_findings(job: Job) -> dict[str, list[Row]]:
    """Findings 2 to 6 are swept on the first cluster and model. Those on heat need its temperature."""
    unknowns, stand_ins = job.experiment.params.unknowns, job.experiment.params.models_on
    groups = [fit for x in setups(job.experiment) if (fit := [one for one in x if one.fits(recompute=True)])]
    if not groups:
        return {MAPS.name: []}
    focus = groups[0]
    middle = focus[len(focus) // 2]
    rows = [*_scale_up([x for x in groups if x[0].settings["hardware"] not in stand_ins], unknowns)]
    rows += [*_small_sends(middle, unknowns), *_large_microbatches(focus, unknowns)]
    if np.isfinite(conductance_ratio(middle.scenario())):
        for test in (_throttled_microbatches, _overlap, _deep_pipelines):
            rows += test(focus, unknowns)
        rows += [*_rear_gpus(middle, unknowns), *_uneven_layers(middle, unknowns)]
    for layouts in [x for x in groups if x[0].settings["hardware"].startswith("mi250")][:1]:
        rows += _dies(layouts[len(layouts) // 2], unknowns)
    claims = list(dict.fromkeys(row["claim"] for row in rows))
    return {MAPS.name: sorted(rows, key=lambda row: (row["number"], claims.index(row["claim"])))}
