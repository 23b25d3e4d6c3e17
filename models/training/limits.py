"""The plans that a framework refuses, from its profile's `limits`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rackcast.models.columns import Array, Values
from rackcast.models.kernels import HALF_BYTES
from rackcast.models.parallel.plans import (
    ALL_RANKS,
    FULL,
    OFFLOAD_ACTIVATIONS,
    OFFLOAD_OPTIMIZER,
    OFFLOAD_WEIGHTS,
    SELECTIVE,
    ULYSSES,
    chosen_values,
    named_choices,
)
from rackcast.models.parallel.runs import Runs
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.software import Limits
from rackcast.models.training.recompute import policy, repeats

DEGREES = ("tp", "pp", "cp")
ADAPTERS = {"lora": "LoRA", "rl_lora": "LoRA", "qlora": "QLoRA"}


@dataclass(frozen=True)
class Limit:
    """A plan is refused where both conditions hold. They are apart so that layouts can be counted by kind."""

    keys: tuple[str, ...]  # the plan keys that could mend it
    reason: str  # follows the framework's name
    by_layout: Values = True  # reads only the degrees, the microbatch and sequence parallelism
    by_options: Values = True  # reads the other plan keys

    @property
    def refuses(self) -> Array:
        return np.logical_and(self.by_layout, self.by_options)


def allowed_values(limits: Limits, is_moe: bool) -> dict[str, list[Any]]:
    """For each key that the framework limits to a list, that list, as a table of plans holds it."""
    axes = (*DEGREES, *(("ep", "etp") if is_moe else ()))
    return {
        **{axis: [1] for axis in axes if axis not in limits.axes},
        **{f"{axis}_overlap": [False] for axis in ("tp", "ep") if axis not in limits.overlaps},
        **{
            key: [names.index(name) for name in getattr(limits, key)]
            for key, names in named_choices().items()
        },
        "zero_stage": list(limits.zero_stage),
    }


def _lacking(runs: Runs, limits: Limits) -> Iterator[Limit]:
    for key, values in allowed_values(limits, bool(runs.model.moe_layers)).items():
        lacks, reason = ~np.isin(getattr(runs.plan, key), values), f"can't run plan.{key}={{{key}}} as priced"
        if key == "schedule":  # without a pipeline there is no schedule
            yield Limit((key,), reason, runs.plan.pp > 1, lacks)
        elif key == "cp_kind":
            yield Limit((key,), reason, (runs.plan.cp > 1) & lacks)
        else:
            yield Limit(
                (key,), reason, **{"by_layout" if key in (*DEGREES, "ep", "etp") else "by_options": lacks}
            )
    plan = runs.plan
    yield Limit(
        ("dp_shard", "zero_stage"),
        "can't run plan.dp_shard={dp_shard} under ZeRO-{zero_stage}",
        by_options=(plan.dp_shard != ALL_RANKS) & ~np.isin(plan.zero_stage, limits.hsdp_stages),
    )
    if modules := sorted({*runs.scenarios[0].plan.recompute_modules} - {*limits.recompute_modules}):
        reason = f"can't recompute {', '.join(modules)} by name"
        yield Limit(("recompute_modules",), reason, by_options=plan.recompute == SELECTIVE)


def _common(runs: Runs) -> Iterator[Limit]:
    """What every framework that has these features asks of them."""
    plan, model, seq_len = runs.plan, runs.model, runs.workload.seq_len
    yield Limit(("cp",), "needs a length that 2 x cp divides", (plan.cp > 1) & (seq_len % (2 * plan.cp) > 0))
    yield Limit(
        ("tp", "cp", "sequence_parallel"),
        "needs a length that tp x cp divides, for sequence parallelism",
        plan.sequence_parallel & (seq_len % (plan.tp * plan.cp) > 0),
    )
    yield Limit(
        ("dp_shard", "tp", "ep", "etp"),
        "needs every expert inside each group of plan.dp_shard ranks",
        by_options=plan.dp_shard * plan.tp % (plan.ep * plan.etp) > 0,
    )
    has_dense_mlp = model.moe_layers < model.layers
    yield Limit(
        ("tp",), "needs an MLP width that tp divides", has_dense_mlp & (model.ffn_hidden % plan.tp > 0)
    )
    yield Limit(
        (*DEGREES, "micro_batch", "vpp"),
        "interleaves microbatches in whole groups of pp",
        runs.microbatches % plan.pp > 0,
        (plan.vpp > 1) & ~runs.turns_back,
    )
    yield Limit(
        ("tp_overlap", "sequence_parallel"),
        "overlaps TP only with sequence parallelism",
        ~plan.sequence_parallel,
        plan.tp_overlap,
    )
    yield Limit(
        ("tp_overlap", "tp"),
        "overlaps TP only for tp > 1, inside one scale-up domain",
        (plan.tp == 1) | (runs.mesh.group("tp").domains > 1),
        plan.tp_overlap,
    )
    repeats_experts = (plan.recompute == FULL) | (policy(runs).moe_layer | repeats(runs, "moe"))
    for keys, condition, by_layout, by_options in (
        (("ep",), "for ep > 1", plan.ep == 1, True),
        (("recompute",), "where the MoE layer is not recomputed", True, repeats_experts),
        (("pp", "vpp"), "in a pipeline that is interleaved", plan.pp > 1, plan.vpp == 1),
    ):
        reason = f"overlaps all-to-all only {condition}"
        yield Limit(("ep_overlap", *keys), reason, by_layout, plan.ep_overlap & by_options)


def all_restrictions(runs: Runs) -> dict[str, Limit]:
    plan, model = runs.plan, runs.model
    is_moe, has_pipeline, is_sharded = model.moe_layers > 0, plan.pp > 1, plan.zero_stage > 1
    lacks_sp = (plan.tp > 1) & ~plan.sequence_parallel
    parks_activations, parks_optimizer = map(plan.offloads, (OFFLOAD_ACTIVATIONS, OFFLOAD_OPTIMIZER))
    has_layer_graphs = runs.software.cuda_graphs == "partial"
    return {
        "ep_overlap_needs_dualpipe": Limit(
            ("ep_overlap", "schedule", "recompute"),
            "overlaps all-to-all only under DualPipeV, without recomputation",
            by_options=plan.ep_overlap & (~runs.turns_back | (plan.recompute > 0)),
        ),
        "ep_overlap_needs_whole_weights": Limit(
            ("ep_overlap", "zero_stage"),
            "overlaps all-to-all only up to ZeRO-1",
            by_options=plan.ep_overlap & is_sharded,
        ),
        "moe_needs_sequence_parallel": Limit(
            ("tp", "sequence_parallel"), "needs sequence parallelism for MoE with TP", is_moe & lacks_sp
        ),
        "tp_needs_sequence_parallel": Limit(
            ("tp", "sequence_parallel"), "has TP only with sequence parallelism", lacks_sp
        ),
        "whole_kv_heads": Limit(
            ("tp",), "needs key/value heads that tp divides", model.kv_heads % plan.tp > 0
        ),
        "no_cp_with_windows": Limit(
            ("cp",), "has no ring attention for sliding windows", (plan.cp > 1) & (model.sliding_layers > 0)
        ),
        "no_split_expert_bias": Limit(
            ("etp",), "can't split experts that have biases", (plan.etp > 1) & model.expert_bias
        ),
        "fills_pipeline": Limit(
            (*DEGREES, "micro_batch"), "needs at least pp microbatches", runs.microbatches < plan.pp
        ),
        "no_tied_pipeline": Limit(
            ("pp",), "can't tie embeddings across a pipeline", has_pipeline & model.tied_embeddings
        ),
        "no_sharded_pipeline": Limit(
            ("pp", "zero_stage"), "has no pipeline under ZeRO-2 or ZeRO-3", has_pipeline, is_sharded
        ),
        "no_sharded_interleaving": Limit(
            ("vpp", "zero_stage"), "doesn't interleave under FSDP", by_options=is_sharded & (plan.vpp > 1)
        ),
        "needs_data_sharding": Limit(
            DEGREES,
            "trains in fp32 under TP or a pipeline unless dp x cp is above 1",
            (runs.dp * plan.cp == 1) & (runs.gpus > 1),
        ),
        "experts_follow_tp": Limit(
            ("tp", "ep", "etp"),
            "slices experts over tp, or else not at all and with an ep that tp divides",
            is_moe & (plan.etp != plan.tp) & ((plan.etp > 1) | (plan.ep % plan.tp > 0)),
        ),
        "no_low_precision_tp": Limit(
            ("tp",),
            "has no TP in fp8 or fp4",
            (plan.tp > 1) & (runs.workload.gemm_element_bytes < HALF_BYTES),
        ),
        "no_sequence_parallel": Limit(
            ("sequence_parallel",), "has TP only without sequence parallelism", (plan.tp > 1) & ~lacks_sp
        ),
        "no_offload_in_pipeline": Limit(
            ("offload", "pp"),
            "offloads whole layers only without a pipeline",
            has_pipeline,
            parks_activations,
        ),
        "no_offload_with_recompute": Limit(
            ("offload", "recompute"),
            "offloads whole layers only without recomputation or graphs of layers",
            by_options=parks_activations & ((plan.recompute > 0) | has_layer_graphs),
        ),
        "no_sharded_muon": Limit(
            ("zero_stage", "offload", "dp_shard"),
            "runs Muon only on the GPU, up to ZeRO-1 and without HSDP",
            by_options=(runs.software.optimizer == "muon")
            & (is_sharded | parks_optimizer | (plan.dp_shard != ALL_RANKS)),
        ),
        "cpu_optimizer_needs_zero1": Limit(
            ("offload", "zero_stage"),
            "runs Adam on the CPU only under ZeRO-1",
            by_options=parks_optimizer & (plan.zero_stage != 1),
        ),
        "fp8_weights_need_zero": Limit(
            ("zero_stage", "offload"),
            "keeps weights in blockwise fp8 or MXFP8 only under ZeRO, with the optimizer on the GPU",
            by_options=np.isin(runs.workload.recipe, ("blockwise", "mxfp8"))
            & ((plan.zero_stage == 0) | parks_optimizer),
        ),
        "ulysses_needs_whole_kv_heads": Limit(
            ("tp", "cp", "cp_kind"),
            "needs tp x cp to divide the key/value heads, for Ulysses",
            (plan.cp > 1) & (plan.cp_kind == ULYSSES) & (model.kv_heads % (plan.tp * plan.cp) > 0),
        ),
        "ep_overlap_needs_one_mtp": Limit(
            ("ep_overlap",),
            "overlaps all-to-all only with at most one depth of multi-token prediction",
            by_options=plan.ep_overlap & (model.mtp_layers > 1),
        ),
        "hsdp_spans_cp": Limit(
            ("dp_shard", "cp"),
            "shards over all CP ranks, so cp must divide plan.dp_shard",
            by_options=plan.dp_shard % plan.cp > 0,
        ),
        "no_quantised_tp": Limit(
            ("tp",),
            "can't split 4-bit weights by TP",
            (plan.tp > 1) & (runs.workload.training_mode == "qlora"),
        ),
        "no_graphs_of_recomputed_layers": Limit(
            ("recompute",),
            "recomputes whole layers only without partial CUDA graphs",
            by_options=has_layer_graphs & (plan.recompute == FULL),
        ),
        "offloads_shards": Limit(
            ("offload", "zero_stage"),
            "offloads the optimizer only under ZeRO, and weights only under ZeRO-3",
            by_options=(plan.offloads(OFFLOAD_OPTIMIZER) & (plan.zero_stage == 0))
            | (plan.offloads(OFFLOAD_WEIGHTS) & (plan.zero_stage < 3)),
        ),
    }


def limits_of(runs: Runs) -> list[Limit]:
    """For one scenario under many plans. The list's order depends only on the scenario."""
    scenario, plan = runs.scenarios[0], runs.plan
    limits, restrictions = scenario.software.limits, all_restrictions(runs)
    found = [*_lacking(runs, limits), *_common(runs), *(restrictions[name] for name in limits.restrictions)]
    if limits.short_stages is not None:
        stages = plan.pp * plan.vpp
        is_uneven = (-scenario.model.layers % stages > limits.short_stages) | (stages > scenario.model.layers)
        found.append(Limit(("pp", "vpp"), "needs more even stages than pp x vpp gives", by_options=is_uneven))
    if not scenario.software.is_fused:
        found.append(Limit(("tp_overlap",), "overlaps TP only when compiled", by_options=plan.tp_overlap))
    return found


def refusals(scenario: Scenario) -> list[str]:
    """Why the scenario's framework can't launch its one plan; empty if it can."""
    values = {key: str(value).lower() for key, value in chosen_values(scenario).items()}
    source = scenario.software.limits.source
    reasons = [limit.reason for limit in limits_of(Runs.of(scenario)) if np.any(limit.refuses)]
    adapter = ADAPTERS.get(scenario.training.training_mode)
    if adapter and adapter.lower() not in scenario.software.limits.adapters:
        reasons.append(f"has no {adapter}, which software=transformers has")
    return [f"{source} {reason.format(**values)}." for reason in reasons]
