"""The sentences of the trace studies, computed from their tables."""

from rackcast.pipeline.studies.traces.tables import CHECKS, NOTES, REPLAYS, WHAT_IFS
from rackcast.pipeline.workflow.study import Finding, Tables

MAX_JOBS_NAMED = 12
SMALLEST_SHOWN = 1e-4


def replay_findings(tables: Tables) -> list[Finding]:
    replays, what_ifs, found = tables[REPLAYS.name], tables[WHAT_IFS.name], []
    if len(timed := replays.dropna(subset="worst_error")):
        jobs = timed["job"].iloc[0] if len(timed) == 1 else f"each of {len(timed)} jobs"
        worst = max(timed["worst_error"].max(), SMALLEST_SHOWN)
        text = f"Unchanged replay is within {worst:.2%} of the trace on every rank of {jobs}."
        found.append(Finding(text, "simulated"))
    if len(bound := replays[replays["limited_by"] == "host"]) and len(replays) > 1:
        saving = (1 - bound["free_communication_s"] / bound["replayed_s"]).max()
        text = (
            f"A host CPU limits {len(bound)} of {len(replays)} traced jobs. Free communication would shorten "
            f"none of them by more than {max(saving, SMALLEST_SHOWN):.2%}."
        )
        found.append(Finding(text, "simulated", headline=True))
    diagnoses = tables[NOTES.name].drop_duplicates("job").head(MAX_JOBS_NAMED)
    for job, diagnosis in zip(diagnoses["job"], diagnoses["note"], strict=True):
        text, own = (
            f"{job}: {diagnosis}",
            what_ifs[(what_ifs["job"] == job) & (what_ifs["relative_time"] < 1)],
        )
        if len(own):
            best = own.sort_values("relative_time", kind="stable").iloc[0]
            text += f" Of the changes tried, {best['what_if']} saves most: {1 - best['relative_time']:.0%}."
        found.append(Finding(text, "simulated", headline=len(replays) == 1))
    return found


def check_findings(tables: Tables) -> list[Finding]:
    checks = tables[CHECKS.name]
    if checks.empty:
        return []
    text = (
        f"Replayed under {len(checks)} changes, a simulated step is within {checks['error'].abs().max():.1%} "
        "of a fresh simulation of each."
    )
    return [Finding(text, "simulated", headline=True)]
