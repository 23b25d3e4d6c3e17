"""Writes the tables of keys in docs/config.md from the specs. Run in the checkout: `make reference`."""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from rackcast.models.specs import calibration
from rackcast.models.specs.cooling import PowerFit
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.serving import EngineFit
from rackcast.pipeline.config.catalogue import Catalogue
from rackcast.pipeline.config.groups import DEFAULTS
from rackcast.pipeline.config.validation import specs_in
from rackcast.traces.outputs import write_text
from tools import catalogue_reference
from tools.markers import markdown_table

PAGE = Path("docs/config.md")
MARKER = "<!-- `make reference` writes everything below from the specs in models/specs/. -->\n"
FITTED: dict[str, type[BaseModel]] = {
    "Kernels, for each GPU architecture": calibration.KernelRates,
    "Scale-up links, for each GPU architecture": calibration.ScaleUpRates,
    "The network, for each fabric": calibration.ScaleOutRates,
    "For each framework": calibration.SoftwareRates,
    "For all frameworks": calibration.StepRates,
    "For each serving engine": EngineFit,
    "Power and temperature": PowerFit,
}


def updated_page(page: str) -> str:
    """The page's own introduction, then each group of keys, the fitted values and what ships."""
    return (
        page[: page.index(MARKER)]
        + MARKER
        + "".join((*_sections(), *_fitted_values(), *catalogue_reference.sections()))
    )


def _sections() -> Iterator[str]:
    for group, field in Scenario.model_fields.items():
        specs = list(specs_in(field.annotation))
        if not specs or field.exclude:
            continue
        yield f"\n## {group}\n"
        if group in DEFAULTS:
            names = (f"**`{n}`**" if n == DEFAULTS[group] else f"`{n}`" for n in Catalogue().files(group))
            yield f"\nChoices: {', '.join(names)}.\n"
        if group == "calibration":
            yield "\nA calibration is a folder of fitted values, one JSON file for each part of the model.\n"
            continue
        for spec in specs:
            if len(specs) > 1:
                yield f"\nWith `kind: {spec.model_fields['kind'].default}`:\n"
            yield "\n| Key | Default | Meaning |\n|---|---|---|\n"
            yield from (
                f"| `{key}` | {default} | {meaning} |\n" for key, default, meaning in keys_of(spec, group)
            )


def _fitted_values() -> Iterator[str]:
    yield "\n## Fitted values\n"
    yield "\nEach fit starts from these priors. Its results are in `conf/calibration/default/`.\n"
    for title, spec in FITTED.items():
        rows = [(f"`{key[1:]}`", *rest) for key, *rest in keys_of(spec, "") if key != ".format_version"]
        yield f"\n### {title}\n\n{markdown_table(('Name', 'Prior', 'Meaning'), rows)}\n"


def keys_of(spec: type[BaseModel], prefix: str) -> Iterator[tuple[str, str, str]]:
    """The dotted name, default and meaning of each key but the label and the kind of workload."""
    docstrings = _attribute_docstrings(spec)
    for name, field in spec.model_fields.items():
        if name == "name" or f"{prefix}.{name}" == "workload.kind":
            continue
        meaning = " ".join((field.description or docstrings.get(name, "")).split())
        inners = list(specs_in(field.annotation))
        # A set of keys, and not a list of them.
        if inners and field.annotation in (inners[0], inners[0] | None):
            yield from keys_of(inners[0], f"{prefix}.{name}")
            continue
        yield f"{prefix}.{name}", _default(field, prefix), meaning.replace("|", r"\|")
        for inner in inners:
            yield from keys_of(inner, f"{prefix}.{name}.N")


def _default(field: FieldInfo, group: str) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if group == "plan" and value == ():
        return "`auto`"
    return f"`{value:g}`" if isinstance(value, float) else f"`{json.dumps(value).replace(chr(34), '')}`"


def _attribute_docstrings(spec: type[BaseModel]) -> dict[str, str]:
    """Pydantic can read these itself, but only by parsing every spec's source at each start."""
    classes = (base for base in reversed(spec.__mro__) if base.__module__.startswith("rackcast"))
    bodies = (ast.parse(inspect.getsource(base)).body[0].body for base in classes)  # type: ignore[attr-defined]
    return {
        ast.unparse(field.target): str(below.value.value)
        for body in bodies
        for field, below in pairwise(body)
        if isinstance(field, ast.AnnAssign)
        and isinstance(below, ast.Expr)
        and isinstance(below.value, ast.Constant)
    }


if __name__ == "__main__":
    write_text(PAGE, updated_page(PAGE.read_text(encoding="utf-8")))
