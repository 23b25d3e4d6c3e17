"""The sections of docs/config.md that list what ships: frameworks, engines, experiments and models."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import yaml

from rackcast.models.parallel.runs import Runs
from rackcast.models.specs.software import BatchDefaults, Limits, Software
from rackcast.models.training.limits import all_restrictions
from rackcast.pipeline.config.catalogue import Catalogue
from rackcast.pipeline.config.scenarios import load_scenario
from rackcast.traces.hf.families import DEFAULTS as FAMILIES
from tools.markers import markdown_table

LISTED_LIMITS = ("axes", "zero_stage", "schedule", "recompute", "offload", "cp_kind", "overlaps", "adapters")
ENGINE_KEYS = (
    *("max_sequences", "block_tokens", "memory_share", "shares_free_memory", "mixes_batches"),
    *("splits_prompts", "reserves_output", "output_reserve_share", "graph_tokens", "speculating_sequences"),
    *("divides_limits", "decode_reserve_tokens", "blocked_host_ms", "async_scheduling", "fuses_all_reduce"),
)


def _names(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _software(kind: str) -> dict[str, Software]:
    catalogue = Catalogue()
    found = {name: Software(**catalogue.definition("software", name)) for name in catalogue.files("software")}
    return {name: software for name, software in found.items() if software.kind == kind}


def _allowed(limits: Limits, key: str) -> str:
    """Blank for a choice that needs an axis which the framework lacks."""
    axis = {"schedule": "pp", "cp_kind": "cp"}.get(key)
    return "" if axis and axis not in limits.axes else _names(getattr(limits, key))


def _frameworks() -> Iterator[str]:
    sharing: dict[Limits, list[str]] = defaultdict(list)
    for name, software in _software("training").items():
        sharing[software.limits].append(name)
    yield "## What a framework can launch"
    yield "These are each profile's `software.limits`, read from the source that is named."
    rows = [
        (_names(names), limits.source, *(_allowed(limits, key) for key in LISTED_LIMITS))
        for limits, names in sharing.items()
    ]
    yield markdown_table(("`software`", "Source", *(f"`{key}`" for key in LISTED_LIMITS)), rows)
    restrictions = [
        (
            f"`{key}`",
            limit.reason,
            _names(n for one in sharing if key in one.restrictions for n in sharing[one]),
        )
        for key, limit in all_restrictions(Runs.of(load_scenario())).items()
    ]
    yield markdown_table(("Restriction", "The framework", "Applies to"), restrictions)


def _engines() -> Iterator[str]:
    engines = _software("serving")
    yield "## Engine defaults"
    yield "A `serving_policy` key of the same name overrides the engine's."
    rows = [
        (
            f"`software.{key}`",
            *(f"`{yaml.safe_dump(getattr(one, key)).split()[0]}`" for one in engines.values()),
        )
        for key in ENGINE_KEYS
    ]
    yield markdown_table(("Key", *(f"`{name}`" for name in engines)), rows)
    yield "Tokens in an iteration are in `software.batch_defaults`. In vLLM an A100 takes the last row."
    budgets = [
        (
            f"`{name}`",
            f"{one.from_gib:g}",
            f"{one.token_budget:,}",
            f"{one.library_tokens or one.token_budget:,}",
        )
        for name, engine in engines.items()
        for one in engine.batch_defaults or [BatchDefaults()]
    ]
    yield markdown_table(("Engine", "From GiB", "Server", "Offline"), budgets)


def _experiments() -> Iterator[str]:
    files = {
        name: yaml.safe_load(path.read_bytes()) for name, path in Catalogue().files("experiment").items()
    }
    rows = [
        (
            f"`{name}`",
            file.get("description") or f"Runs {_names(file['include'])}.",
            _names(file.get("axes", ())),
            _names(f"params.{key}" for key in file.get("params", ())),
        )
        for name, file in files.items()
    ]
    yield "## Experiments"
    yield markdown_table(("`experiment`", "Description", "Axes", "Parameters"), rows)


def sections() -> Iterator[str]:
    families = ("## Hugging Face families", f"`model_type` may be {_names(sorted(FAMILIES))}.")
    return (f"\n{paragraph}\n" for paragraph in (*_frameworks(), *_engines(), *_experiments(), *families))
