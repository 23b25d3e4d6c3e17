"""Tables, figures and the report go out."""

from rackcast.pipeline.workflow.layout import FIGURE_SUFFIXES, REPORT_FILES, TABLE_SUFFIXES


rule tables:
    """Join the shards of one table."""
    input:
        inputs_of("tables"),
    output:
        [f"{FOLDER}/tables/{{job}}{suffix}" for suffix in TABLE_SUFFIXES],
    log:
        f"{FOLDER}/logs/tables/{{job}}.log",
    params:
        task=identity_of("tables"),
    shell:
        JOB


rule figures:
    """Draw one figure from one table."""
    input:
        inputs_of("figures"),
    output:
        [f"{FOLDER}/figures/{{job}}{suffix}" for suffix in FIGURE_SUFFIXES],
    log:
        f"{FOLDER}/logs/figures/{{job}}.log",
    params:
        task=identity_of("figures"),
    shell:
        JOB


rule report:
    """Write the report, the manifest and the resolved config."""
    input:
        inputs_of("report"),
    output:
        [f"{FOLDER}/{name}" for name in REPORT_FILES],
    log:
        f"{FOLDER}/logs/report.log",
    params:
        task=identity_of("report"),
    shell:
        JOB


# Each takes less time than it would wait in a queue.
localrules:
    tables,
    figures,
    report,
