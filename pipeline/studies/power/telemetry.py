"""The report on telemetry logs: each GPU's energy, power, temperature, clock and thermal constants."""

import numpy as np
import pandas as pd

from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.studies.power.telemetry_figures import each_gpu, over_time
from rackcast.pipeline.studies.public_traces.pinned import public_files
from rackcast.pipeline.workflow.inputs import per_file
from rackcast.pipeline.workflow.study import Figure, Finding, Job, Rows, Section, Shard, Step, Table, Tables
from rackcast.traces.detection import detect
from rackcast.traces.telemetry.samples import KINDS, SENSORS
from rackcast.traces.telemetry.summary import OUTLIERS, TRAFFIC, per_gpu
from rackcast.traces.telemetry.thermal_logs import FIT_COLUMNS, fit_gpus

MOST_POINTS = 300
JOULES_PER_KWH = 3.6e6
NAMES_LISTED = 8
_WHICH = {"log": str, "gpu": str}
_FIGURES = (
    "duration_s",
    "energy_j",
    "mean_power_w",
    "peak_power_w",
    "mean_temperature_c",
    "peak_temperature_c",
)

LOGGED_GPUS = Table(
    "telemetry_gpus",
    "Each logged GPU. The busy_ columns are medians while it worked, and throttled_share is of that time.",
    {**_WHICH, "model": str, "samples": int}
    | dict.fromkeys((*_FIGURES, "mean_clock_mhz", *OUTLIERS, *TRAFFIC, "throttled_share"), float)
    | {"throttled_by": str, "outlier": str},
)
FLAGGED = Table(
    "telemetry_flags",
    "GPUs that were throttled for a tenth of their busy time or more, or that are unlike their peers.",
    {**_WHICH, "throttled_share": float, "throttled_by": str, "outlier": str}
    | dict.fromkeys(OUTLIERS, float),
)
THERMAL_FITS = Table(
    "telemetry_thermal_fits",
    "Thermal constants fitted to each whole log. The errors are of a first-half fit, on the second half.",
    _WHICH | dict.fromkeys(FIT_COLUMNS[1:], float),
)
SERIES = Table(
    "telemetry_series",
    f"Each timed log, averaged down to at most {MOST_POINTS} points a GPU.",
    _WHICH | dict.fromkeys(("time_s", *SENSORS), float),
)
NOTES = Table("telemetry_notes", "What was passed over or assumed.", {"log": str, "note": str})


def _series(samples: pd.DataFrame) -> pd.DataFrame:
    timed = samples[["gpu", "time_s", *SENSORS]].dropna(subset="time_s")
    timed["time_s"] -= timed["time_s"].min()
    point = np.floor(timed["time_s"] / max(timed["time_s"].max(), 1e-9) * (MOST_POINTS - 1))
    return timed.groupby(["gpu", point.rename("point")], sort=False).mean().droplevel("point").reset_index()


def summarise(job: Job) -> dict[str, Rows]:
    (path,) = job.files
    reading = detect(path).read(path)
    samples = reading.tables[0][1]
    gpus = per_gpu(samples)
    flagged = gpus[(gpus["throttled_by"] != "") | (gpus["outlier"] != "")]
    frames = {
        LOGGED_GPUS.name: gpus,
        FLAGGED.name: flagged[["gpu", "throttled_share", "throttled_by", "outlier", *OUTLIERS]],
        THERMAL_FITS.name: fit_gpus(samples),
        SERIES.name: _series(samples),
        NOTES.name: pd.DataFrame({"note": [note.replace(str(path), job.name) for note in reading.warnings]}),
    }
    return {name: frame.assign(log=job.name) for name, frame in frames.items() if len(frame)}


def shards(experiment: Experiment) -> list[Shard]:
    public = [Shard(file.name, downloads=(file,)) for file in public_files(experiment, "telemetry")]
    return [*public, *per_file(experiment, *KINDS)]


def _named(gpus: pd.DataFrame, column: str) -> str:
    names = [
        f"GPU {row['gpu']} of {row['log']} ({row[column]})" for _, row in gpus.head(NAMES_LISTED).iterrows()
    ]
    return "; ".join(names) + (f"; and {len(gpus) - NAMES_LISTED} more" if len(gpus) > NAMES_LISTED else "")


def findings(tables: Tables) -> list[Finding]:
    gpus, errors_c = tables[LOGGED_GPUS.name], tables[THERMAL_FITS.name]["held_out_rms_c"].dropna()
    if gpus.empty:
        return []
    timed, causes = (
        gpus["energy_j"].dropna(),
        gpus["throttled_by"][gpus["throttled_by"].str.len() > 0].value_counts(),
    )
    texts = [f"The logs cover {len(gpus)} GPUs, of which {causes.sum()} were throttled"]
    texts[0] += (
        ": " + ", ".join(f"{count} by {cause}" for cause, count in causes.items()) + "."
        if len(causes)
        else "."
    )
    if len(timed):
        texts.append(
            f"The {len(timed)} GPUs whose energy is known used {timed.sum() / JOULES_PER_KWH:.3g} kWh."
        )
    if len(outlying := gpus[gpus["outlier"].str.len() > 0]):
        texts.append(f"Unlike their peers: {_named(outlying, 'outlier')}.")
    found = [Finding(text, "measured", headline=not place) for place, text in enumerate(texts)]
    if len(errors_c):
        text = (
            f"Fitted on the first half of each log, the thermal model is within {errors_c.median():.1f} C "
            f"(RMS) on the second for the median GPU, and {errors_c.max():.1f} C for the worst."
        )
        found.append(Finding(text, "measured and modelled"))
    return found


SECTION = Section(
    "Telemetry logs",
    "A cause marked (inferred) comes from the sensors, where the log lacks the driver's own reasons.",
    (
        Step(
            "read_telemetry",
            "ingest",
            summarise,
            (LOGGED_GPUS, FLAGGED, THERMAL_FITS, SERIES, NOTES),
            shards=shards,
        ),
    ),
    (
        Figure(
            "telemetry_gpus",
            "Each logged GPU",
            "For the first 64; the table has all.",
            "measured",
            LOGGED_GPUS,
            each_gpu,
        ),
        Figure(
            "telemetry_series",
            "The logs over time",
            "A line for each GPU, in the six longest logs.",
            "measured",
            SERIES,
            over_time,
        ),
    ),
    (FLAGGED, THERMAL_FITS, NOTES),
    findings,
)
