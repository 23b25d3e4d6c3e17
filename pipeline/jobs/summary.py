"""What `ingest` says of a launch script or a framework's config."""

from pathlib import Path

from rackcast.pipeline.config.catalogue import open_catalogue
from rackcast.traces.jobs.sources import looks_like_job
from rackcast.traces.reading import Format, Reading


def _read(path: Path) -> Reading:
    """What `--like` would ask for is a warning here, as nothing is priced."""
    from rackcast.pipeline.jobs.start import Start  # its readers are slow to import

    start = Start(path, open_catalogue())
    job = start.files.job({}, start.models)
    summary = {
        "framework": start.files.kinds[str(path)],
        "files": list(start.files.kinds),
        "read": job.stated,
        "assumed": job.assumed,
        "unmodelled": job.unmodelled,
    }
    return Reading([summary], warnings=list(job.questions.values()))


FORMAT = Format("job", "A launch script or a framework's config, as --like reads them", looks_like_job, _read)
