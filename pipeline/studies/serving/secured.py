"""Offloading under each security mode: borrowing needs the peer path, and swapping models the host path."""

from rackcast.models.specs.security import MODES
from rackcast.models.units import GB
from rackcast.pipeline.studies.serving.cases import FIXED_USES, Row, fixed_case, outcome, run_of
from rackcast.pipeline.studies.serving.tables import SECURED
from rackcast.pipeline.workflow.study import Job, step

_BORROWER = {
    "name": "borrower",
    "model": "llama3_70b",
    "precision": "fp8",
    "kv_dtype": "fp8",
    "rate_per_s": 1.5,
}
_LENDER = {"name": "lender", "model": "llama3_8b", "rate_per_s": 0.1}
_SELDOM_USED = [{"name": f"model {index}", "model": "llama3_8b", "rate_per_s": 0.05} for index in range(10)]
CASES: dict[str, tuple[str, Row]] = {
    "borrowing from a peer": ("peer_offload", {"workload.tenants": [_BORROWER, _LENDER]}),
    "swapping models from the host": ("host_offload", {"workload.tenants": _SELDOM_USED, "topology.gpus": 1}),
}


@step("simulated_runs", SECURED, uses=(*FIXED_USES, "security"))
def secure_offloading(job: Job) -> dict[str, list[Row]]:
    """A mode that the H100 lacks runs on a B200 with the H100's memory, so that as much is offloaded."""
    experiment, rows = job.experiment, []
    for mode in dict.fromkeys(("none", *experiment.axis("security"))):
        h100 = fixed_case(experiment, "dedicated", {"security": mode})
        architectures = MODES[h100.security.mode].architectures
        cluster: Row = {"security": mode}
        if architectures and h100.hardware.architecture not in architectures:
            cluster |= {"hardware": "b200", "hardware.hbm_gib": h100.hardware.hbm_gib}
        for case, (policy, settings) in CASES.items():
            run = run_of(fixed_case(experiment, policy, cluster | settings), experiment)
            rates = {
                tier: price.bytes_per_s / GB for tier, price in run.cluster.context.links.paths.prices.items()
            }
            paths = {"host_gb_per_s": rates["host"], "peer_gb_per_s": rates.get("peer")}
            rows.append(
                {"security": mode, "hardware": run.scenario.hardware.name, "case": case}
                | paths
                | outcome(run)
            )
    return {SECURED.name: rows}
