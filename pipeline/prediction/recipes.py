"""What a measured run's framework did, where a table has no column to say it."""

import warnings

from rackcast.models.specs.calibration import Calibration
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.memory import peak_memory
from rackcast.models.training.recompute import policy
from rackcast.models.training.runs import Runs
from rackcast.pipeline.prediction.rows import Names, PredictionWarning, Row, given

# Megatron-LM took up FlashAttention and overlapped its pipeline's sends within months of each other.
FLASH_ATTENTION_YEAR = SEND_OVERLAP_YEAR = 2023
TUNED_CUDNN_YEAR = 2025
THIS_RELEASE = float("inf")


def software_of(row: Row, names: Names) -> Row:
    """The row's framework as it was in the row's year."""
    software = dict(names.software(row.get("framework", "")))
    software |= given(row, "flash_attention", "compiled", "dispatcher")
    year = row.get("software_year", THIS_RELEASE if software["flash_attention"] else FLASH_ATTENTION_YEAR - 1)
    if year < software["tuned_attention_year"]:
        software["attention_kernel"] = "flash2"
    elif year < TUNED_CUDNN_YEAR and software["attention_kernel"] == "tuned":
        software["attention_kernel"] = "early"
    if year < software["fused_loss_year"]:
        software["loss"] = "torch_fp32"
    if year < SEND_OVERLAP_YEAR:
        software["overlaps_sends"] = False
    return software


def routing_of(row: Row, software: Row) -> Row:
    if row.get("routing") == "dropless" and software["balances_benchmarks"]:
        warnings.warn(
            f"{software['name']}'s recipes force balanced routing, so `dropless` is priced as balanced. "
            "For uneven loads, give the framework as megatron_core.",
            PredictionWarning,
            stacklevel=2,
        )
        return {"routing": "balanced"}
    return {}


def with_enough_recomputation(scenario: Scenario) -> Scenario:
    """Megatron's `selective` is a list of modules, to which people add the MoE layer when they must.

    Memory is judged by the priors, so that no fit changes how a row is read.
    """
    if not scenario.model.moe_layers or scenario.software.selective_recompute != "attention_core":
        return scenario
    unfitted = Runs.of(scenario.changed(calibration=Calibration()))
    if not policy(unfitted).elementwise.item() or peak_memory(unfitted).fits.item():
        return scenario
    return scenario.changed(software=scenario.software.changed(selective_recompute="moe_layer"))
