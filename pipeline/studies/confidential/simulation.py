"""The plans that are best without security, run by the event simulator under each mode."""

from rackcast.models.security.support import security_evidence
from rackcast.models.simulation.step import simulate_step
from rackcast.pipeline.studies.confidential.cases import Row, secured_scenarios
from rackcast.pipeline.studies.confidential.tables import BASELINES, END_TO_END, SIMULATED
from rackcast.pipeline.workflow.study import Job


def simulate_cluster(job: Job) -> dict[str, list[Row]]:
    baselines, rows = job.tables[BASELINES.name], []
    estimates = job.tables[END_TO_END.name].set_index(["cluster", "model", "security"]).slowdown
    planned = baselines[(baselines.cluster == job.name) & baselines.step_time_s.notna()]
    for model, overrides in zip(planned.model, planned.overrides, strict=True):
        changes = job.args, {"model": model}, *overrides.split()
        plain_s = simulate_step(job.experiment.scenario(*changes, {"security": "none"})).step_time_s
        rows += [
            {
                "cluster": job.name,
                "model": model,
                "security": scenario.security.name,
                "evidence": security_evidence(scenario),
                "estimated_slowdown": estimates[job.name, model, scenario.security.name],
                "simulated_slowdown": simulate_step(scenario).step_time_s / plain_s,
            }
            for scenario in secured_scenarios(job.experiment, *changes)
        ]
    return {SIMULATED.name: rows}
