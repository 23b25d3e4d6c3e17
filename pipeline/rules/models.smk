"""Calibration, the models, and their errors against measurements."""


rule calibrate:
    """Fit the cost model to measurements."""
    input:
        inputs_of("calibrate"),
    output:
        directory(f"{FOLDER}/{WORK}/calibrate/{{job}}"),
    log:
        f"{FOLDER}/logs/calibrate/{{job}}.log",
    params:
        task=identity_of("calibrate"),
    shell:
        JOB


rule analytical_runs:
    """Estimate or search a shard of points with the analytical model."""
    input:
        inputs_of("analytical_runs"),
    output:
        directory(f"{FOLDER}/{WORK}/analytical_runs/{{job}}"),
    log:
        f"{FOLDER}/logs/analytical_runs/{{job}}.log",
    params:
        task=identity_of("analytical_runs"),
    shell:
        JOB


rule simulated_runs:
    """Simulate or replay a shard of points."""
    input:
        inputs_of("simulated_runs"),
    output:
        directory(f"{FOLDER}/{WORK}/simulated_runs/{{job}}"),
    log:
        f"{FOLDER}/logs/simulated_runs/{{job}}.log",
    params:
        task=identity_of("simulated_runs"),
    shell:
        JOB


rule validate:
    """Set predictions beside measurements."""
    input:
        inputs_of("validate"),
    output:
        directory(f"{FOLDER}/{WORK}/validate/{{job}}"),
    log:
        f"{FOLDER}/logs/validate/{{job}}.log",
    params:
        task=identity_of("validate"),
    shell:
        JOB
