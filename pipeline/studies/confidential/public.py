"""The replay of recorded jobs under each mode. `public_traces` runs it on the public ones."""

from rackcast.pipeline.studies.confidential.findings import replay_findings
from rackcast.pipeline.studies.confidential.mode_figures import draw_replays
from rackcast.pipeline.studies.confidential.replays import replay_secured
from rackcast.pipeline.studies.confidential.tables import REPLAYS
from rackcast.pipeline.studies.traces.shards import trace_jobs
from rackcast.pipeline.workflow.study import Figure, Section, Step

SECTIONS = (
    Section(
        "Recorded jobs under confidential computing",
        "Each trace is replayed under each mode. One recorded on a GPU that can't run a mode is first moved "
        "to an H100 or a B200, with and without security.",
        steps=(Step("replay_secured", "simulated_runs", replay_secured, (REPLAYS,), shards=trace_jobs),),
        figures=(
            Figure(
                "secure_replays",
                "What each mode adds to a recorded job",
                "The table splits the added time into compute, exposed transfers, waiting and idling.",
                "simulated",
                REPLAYS,
                draw_replays,
            ),
        ),
        shows=(REPLAYS,),
        findings=replay_findings,
    ),
)
