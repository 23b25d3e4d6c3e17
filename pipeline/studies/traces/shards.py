"""Which traces a study reads, and which of them are ranks of one job."""

import re
from collections import Counter
from pathlib import Path

from rackcast.models.errors import InputError
from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.studies.public_traces.pinned import public_files
from rackcast.pipeline.workflow.inputs import all_inputs, input_name, per_file
from rackcast.pipeline.workflow.study import Download, Shard
from rackcast.traces.reading import Probe
from rackcast.traces.recordings.chakra import rank_in_name
from rackcast.traces.recordings.jobs import READERS

_DISTRIBUTED = r'"distributedInfo"\s*:\s*\{[^{}]*?"%s"\s*:\s*(\d{1,9})'


def _public_jobs(experiment: Experiment) -> dict[str, tuple[Download, ...]]:
    named = {name: public_files(experiment, name) for name in getattr(experiment.params, "traces", ())}
    return {name: files for name, files in named.items() if files}


def trace_files(experiment: Experiment) -> list[Shard]:
    """A shard for each trace file."""
    public = {file.name: file for files in _public_jobs(experiment).values() for file in files}
    downloads = [Shard(name, downloads=(file,)) for name, file in public.items()]
    return [*downloads, *per_file(experiment, *READERS, "host_trace")]


def _place_in_job(path: Path, kind: str) -> tuple[int | None, int | None]:
    """The file's rank and its job's size, as far as its name or its first bytes tell."""
    if kind == "chakra":
        return rank_in_name(path), None
    try:
        head = Probe(path).text
    except InputError:  # its own job will report that
        return None, None
    rank, size = (re.search(_DISTRIBUTED % key, head) for key in ("rank", "world_size"))
    return (int(rank[1]), int(size[1])) if rank and size else (None, None)


def _own_jobs(experiment: Experiment) -> list[tuple[Path, ...]]:
    """Files in one folder are one job if they agree on its size and hold different ranks."""
    alike: dict[object, list[tuple[int | None, Path]]] = {}
    for found in all_inputs(experiment):
        if found.kind in READERS:
            rank, size = _place_in_job(found.path, found.kind)
            key = found.path if rank is None else (found.path.parent, found.kind, size)
            alike.setdefault(key, []).append((rank, found.path))
    jobs: list[tuple[Path, ...]] = []
    for files in alike.values():
        ranks, paths = zip(*files, strict=True)
        jobs += [paths] if len(set(ranks)) == len(ranks) else [(path,) for path in paths]
    return jobs


def trace_jobs(experiment: Experiment) -> list[Shard]:
    """A shard for each job. Read it with `join_ranks(job.files)`."""
    public = [Shard(name, downloads=files) for name, files in _public_jobs(experiment).items()]
    jobs = _own_jobs(experiment)
    in_folder = Counter(paths[0].parent for paths in jobs)
    # A job that has its folder to itself is named after the folder.
    named = (
        paths[0].parent if len(paths) > 1 and in_folder[paths[0].parent] == 1 else paths[0] for paths in jobs
    )
    own = (Shard(input_name(experiment, name), files=paths) for name, paths in zip(named, jobs, strict=True))
    return [*public, *own]


def simulated_job(experiment: Experiment) -> list[Shard]:
    """One shard if there is no trace to read."""
    return [] if trace_jobs(experiment) else [Shard("simulated step")]
