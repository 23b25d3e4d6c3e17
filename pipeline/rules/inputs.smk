"""Measured tables, users' files and public files come in."""


rule download:
    """Fetch a pinned public file, or take it from inputs.mirror."""
    input:
        inputs_of("download"),
    output:
        directory(f"{FOLDER}/{WORK}/download/{{job}}"),
    log:
        f"{FOLDER}/logs/download/{{job}}.log",
    params:
        task=identity_of("download"),
    shell:
        JOB


rule ingest:
    """Read files into tables. Of the config, only the inputs rerun it."""
    input:
        inputs_of("ingest"),
    output:
        directory(f"{FOLDER}/{WORK}/ingest/{{job}}"),
    log:
        f"{FOLDER}/logs/ingest/{{job}}.log",
    params:
        task=identity_of("ingest"),
    shell:
        JOB


# Compute nodes often have no route to the internet.
localrules:
    download,
