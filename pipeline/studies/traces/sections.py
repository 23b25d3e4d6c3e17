"""The sections that `traces` and `public_traces` share."""

from rackcast.pipeline.replaying.cluster import CLUSTER_GROUPS, DESCRIBING_KEYS
from rackcast.pipeline.studies.traces import figures
from rackcast.pipeline.studies.traces.findings import replay_findings
from rackcast.pipeline.studies.traces.replays import replay_job
from rackcast.pipeline.studies.traces.shards import trace_files, trace_jobs
from rackcast.pipeline.studies.traces.summarise import summarise
from rackcast.pipeline.studies.traces.tables import (
    CLASSES,
    COLLECTIVES,
    NOTES,
    RANKS,
    REPLAYS,
    SUMMARIES,
    WHAT_IFS,
)
from rackcast.pipeline.workflow.study import Figure, Section, Step

HONOURS = ("inputs.dir", *DESCRIBING_KEYS)
SWEEPS = (
    *(pattern for group in (*CLUSTER_GROUPS, "cooling") for pattern in (group, f"{group}.*")),
    *(f"replay.{key}" for key in ("*_speedup", "link_rate", "free_communication", "straggler_*")),
)
REPLAY_TABLES = (REPLAYS, NOTES, RANKS, WHAT_IFS)

RECORDED = Section(
    "What the traces hold",
    "Counts and times as the profiler recorded them, one job for each file.",
    steps=(Step("summarise", "ingest", summarise, (SUMMARIES, CLASSES, COLLECTIVES), shards=trace_files),),
    figures=(
        Figure(
            "kernel_classes",
            "GPU time by class of operation",
            "Summed over the files of each folder. Communication includes waiting for peers.",
            "measured",
            CLASSES,
            figures.draw_classes,
        ),
        Figure(
            "collective_bandwidth",
            "Bus bandwidth of the recorded collectives",
            "The shortest call of each collective and size on any rank: it has waited least for peers.",
            "measured",
            COLLECTIVES,
            figures.draw_bandwidth,
        ),
    ),
    shows=(SUMMARIES,),
)
REPLAYED = Section(
    "Replay",
    "Each job's dependency graph is rebuilt and run again, as it ran and under each change.",
    steps=(Step("replay", "simulated_runs", replay_job, REPLAY_TABLES, shards=trace_jobs),),
    figures=(
        Figure(
            "replay_ranks",
            "Where each rank's time goes",
            "The unchanged replay. The rank that waits least for its peers is the one that holds them up.",
            "simulated",
            RANKS,
            figures.draw_ranks,
        ),
        Figure(
            "what_ifs",
            "Replayed time under each change",
            "Below 1 is faster. Where a job can't take a change, the table's error column says why.",
            "simulated",
            WHAT_IFS,
            figures.draw_what_ifs,
        ),
    ),
    shows=(REPLAYS, NOTES),
    findings=replay_findings,
)
