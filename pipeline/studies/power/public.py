"""What `experiment=public_traces` shows of this study: the public H100 logs."""

from rackcast.pipeline.studies.power.telemetry import SECTION

SECTIONS = (SECTION,)
