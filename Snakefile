"""Runs an experiment: `snakemake --config experiment=NAME overrides="KEY=VALUE ..."`.

Each step, table and set of figures that the experiment's study declares becomes a rule of that name.
`--list-rules` and `--rulegraph` show them.
"""

import os
import sys

from rackcast.models.errors import InputError
from rackcast.pipeline.process import collect_rarely

collect_rarely()

from rackcast.pipeline.workflow import folder as results_folder
from rackcast.pipeline.workflow.plan import RunPlan
from rackcast.pipeline.workflow.run import requested_run

try:
    RUN = requested_run(config, is_module=len(workflow.modifier_stack) > 1)
    PLAN = RunPlan(RUN)
    if workflow.is_main_process:
        results_folder.claim(PLAN)
        print(results_folder.describe(RUN), file=sys.stderr)
except InputError as error:
    print(f"rackcast: {error}", file=sys.stderr)
    sys.exit(2)

FOLDER, WORK, LOCKS = str(RUN.folder), PLAN.work, []
# With one thread a job, this gives the same tables on any number of cores.
os.environ["PYTHONHASHSEED"] = "0"


onstart:
    LOCKS.append(results_folder.lock(RUN))
    results_folder.start(PLAN)


onerror:
    print(f"rackcast: {results_folder.failure_advice(RUN.folder)}", file=sys.stderr)


rule all:
    """The report, and every table and figure behind it."""
    default_target: True
    input:
        PLAN.outputs,


include: "pipeline/rules/inputs.smk"
include: "pipeline/rules/studies.smk"
include: "pipeline/rules/results.smk"
