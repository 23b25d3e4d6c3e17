"""What every rule shares: a job is the task that the plan lists under the rule's name and `{job}`."""

from rackcast.pipeline.workflow.layout import WORK

FOLDER = str(RUN.folder)
PYTHON = sys.executable
# -P keeps the user's own modules, in the working folder, from hiding ours. A fixed hash seed and one BLAS
# thread give the same tables on any number of cores.
JOB = (
    "PYTHONHASHSEED=0 OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 {PYTHON:q} -P -m rackcast.pipeline.workflow.job "
    "{FOLDER:q} {rule}/{params.task[name]:q} > {log:q} 2>&1"
)


wildcard_constraints:
    job=r"[\w.-]+",


def task_of(rule, wildcards):
    return TASKS[f"{rule}/{wildcards.get('job', rule)}"]


def inputs_of(rule):
    return lambda wildcards: task_of(rule, wildcards).inputs


def identity_of(rule):
    """Snakemake reruns a job whose params change, and the fingerprint covers its config, files and code."""

    def identity(wildcards):
        task = task_of(rule, wildcards)
        return {"name": task.name, "fingerprint": task.fingerprint}

    return identity
