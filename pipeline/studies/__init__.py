"""One package per study; its `study.py` defines `STUDY` (see `rackcast.pipeline.workflow.study`)."""
