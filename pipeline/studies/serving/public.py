"""Recorded requests: the user's own, and under `public_traces` the public ones."""

from rackcast.models.serving.run import simulate
from rackcast.models.serving.sizing.sizer import Sizer
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.config.scenarios import build_scenario
from rackcast.pipeline.serving import load_traffic
from rackcast.pipeline.studies.public_traces.pinned import public_files
from rackcast.pipeline.studies.serving.cases import Row, outcome
from rackcast.pipeline.studies.serving.figures import POLICIES, draw_traces
from rackcast.pipeline.studies.serving.findings import trace_findings
from rackcast.pipeline.studies.serving.tables import TRACES
from rackcast.pipeline.workflow.inputs import per_file
from rackcast.pipeline.workflow.study import Figure, Job, Section, Shard, Step

# A long trace is cut to its first requests, so that the study keeps to minutes.
MOST_REQUESTS = 20_000
_SHARED_KEYS = (
    "calibration",
    "seed",
    "workload.slo_ttft_ms",
    "workload.slo_tpot_ms",
    "workload.slo_attainment",
)


def trace_shards(experiment: Experiment) -> list[Shard]:
    public = [
        Shard(f"public/{file.name}", downloads=(file,)) for file in public_files(experiment, "requests")
    ]
    return per_file(experiment, "requests") + public


def serve_trace(job: Job) -> dict[str, list[Row]]:
    catalogue = job.experiment.catalogue
    assert catalogue
    settings = {key: value for key, value in job.experiment.choices.items() if key in _SHARED_KEYS}
    settings |= {"workload.trace": str(job.files[0]), "workload.requests": MOST_REQUESTS}
    traffic, _ = load_traffic(build_scenario(settings | {"workload": "multi_tenant"}, catalogue), catalogue)
    trace = {"trace": job.name.removeprefix("public/requests/"), "tenants": len(traffic.services)}
    if len(traffic.services) > 1:
        scenarios = (
            build_scenario(settings | {"workload": "multi_tenant", "serving_policy": one}, catalogue)
            for one in POLICIES
        )
        runs = [(simulate(scenario, traffic), False) for scenario in scenarios]
    else:
        scenario = build_scenario(settings | {"workload": "serving"}, catalogue)
        traffic, _ = load_traffic(scenario, catalogue)
        sized = Sizer(scenario, traffic).size()
        runs = [(sized or simulate(scenario, traffic), sized is not None)]
    return {
        TRACES.name: [
            trace | {"policy": run.scenario.serving_policy.name, "sized": sized} | outcome(run)
            for run, sized in runs
        ]
    }


SECTIONS = (
    Section(
        "Serving recorded requests",
        f"Up to the first {MOST_REQUESTS:,} requests of each trace, on H100s. A trace of one tenant is "
        "served by Llama-3 8B on the smallest fleet that meets the targets. One of several takes the models "
        "of workload=multi_tenant in turn, on 8 GPUs.",
        steps=(
            Step(
                "serve_traces",
                "simulated_runs",
                serve_trace,
                (TRACES,),
                shards=trace_shards,
                uses=_SHARED_KEYS,
            ),
        ),
        figures=(
            Figure(
                "serving_traces",
                "Recorded requests that meet both latency targets",
                "The requests are recorded; the models, the cluster and the latencies are simulated.",
                "simulated",
                TRACES,
                draw_traces,
            ),
        ),
        shows=(TRACES,),
        findings=trace_findings,
    ),
)
