"""A plan as Megatron-LM's command-line flags, checked against its arguments at commit d98e8a6."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.plans import chosen_values
from rackcast.models.training.runs import Runs
from rackcast.models.training.stages import all_stages
from rackcast.models.units import MIB

Plan = dict[str, Any]

PRECISION_FLAGS = {
    "bf16": "--bf16",
    "fp16": "--fp16",
    "fp8": "--bf16 --fp8-format hybrid",
    "fp4": "--bf16 --fp4-format e2m1",
}
_FSDP = "--use-distributed-optimizer --use-megatron-fsdp --ckpt-format fsdp_dtensor"
ZERO_FLAGS = (
    "",
    "--use-distributed-optimizer",
    f"{_FSDP} --data-parallel-sharding-strategy optim_grads",
    f"{_FSDP} --data-parallel-sharding-strategy optim_grads_params",
)
RECOMPUTE_FLAGS = {
    "none": "",
    "selective": "--recompute-granularity selective",
    "full": "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1",
}


@dataclass(frozen=True)
class MegatronFlags:
    flags: list[str]  # one argument each, unquoted
    unsupported: list[str]  # what the flags leave out, with the override that avoids it


def _layout(layers_by_rank: list[int], vpp: int) -> str:
    """Chunks in the order that a microbatch meets them. The short ones hold the embedding and the loss."""
    last = len(layers_by_rank) - 1
    chunks = [
        (layers + (vpp - 1 - chunk if rank == last else chunk)) // vpp
        for chunk in range(vpp)
        for rank, layers in enumerate(layers_by_rank)
    ]
    stages = [f"t*{layers}" if layers else "" for layers in chunks]
    runs = ((stage, len(list(same))) for stage, same in groupby(stages[1:-1]))
    middle = "".join(f"({stage}|)*{count}" if count > 1 else f"{stage}|" for stage, count in runs)
    return f"E{stages[0]}|{middle}{stages[-1]}L"


def _pipeline_flags(scenario: Scenario, plan: Plan) -> str:
    layers_by_rank, vpp = [int(layers) for layers in all_stages(Runs.of(scenario)).layers[:, 0]], plan["vpp"]
    depth = f"--pipeline-model-parallel-size {plan['pp']}"
    if len(set(layers_by_rank)) > 1 or layers_by_rank[0] % vpp:
        return f"{depth} --pipeline-model-parallel-layout {_layout(layers_by_rank, vpp)}"
    return f"{depth} --num-virtual-stages-per-pipeline-rank {vpp}" if vpp > 1 else depth


def _gaps(scenario: Scenario, plan: Plan) -> dict[str, str]:
    """By plan key, what Megatron-LM can't be told to do."""
    overlaps_ep = plan["recompute"] != "full" and plan["ep"] > 1 and (plan["pp"] == 1 or plan["vpp"] > 1)
    microbatches = int(Runs.of(scenario).microbatches[0])
    checks = {
        "schedule": (
            plan["schedule"] in ("gpipe", "zero_bubble"),
            f"has no {plan['schedule']} schedule; search with 'plan.schedule=[1f1b,interleaved]'",
        ),
        "vpp": (
            plan["vpp"] > 1 and microbatches % plan["pp"],
            "interleaves microbatches in groups of pp; search with plan.vpp=1",
        ),
        "offload": (
            plan["offload"] != "none",
            f"has no flag that offloads {plan['offload']} as modelled; search with plan.offload=none",
        ),
        "tp_overlap": (
            plan["tp_overlap"] and not plan["sequence_parallel"],
            "overlaps TP only with sequence parallelism; search with plan.sequence_parallel=true",
        ),
        "ep_overlap": (
            plan["ep_overlap"] and not overlaps_ep,
            "overlaps all-to-all only with ep > 1, without full recomputation, and in a pipeline only with "
            "vpp > 1; search with plan.ep_overlap=false",
        ),
    }
    return {key: f"Megatron-LM {message}" for key, (applies, message) in checks.items() if applies}


def megatron_flags(scenario: Scenario) -> MegatronFlags:
    """For the scenario's one plan. The model's shape, data and optimizer's settings are left out."""
    plan, workload = chosen_values(scenario), scenario.training
    gaps = _gaps(scenario, plan)
    bucket_parameters = round(plan["bucket_mib"] * MIB / scenario.software.reduction_bytes)
    experts = f"--expert-model-parallel-size {plan['ep']} --expert-tensor-parallel-size {plan['etp']}"
    wanted = {
        f"--seq-length {workload.seq_len} --global-batch-size {workload.global_batch}": True,
        f"--micro-batch-size {plan['micro_batch']} {PRECISION_FLAGS[workload.precision]}": True,
        f"--tensor-model-parallel-size {plan['tp']} --context-parallel-size {plan['cp']}": True,
        _pipeline_flags(scenario, plan): True,
        experts: scenario.model.moe_layers,
        "--sequence-parallel": plan["sequence_parallel"],
        f"{ZERO_FLAGS[plan['zero_stage']]} {RECOMPUTE_FLAGS[plan['recompute']]}": True,
        "--tp-comm-overlap": plan["tp_overlap"] and "tp_overlap" not in gaps,
        "--overlap-grad-reduce": plan["dp_overlap"],
        "--overlap-param-gather": plan["dp_overlap"] and plan["zero_stage"],
        f"--ddp-bucket-size {bucket_parameters}": bucket_parameters,
        "--overlap-moe-expert-parallel-comm --moe-token-dispatcher-type alltoall": (
            plan["ep_overlap"] and "ep_overlap" not in gaps
        ),
    }
    flags = [word for text, applies in wanted.items() if applies for word in text.split()]
    return MegatronFlags(flags, list(gaps.values()))
