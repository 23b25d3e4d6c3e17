"""Summaries and replays of the traces in `inputs.dir`, or else of a simulated one."""

from rackcast.pipeline.studies.traces.params import TraceParams
from rackcast.pipeline.studies.traces.sections import HONOURS, RECORDED, REPLAYED, SWEEPS
from rackcast.pipeline.workflow.study import Study

STUDY = Study("Execution traces", (RECORDED, REPLAYED), HONOURS, SWEEPS, TraceParams)
