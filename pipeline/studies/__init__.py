"""One package per study; its `study.py` defines `STUDY` (see `rackcast.pipeline.workflow.study`)."""

from importlib import import_module
from pathlib import Path

from rackcast.models.errors import InputError, suggest
from rackcast.pipeline.workflow.study import Study


def load_study(name: str) -> Study:
    names = [path.parent.name for path in Path(__file__).parent.glob("*/study.py")]
    if name not in names:
        raise InputError(f"study: {name} is not a study. {suggest(name, names)}")
    study: Study = import_module(f"{__name__}.{name}.study").STUDY
    return study
