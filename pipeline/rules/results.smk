"""What goes out. Each of these jobs takes less time than it would wait in a queue."""

import re


rule fingerprint:
    """Mark new settings of a table or the report, so that it is remade even if .snakemake is lost."""
    output:
        touch(f"{WORK}/fingerprints/{{name}}"),
    localrule: True


# Join the shards of each table.
for table in PLAN.tables:
    parquet, csv = table.by_name[""].outputs

    rule:
        name:
            table.rule
        input:
            table.inputs,
        output:
            parquet,
            csv,
        params:
            function="rackcast.pipeline.workflow.tables:join_parts",
            settings=table.settings,
            folder=FOLDER,
        log:
            f"{FOLDER}/logs/{table.rule}.log",
        benchmark:
            f"{FOLDER}/benchmarks/{table.rule}.tsv"
        localrule: True
        script:
            "script.py"


# Draw each figure from its one table.
for study in (study for study in PLAN.studies if study.figures.by_name):

    rule:
        name:
            study.figures.rule
        input:
            study.figures.inputs,
        output:
            report(f"{FOLDER}/figures/{{figure}}.png", category=study.name, labels={"figure": "{figure}"}),
            f"{FOLDER}/figures/{{figure}}.pdf",
            f"{FOLDER}/figures/{{figure}}.csv",
        wildcard_constraints:
            figure="|".join(map(re.escape, study.figures.by_name)),
        params:
            function="rackcast.pipeline.figures.drawing:run_figure",
            settings=study.figures.settings,
            folder=FOLDER,
        log:
            f"{FOLDER}/logs/figures/{{figure}}.log",
        benchmark:
            f"{FOLDER}/benchmarks/figures/{{figure}}.tsv"
        localrule: True
        script:
            "script.py"


rule report:
    """Write the report, the manifest and the config that repeats the run."""
    input:
        PLAN.report.inputs,
    output:
        f"{FOLDER}/report.html",
        f"{FOLDER}/manifest.json",
        f"{FOLDER}/config.yaml",
    params:
        function="rackcast.pipeline.report.writing:write_report",
        settings=PLAN.report.settings,
        folder=FOLDER,
    log:
        f"{FOLDER}/logs/report.log",
    benchmark:
        f"{FOLDER}/benchmarks/report.tsv"
    localrule: True
    script:
        "script.py"
