"""The trace study on public files, and each other study's `public.SECTIONS`."""

import pkgutil
from importlib import import_module
from importlib.util import find_spec

from rackcast.pipeline import studies
from rackcast.pipeline.studies.traces.params import PublicParams
from rackcast.pipeline.studies.traces.sections import HONOURS, RECORDED, REPLAYED, SWEEPS
from rackcast.pipeline.workflow.study import Section, Study


def _contributed() -> list[Section]:
    packages = sorted(module.name for module in pkgutil.iter_modules(studies.__path__) if module.ispkg)
    names = (f"{studies.__name__}.{package}.public" for package in packages)
    return [section for name in names if find_spec(name) for section in import_module(name).SECTIONS]


STUDY = Study(
    title="Public traces",
    sections=(RECORDED, REPLAYED, *_contributed()),
    honours=(*HONOURS, "inputs.mirror"),
    sweeps=SWEEPS,
    params=PublicParams,
)
