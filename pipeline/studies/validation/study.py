"""Ingest the measured tables, calibrate, predict every row, and compare."""

from rackcast.pipeline.studies.serving import validation as serving_validation
from rackcast.pipeline.studies.validation import (
    errors,
    figures,
    findings,
    fits,
    predictions,
    simulated,
    tables,
    trust_report,
)
from rackcast.pipeline.workflow.study import Figure, Section, Step, Study

_RUNS = tables.TRAINING
_HARDWARE = (tables.MEASURED_KERNELS, tables.MEASURED_COLLECTIVES)
_FITS = (tables.HARDWARE_FITS, tables.SOFTWARE_FITS)
_PREDICTED = (*tables.PREDICTED, tables.FITS_OR_NOT, tables.DEALT)
_SUMMARIES = (
    tables.ACCURACY,
    tables.ERROR_BREAKDOWN,
    tables.TARGETS,
    tables.LARGEST_ERRORS,
    tables.RANKING,
)

STEPS = (
    Step("measured_tables", "ingest", fits.ingest, (*_RUNS, *_HARDWARE), uses=()),
    Step(
        "fit_hardware",
        "calibrate",
        fits.fit_hardware,
        (tables.HARDWARE_FITS,),
        _HARDWARE,
        fits.hardware_shards,
        uses=(),
    ),
    Step(
        "fit_profiles",
        "calibrate",
        fits.fit_profiles,
        (tables.SOFTWARE_FITS,),
        (*_RUNS, tables.HARDWARE_FITS),
        fits.software_shards,
        uses=(),
    ),
    Step(
        "predict_rows",
        "analytical_runs",
        predictions.predict_rows,
        _PREDICTED,
        (*_RUNS, *_HARDWARE, *_FITS),
        predictions.shards,
        uses=(),
    ),
    Step("errors", "validate", errors.summarise, _SUMMARIES, _PREDICTED, uses=()),
)

_AGAINST_MEASURED = tuple(
    Figure(
        table.name,
        f"{title}: predicted against measured",
        "Each row's median prediction, among ten fits that left out its whole group.",
        "measured and modelled",
        table,
        figures.draw_against_measured,
    )
    for title, table in zip(
        ("Step time", "Peak memory", "Collectives", "Kernels"), tables.PREDICTED, strict=True
    )
)
_BREAKDOWNS = tuple(
    Figure(
        f"error_by_{name}",
        f"Error by {title}",
        "Strict H100 and H200 rows.",
        "measured and modelled",
        tables.ERROR_BREAKDOWN,
        draw,
    )
    for name, title, draw in (
        ("source", "source", figures.draw_by_source),
        ("size", "size", figures.draw_by_size),
        ("kind", "parallelism, collective and kernel", figures.draw_by_kind),
    )
)

STUDY = Study(
    title="Accuracy against measurements",
    sections=(
        Section(
            "Predicted against measured",
            "Error is |predicted / measured - 1|. Out of sample means five folds of whole groups: source and "
            "model for runs, provider for collectives, and shape for kernels. Each fold has its own fit. "
            "The groups are dealt to the folds ten times, at random, and figures are means over the deals.",
            steps=STEPS,
            figures=_AGAINST_MEASURED,
            shows=(tables.TARGETS,),
            findings=findings.accuracy,
        ),
        Section(
            "Where the errors are",
            "Most frameworks have one source, so leaving a source out shows what another framework gets.",
            figures=(
                Figure(
                    "error_by_gpu",
                    "Error by GPU",
                    "Strict rows, counted in brackets.",
                    "measured and modelled",
                    tables.ACCURACY,
                    figures.draw_by_gpu,
                ),
                *_BREAKDOWNS,
            ),
            shows=(tables.ACCURACY, tables.LARGEST_ERRORS),
        ),
        Section(
            "Choosing a plan",
            figures=(
                Figure(
                    "ranking",
                    "What following the prediction costs",
                    "Each pair is one model on one cluster. The model was left out of the fit.",
                    "measured and modelled",
                    tables.RANKING,
                    figures.draw_ranking,
                ),
            ),
            findings=findings.decisions,
        ),
        simulated.SECTION,
        serving_validation.SECTION,
        trust_report.SECTION,
    ),
)
