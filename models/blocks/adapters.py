"""LoRA: two thin matrices beside each chosen projection of a frozen block. TP splits them as it does that."""

from collections.abc import Iterator

import numpy as np

from rackcast.models import kernels
from rackcast.models.blocks import block_counts, parameter_count
from rackcast.models.blocks.base import AUTOCAST_BYTES, Block, Kernels, Projection, Saved, linear, pointwise
from rackcast.models.columns import Array, Values, in_any_row
from rackcast.models.kernels import HALF_BYTES
from rackcast.models.parallel.runs import Runs
from rackcast.models.specs.plan import Plan
from rackcast.models.specs.scenario import Scenario

# The values of `workload.lora_targets` that reach each role.
TARGETED_BY = {
    "query": ("qv", "qkv", "attention", "all_linear"),
    "value": ("qv", "qkv", "attention", "all_linear"),
    "key": ("qkv", "attention", "all_linear"),
    "output": ("attention", "all_linear"),
    "other": ("all_linear",),
}
SUM_TENSORS = 3  # that adding the adapter's output to the base's reads and writes


def _adapted(block: Block, runs: Runs) -> Iterator[tuple[Projection, Array]]:
    """Each projection that has an adapter in any row, and the rows that do."""
    if in_any_row(runs.workload.has_adapters):
        for projection in block.projections(runs.model):
            targets, which = runs.workload.coded("lora_targets")
            is_targeted = np.array([one in TARGETED_BY[projection.role] for one in targets])
            has = runs.workload.has_adapters & is_targeted[which]
            if in_any_row(has := has & (np.minimum(projection.inputs, projection.outputs) > 0)):
                yield projection, has


def adapter_parameters(block: Block, runs: Runs) -> Values:
    """On one GPU."""
    widths = (has * one.copies * (one.inputs + one.outputs) for one, has in _adapted(block, runs))
    return sum(widths, 0.0) * runs.workload.lora_rank / runs.plan.tp


def adapter_kernels(block: Block, runs: Runs) -> Kernels:
    total, rank = Kernels(), runs.workload.lora_rank
    for projection, has in _adapted(block, runs):
        tokens = runs.tokens * projection.visits
        inputs, outputs = (
            np.maximum(size / runs.plan.tp, 1) for size in (projection.inputs, projection.outputs)
        )
        one = linear(runs, tokens, inputs, rank, half_precision=True, is_adapter=True)
        one += linear(runs, tokens, rank, outputs, half_precision=True, is_adapter=True)
        one += pointwise(runs, SUM_TENSORS * tokens * outputs, 1)
        # PEFT casts the input up to its fp32 adapter, and autocast casts it down again.
        is_wide = runs.software.adapter_dtype == "fp32"
        casts = kernels.elementwise(runs.device, is_wide * 2 * AUTOCAST_BYTES * tokens * inputs, is_wide)
        total += (one + Kernels(elementwise=casts, elementwise_backward=casts)) * (has * projection.copies)
    return total


def adapter_saved(block: Block, runs: Runs) -> Saved:
    """An adapter keeps its input. Those on one input share it, unless each has cast a copy of its own."""
    elements: Values = 0.0
    for projection, has in _adapted(block, runs):
        # Keys and values are made from the query's input, and attention keeps its own output anyway.
        shared = np.minimum(projection.copies, projection.role in ("query", "other"))
        copies = np.where(runs.software.adapter_dtype == "fp32", projection.copies, shared)
        width = copies * projection.inputs / runs.plan.tp + projection.copies * runs.workload.lora_rank
        elements = elements + has * runs.tokens * projection.visits * width
    return Saved(cheap_bytes=elements * HALF_BYTES)


def trained_parameter_count(scenario: Scenario) -> int:
    """All of the model's weights, or all of its adapters'."""
    if not scenario.training.has_adapters:
        return parameter_count(scenario.model)
    whole = Runs.of(scenario.changed(plan=Plan()))
    counts = (count * adapter_parameters(block, whole) for block, count in block_counts(scenario.model))
    return round(np.asarray(sum(counts)).item())
