"""The security modes' fitted overheads, and their errors."""

import pandas as pd

from rackcast.pipeline.config.scenarios import load_scenario
from rackcast.pipeline.studies.confidential.findings import percent_span
from tools.doc_numbers import DocNumbers, Reference
from tools.markers import markdown_table

SMALL_TIMINGS = (
    "host_copy",
    "nvlink_transfer",
    "collective",
    "model_load",
    "kernel_launch",
    "synthetic_decode",
)
SHIPPING_MODES = ("hopper_spt", "hopper_ppcie", "blackwell_spt", "blackwell_mpt")
OWN, BORROWED, UNUSED = "{:.3g}", "({:.3g})", ""
OVERHEADS = {
    "copy_latency_us": ("Host copy, fixed time (µs)", OWN, BORROWED, OWN, BORROWED),
    "copy_gb_per_s": ("Host copy, rate (GB/s)", OWN, OWN, OWN, OWN),
    "launch_added_us": ("Kernel launch, added (µs)", OWN, BORROWED, OWN, OWN),
    "collective_added_us": ("Collective call, added (µs)", BORROWED, OWN, BORROWED, OWN),
    "scaleup_efficiency": ("Share of NVLink bandwidth left", UNUSED, OWN, UNUSED, OWN),
    "graph_step_added_ms": ("Graph launch, added (ms)", BORROWED, BORROWED, OWN, BORROWED),
}


def _overheads() -> str:
    fitted = load_scenario().calibration.security.model_dump()
    rows = [
        (
            label,
            *(cell.format(fitted[mode][overhead]) for mode, cell in zip(SHIPPING_MODES, cells, strict=True)),
        )
        for overhead, (label, *cells) in OVERHEADS.items()
    ]
    return markdown_table(("Overhead", *(f"`{mode}`" for mode in SHIPPING_MODES)), rows)


def _rebuilt(jobs: pd.DataFrame) -> str:
    rows = [
        (
            family,
            len(own),
            percent_span(own.throughput_lost),
            percent_span(own.modelled_lost),
            f"{own.error_points.abs().median():.1f}",
            f"{own.error_points.abs().max():.1f}",
        )
        for family, own in (*jobs.groupby("family"), ("**All**", jobs))
    ]
    return markdown_table(("Jobs", "Count", "Measured loss", "Modelled", "Median error", "Worst"), rows)


def numbers(reference: Reference) -> DocNumbers:
    timings = reference("confidential_security_validation")
    errors = timings.error[timings.workload.isin(SMALL_TIMINGS)].abs()
    return {
        "overheads_table": _overheads(),
        "overhead_median_error": f"{errors.median():.1%}",
        "overhead_worst_error": f"{errors.max():.0%}",
        "rebuilt_jobs_table": _rebuilt(reference("confidential_rebuilt_jobs")),
    }
