"""Predicts rows like those of training_runs.csv and training_memory.csv."""

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rackcast.models.columns import Array, Columns
from rackcast.models.errors import InputError, suggest
from rackcast.models.parallel.runs import Runs
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training import rules
from rackcast.models.training.evidence import evidence_of_each
from rackcast.models.training.memory import StageMemory, fit_probability, peak_memory
from rackcast.models.training.powered import PoweredStep, powered_step
from rackcast.models.training.recompute import MODULES
from rackcast.models.units import GIB
from rackcast.pipeline.prediction.keys import keyed
from rackcast.pipeline.prediction.rows import (
    Names,
    PredictionWarning,
    Row,
    each_row,
    fabric_of,
    given,
    under,
    with_errors,
)

PLAN_COLUMNS = (
    *("micro_batch", "tp", "pp", "vpp", "cp", "ep", "etp", "dp", "zero_stage", "sequence_parallel"),
    *("recompute", "tp_overlap", "dp_overlap", "ep_overlap", "schedule", "dp_shard", "cp_kind"),
)
WORKLOAD_COLUMNS = (
    *("seq_len", "global_batch", "precision", "precision_recipe", "routing", "expert_load_cv"),
    *("training_mode", "lora_rank", "lora_targets", "packed", "mtp_layers"),
)
SOFTWARE_COLUMNS = (
    *("flash_attention", "compiled", "dispatcher", "selective_recompute"),
    *("cuda_graphs", "optimizer", "attention_kernel"),
)
# What frameworks call some of our choices.
SPELLINGS = {
    "dispatcher": {"alltoall": "all_to_all", "flex": "deepep", "hybridep": "hybrid_ep"},
    "precision": {"mxfp8": "fp8", "mxfp4": "fp4", "nvfp4": "fp4", "bfloat16": "bf16", "float16": "fp16"},
    "cuda_graphs": {"on": "partial", "true": "partial", "off": "none", "false": "none"},
    "optimizer": {"adamw": "adam", "adamw_8bit": "adam_8bit", "paged_adamw_8bit": "adam_8bit"},
    "training_mode": {"full": "sft"},
    # PyTorch's SDPA and FlexAttention, like FlashAttention-2, leave Hopper's asynchronous units unused.
    "attention_kernel": {
        "fa2": "flash2",
        "sdpa": "flash2",
        "flex": "flash2",
        "fa3": "tuned",
        "cudnn": "tuned",
    },
}
MODULE_SPELLINGS = {
    **dict.fromkeys(("att", "attn", "attention"), "core_attn"),
    **dict.fromkeys(("norm", "rmsnorm"), "layernorm"),
    **dict.fromkeys(("swiglu", "act", "activation"), "moe_act"),
    "ffn": "mlp",
}
PREDICTED_COLUMNS = [
    *("predicted_step_time_s", "predicted_peak_memory_gib", "predicted_status"),
    *("fit_probability", "step_time_low_s", "step_time_high_s", "evidence"),
]
OFFLOAD_ORDER = ("weights", "activations", "optimizer")
MEMORY_CHOICES = {"memory_kind": ("reserved", "allocated"), "memory_rank": ("max", "first", "last")}


@dataclass(frozen=True)
class TrainingRow:
    scenario: Scenario
    memory_kind: str
    memory_rank: str


def _names_in(cell: str) -> list[str]:
    return re.findall(r"\w+", cell.lower())


def _listed_keys(row: Row) -> Row:
    """The plan keys of the columns that list several names."""
    plan: Row = {}
    if offloaded := set(_names_in(row.get("offload", ""))):
        ordered = [name for name in OFFLOAD_ORDER if name in offloaded] + sorted(offloaded - {*OFFLOAD_ORDER})
        plan["offload"] = "all" if tuple(ordered) == OFFLOAD_ORDER else "+".join(ordered)
    modules = [MODULE_SPELLINGS.get(name, name) for name in _names_in(row.get("recompute_modules", ""))]
    for name in sorted(set(modules) - {*MODULES}):
        message = f"Unknown module {name!r} in recompute_modules: it is priced as kept."
        warnings.warn(message, PredictionWarning, stacklevel=2)
    known = [name for name in modules if name in MODULES]
    return plan | ({"recompute_modules": known} if known else {})


def overrides_of(row: Row, names: Names) -> Row:
    """What to give `estimate` for this row. A blank cell gives nothing, so it takes the default."""
    recipe = {"precision_recipe": row["precision"]} if row.get("precision") in ("mxfp8", "nvfp4") else {}
    row = recipe | row | {key: ours[row[key]] for key, ours in SPELLINGS.items() if row.get(key) in ours}
    plan = given(row, *PLAN_COLUMNS) | _listed_keys(row)
    if not names.model(row["model"]).moe_layers:
        plan.pop("etp", None)  # tables differ on what they write where there are no experts
    if plan.get("schedule") == "dualpipe_v" and plan.get("vpp") == 1:
        del plan["vpp"]  # and on whether they count the V's two stages
    topology = given(row, "gpus", "gpus_per_node", "scaleup_domain", "nic_gbps_per_gpu") | fabric_of(row)
    return {
        **names.job(row, row.get("framework", ""), "training"),
        **under("topology", topology),
        **under("workload", given(row, *WORKLOAD_COLUMNS)),
        **under("plan", plan),
        **under("software", given(row, *SOFTWARE_COLUMNS)),
        **({"software.year": row["software_year"]} if "software_year" in row else {}),
        **keyed(row),
    }


def scenario_of(row: Row, names: Names) -> Scenario:
    scenario = names.scenario(overrides_of(row, names))
    rules.check(scenario)
    return scenario


def run_of(row: Row, names: Names) -> TrainingRow:
    memory = {column: row.get(column, choices[0]) for column, choices in MEMORY_CHOICES.items()}
    for column, value in memory.items():
        if value not in MEMORY_CHOICES[column]:
            raise InputError(f"Unknown {column} {value!r}. {suggest(value, MEMORY_CHOICES[column])}")
    return TrainingRow(scenario_of(row, names), **memory)


def logged_gib(runs: Runs, memory: StageMemory, rows: Columns) -> Array:
    """The figure that each row's source logs."""
    is_allocated = rows.memory_kind == "allocated"
    logged_bytes: Array = np.where(is_allocated, memory.allocated_bytes, memory.reserved_bytes)
    is_first = (rows.memory_rank == "first") | (
        (rows.memory_rank == "last") & runs.software.logs_first_stage_memory
    )
    chosen_bytes: Array = np.select(
        [is_first, rows.memory_rank == "last"], [logged_bytes[0], logged_bytes[-1]], logged_bytes.max(axis=0)
    )
    return chosen_bytes / GIB


def _trusted(runs: Runs, step: PoweredStep) -> dict[str, Any]:
    found = evidence_of_each(runs, step.unthrottled)
    intervals = [
        one.interval(time_s) or (np.nan, np.nan) for one, time_s in zip(found, step.time_s, strict=True)
    ]
    low_s, high_s = np.array(intervals).T
    return {"step_time_low_s": low_s, "step_time_high_s": high_s, "evidence": [one.level for one in found]}


def predictions(runs: Runs, rows: Columns) -> dict[str, Any]:
    step, memory = powered_step(runs), peak_memory(runs)
    return {
        "predicted_step_time_s": step.time_s,
        "predicted_peak_memory_gib": logged_gib(runs, memory.stages, rows),
        "predicted_status": np.where(memory.fits, "ok", "oom"),
        "fit_probability": fit_probability(runs, memory.fill),
        **_trusted(runs, step),
    }


def predict_training(rows: pd.DataFrame, names: Names) -> pd.DataFrame:
    built, errors = each_row(rows, lambda row: run_of(row, names))
    listed = list(built.values())
    columns = predictions(Runs.of(*(run.scenario for run in listed)), Columns(listed)) if listed else {}
    return with_errors(pd.DataFrame(columns, list(built), PREDICTED_COLUMNS), rows.index, errors)
