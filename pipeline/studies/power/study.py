"""The sections of the power study."""

from rackcast.pipeline.studies.power import (
    analytical,
    analytical_figures,
    cases,
    findings,
    simulated,
    simulated_figures,
    telemetry,
    validation,
    validation_figures,
    verdicts,
)
from rackcast.pipeline.studies.power import tables as t
from rackcast.pipeline.studies.power.params import PowerParams
from rackcast.pipeline.workflow.study import Figure, Section, Step, Study

_BARS = (
    "Bars are at the first NIC rate. (R) must recompute to fit; layouts that still don't fit are left out."
)

LAYOUTS = Section(
    "Layouts and clusters",
    "MI250 power is modelled: it is the H100's, scaled by rated power.",
    steps=(Step("price_layouts", "analytical_runs", analytical.run, (t.RUNS, t.SCALING, t.LIMITS, t.SENDS)),),
    figures=(
        Figure(
            "throughput", "Throughput by layout", _BARS,
            "modelled", t.RUNS, analytical_figures.throughput,
        ),
        Figure(
            "efficiency", "Energy efficiency by layout", _BARS,
            "modelled", t.RUNS, analytical_figures.efficiency,
        ),
        Figure(
            "scaling", "Scale-up against scale-out", "Rates are for each GPU.",
            "modelled", t.SCALING, analytical_figures.scaling,
        ),
        Figure(
            "optimisations", "Recomputation and overlap",
            "On the first cluster. Overlap hides TP and DP traffic. A missing bar doesn't fit in memory.",
            "modelled", t.RUNS, analytical_figures.optimisations,
        ),
    ),
    findings=findings.layouts,
)  # fmt: skip
INSIDE_A_STEP = Section(
    "Inside a step",
    steps=(
        Step(
            "simulate_steps", "simulated_runs", simulated.run,
            (t.SIMULATED, t.STAGES, t.GPUS, t.CLUSTER_POWER), shards=cases.shards,
        ),
    ),
    figures=(
        Figure(
            "stages", "Time by kernel class and pipeline stage", "On each stage's GPU that waits least.",
            "simulated", t.STAGES, simulated_figures.stages,
        ),
        Figure(
            "traffic", "NVLink and PCIe traffic", "PCIe carries what leaves the server.",
            "simulated", t.SIMULATED, simulated_figures.traffic,
        ),
        Figure(
            "sends", "Pipeline sends under tensor parallelism", "For the first model, between two servers.",
            "modelled", t.SENDS, analytical_figures.sends,
        ),
        Figure(
            "microbatches", "Microbatch size", "With recomputation. Peak power is any GPU's highest 20 ms.",
            "simulated", t.SIMULATED, simulated_figures.microbatches,
        ),
    ),
)  # fmt: skip
HEAT = Section(
    "Temperature and placement",
    "Thermal throttling is modelled, and the air preset is assumed: no logged GPU was that hot.",
    figures=(
        Figure(
            "conditions", "Power, temperature and clock by layout", "Means and peaks are over all GPUs.",
            "simulated", t.SIMULATED, simulated_figures.conditions,
        ),
        Figure(
            "each_gpu", "Temperature and clock of each GPU", "Rear GPUs breathe the front ones' exhaust.",
            "simulated", t.GPUS, simulated_figures.each_gpu,
        ),
        Figure(
            "placement", "Thermal-aware placement",
            "By slot, every stage has hot GPUs. Otherwise stages alternate between cool and hot ones, "
            "and the hot ones may each pass a layer to a cool one.",
            "simulated", t.SIMULATED, simulated_figures.placements,
        ),
    ),
)  # fmt: skip
POWER_LIMITS = Section(
    "Power limits",
    figures=(
        Figure(
            "limits", "Power limit against speed and energy",
            "The solid line is the energy-time front. Past its labelled end, a lower limit costs both. "
            "Each GPU is run at the limits that it accepts.",
            "modelled", t.LIMITS, analytical_figures.limits,
        ),
        Figure(
            "cluster_power", "Cluster power over one step", "GPUs only, on the first cluster.",
            "simulated", t.CLUSTER_POWER, simulated_figures.cluster_power,
        ),
    ),
    findings=findings.limits,
)  # fmt: skip
ACCURACY = Section(
    "Accuracy of the power model",
    steps=(
        Step(
            "check_power", "validate", validation.run,
            (t.POWER_CHECK, t.POWER_ERRORS, t.LEFT_OUT, t.CAP_CHECK, t.HEATING),
        ),
    ),
    figures=(
        Figure(
            "mean_power", "Mean power, predicted and measured", "No row took part in the fit.",
            "measured and modelled", t.POWER_CHECK, validation_figures.mean_power,
        ),
        Figure(
            "capped_throughput", "Throughput under a power limit",
            "Four H100s with HBM2e. The source gives no batch or layout, so ours are assumed.",
            "measured and modelled", t.CAP_CHECK, validation_figures.capped_throughput,
        ),
        Figure(
            "heating", "An H100 heating and cooling", "35 s of GEMMs at 700 W, and then idle.",
            "measured and modelled", t.HEATING, validation_figures.heating,
        ),
    ),
    shows=(t.POWER_ERRORS, t.LEFT_OUT),
    findings=findings.accuracy,
)  # fmt: skip
PAPER = Section(
    "The paper's findings, and design advice",
    "A finding is shown only if every part of it holds.",
    steps=(
        Step(
            "test_findings",
            "validate",
            verdicts.run,
            (t.VERDICTS,),
            (t.SCALING, t.SENDS, t.SIMULATED, t.GPUS),
        ),
    ),
    shows=(t.VERDICTS,),
    findings=findings.paper,
)

STUDY = Study(
    "Power, temperature and throttling",
    (telemetry.SECTION, LAYOUTS, INSIDE_A_STEP, HEAT, POWER_LIMITS, ACCURACY, PAPER),
    honours=(
        *("cooling", "cooling.*", "software", "security", "calibration", "seed", "inputs.dir"),
        *("topology", "topology.fabric", "topology.oversubscription"),
        *("workload.global_batch", "workload.seq_len", "workload.precision"),
    ),
    params=PowerParams,
)
