"""The tables that `predict` and calibration take, told apart by the columns that describe a row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import pandas as pd

from rackcast.models.errors import InputError
from rackcast.models.parallel import schedules
from rackcast.models.specs.topology import FabricKind
from rackcast.models.units import GIB, MIB, MS, US
from rackcast.traces.cells import SECONDS_IN, CellType
from rackcast.traces.files import read_text
from rackcast.traces.gpu_names import gpu_choice
from rackcast.traces.reading import Probe
from rackcast.traces.storage import Schema, StoredType
from rackcast.traces.table_reader import Column, ReadTable, has_columns, lacks_at_most_one, read_table

MAX_LINES = 1_000_000
_AXES = {"tp": "tensor", "pp": "pipeline", "cp": "context", "ep": "expert", "dp": "data"}
_ALIASES: dict[str, tuple[str, ...]] = {
    "gpu": ("hardware", "gpu_name", "gpu_type"),
    "gpus": ("num_gpus", "world_size"),
    "framework": ("software",),
    "seq_len": ("seq_length", "sequence_length"),
    "global_batch": ("global_batch_size", "gbs"),
    "micro_batch": ("micro_batch_size", "mbs"),
} | {
    short: (
        f"{short}_size",
        *(f"{axis}_{ending}" for ending in ("parallel", "parallelism", "parallel_size", "parallel_degree")),
        f"{axis}_model_parallel_size",
    )
    for short, axis in _AXES.items()
}
# The values that people also write as one word, or with spaces or dashes.
_CHOICES = {
    "collective": ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_recv"),
    "op": ("attention_prefill", "attention_decode", "attention_backward"),
    "dispatcher": ("all_to_all", "deepep", "hybrid_ep"),
    "routing": ("token_drop",),
    "selective_recompute": ("attention_core", "alternate_gemms", "moe_layer"),
    "lengths": ("fixed_prompts",),
    "router": ("round_robin", "least_loaded", "cache_aware"),
    "draft_method": ("eagle3",),
    "training_mode": ("rl_lora", "pretrain", "qlora"),
    "lora_targets": ("all_linear",),
    "optimizer": ("adam_bf16", "adam_8bit"),
    "precision_recipe": ("tensorwise", "rowwise", "blockwise"),
    "state_kind": ("mamba2", "gated_delta"),
    "schedule": tuple(schedules.registered()),
    "fabric": get_args(FabricKind),
}
_FEWEST_TELLING = 3  # columns that tell a kind of table apart
_BYTES_IN = {"bytes": 1.0, "B": 1.0, "KiB": 1024.0, "MiB": MIB, "GiB": GIB}
_SECONDS_IN = SECONDS_IN | {"min": 60.0}
_UNITS = {
    name: {unit: size / own_size for unit, size in sizes.items()}
    for name, own_size, sizes in (
        ("step_time_s", 1, _SECONDS_IN),
        ("time_us", US, _SECONDS_IN),
        ("ttft_ms", MS, _SECONDS_IN),
        ("tpot_ms", MS, _SECONDS_IN),
        ("e2e_ms", MS, _SECONDS_IN),
        ("peak_memory_gib", GIB, _BYTES_IN),
        ("size_bytes", 1, _BYTES_IN),
        ("hbm_bytes", 1, _BYTES_IN),
    )
}


def _columns(cell_type: CellType, names: str, required: bool = False) -> tuple[Column, ...]:
    minimum = 0 if cell_type in ("integer", "number") else None
    return tuple(
        Column(
            name,
            cell_type,
            required,
            _ALIASES.get(name, ()),
            minimum=minimum,
            units=_UNITS.get(name, {}),
            choices=_CHOICES.get(name, ()),
        )
        for name in names.split()
    )


@dataclass(frozen=True)
class TableKind:
    """`columns` are all that the kind may have; `measured` names those that a prediction stands beside."""

    kind: str
    columns: tuple[Column, ...]
    measured: tuple[str, ...]
    telltale: tuple[str, ...]  # a header with these is of this kind, even if it lacks other required columns

    @property
    def schema(self) -> Schema:
        stored: dict[str, StoredType] = {"integer": "integer", "number": "number", "boolean": "boolean"}
        return Schema(self.kind, {column.name: stored.get(column.type, "text") for column in self.columns})

    def frame(self, rows: Sequence[Mapping[str, object]]) -> pd.DataFrame:
        """A table of this kind from rows that give only some of its columns."""
        types = {"text": "str", "integer": "Int64", "number": "float64", "boolean": "boolean"}
        stored = self.schema.columns
        frame = pd.DataFrame({name: [row.get(name) for row in rows] for name in stored}, dtype=object)
        frame = frame.astype({name: types[kind] for name, kind in stored.items()})
        return frame.fillna({name: "" for name, kind in stored.items() if kind == "text"})

    def heads(self, text: str) -> bool:
        keys = [replace(column, required=True) for column in self.columns if column.name in self.telltale]
        return has_columns(text, keys)

    def lacks_one(self, text: str) -> bool:
        """Whether a header has all required columns but one, which may be misspelt."""
        required = sum(column.required for column in self.columns)
        return required > _FEWEST_TELLING and lacks_at_most_one(text, self.columns)


_GPU = _columns("text", "gpu", required=True)
_PROVENANCE = (*_columns("text", "source_id assumed note"), *_columns("boolean", "strict"))
_RUN = (
    *_columns("text", "run_id"),
    *_GPU,
    *_columns("text", "model", required=True),
    *_columns("integer", "gpus", required=True),
    *_columns("integer", "tp pp ep"),
)
_TRAINING = (
    *_RUN,
    *_columns("integer", "seq_len global_batch", required=True),
    *_columns("integer", "micro_batch vpp cp etp dp zero_stage gpus_per_node scaleup_domain software_year"),
    *_columns("number", "nic_gbps_per_gpu expert_load_cv"),
    *_columns("name", "framework recompute selective_recompute precision routing dispatcher schedule fabric"),
    *_columns("text", "software_version"),
    *_columns("boolean", "compiled sequence_parallel flash_attention tp_overlap dp_overlap ep_overlap"),
    *_columns(
        "name", "training_mode lora_targets cp_kind cuda_graphs optimizer attention_kernel precision_recipe"
    ),
    *_columns("text", "offload recompute_modules"),
    *_columns("integer", "lora_rank dp_shard mtp_layers"),
    *_columns("boolean", "packed"),
    *_columns("name", "memory_kind memory_rank status reported_metric"),
    *_columns("number", "reported_value step_time_s peak_memory_gib"),
    *_PROVENANCE,
)
_TRAINING_MEASURED = ("step_time_s", "peak_memory_gib", "status")
_COLLECTIVES = (
    *_GPU,
    *_columns("name", "collective", required=True),
    *_columns("integer", "gpus size_bytes", required=True),
    *_columns("integer", "nodes"),
    *_columns("number", "nic_gbps_per_gpu time_us"),
    *_columns("name", "fabric algorithm"),
    *_columns("text", "cluster_id library_version"),
    *_PROVENANCE,
)
_KERNELS = (
    *_GPU,
    *_columns("name", "op dtype", required=True),
    *_columns("integer", "m n k batch seq_len heads kv_heads head_dim"),
    *_columns("boolean", "causal sustained bare flash2"),
    *_columns("number", "hbm_bytes time_us"),
    *_PROVENANCE,
)
_SERVING = (
    *_RUN,
    *_columns("number", "input_tokens output_tokens", required=True),
    *_columns("name", "engine weight_dtype kv_dtype load lengths arrival latency_statistic"),
    *_columns("text", "engine_version"),
    *_columns("integer", "requests token_budget max_sequences block_tokens concurrency"),
    *_columns("number", "memory_share request_rate output_tokens_per_s ttft_ms tpot_ms"),
    *_columns("name", "phase draft_method router"),
    *_columns("integer", "replicas attention_dp redundant_experts decode_replicas"),
    *_columns("integer", "prefill_replicas prefill_tp prefill_ep prefill_attention_dp"),
    *_columns("integer", "draft_tokens verified_tokens prefix_tokens prefix_groups distinct_prompts"),
    *_columns("integer", "kv_capacity_tokens graph_tokens"),
    *_columns("boolean", "prefix_cache warm_cache two_batch_overlap async_scheduling"),
    *_columns("number", "accepted_tokens cache_weight host_kv_gib e2e_ms input_tokens_per_s"),
    *_columns("text", "draft_model features baseline_run_id"),
    *_PROVENANCE,
)
_MODELS = (
    *_columns("text", "model", required=True),
    *_columns("integer", "layers hidden ffn_hidden heads vocab", required=True),
    *_columns("integer", "kv_heads head_dim experts top_k expert_ffn_hidden shared_expert_ffn_hidden"),
    *_columns("integer", "dense_layers q_lora_rank kv_lora_rank qk_rope_dim qk_nope_dim v_head_dim"),
    *_columns("integer", "sliding_window sliding_layers global_kv_heads global_head_dim max_context"),
    *_columns("integer", "state_layers state_key_heads state_value_heads state_key_dim state_value_dim"),
    *_columns("integer", "conv_kernel index_heads index_head_dim index_top_k mtp_layers"),
    *_columns("integer", "attention_layers moe_layers moe_latent"),
    *_columns("integer", "expert_groups groups_per_token learned_positions global_heads residual_streams"),
    *_columns("integer", "sparse_layers index_layers sparse_compression compressed_layers compression"),
    *_columns("integer", "output_groups output_rank residual_rank shared_kv_layers layer_embedding"),
    *_columns("boolean", "gated_mlp tied_embeddings keys_are_values output_gate full_rank_gate"),
    *_columns("name", "attention state_kind state_dtype weight_dtype quantized other_dtype"),
    *_columns("text", "layer_pattern"),
    *_columns("number", "published_params_b"),
    *_columns("text", "source_url"),
)

LAYOUTS = {
    layout.kind: layout
    for layout in (
        TableKind("collectives", _COLLECTIVES, ("time_us",), ("collective", "size_bytes")),
        TableKind("kernels", _KERNELS, ("time_us",), ("gpu", "op")),
        TableKind(
            "serving_runs",
            _SERVING,
            ("output_tokens_per_s", "ttft_ms", "tpot_ms", "e2e_ms", "input_tokens_per_s"),
            ("gpu", "input_tokens"),
        ),
        TableKind("training_runs", _TRAINING, _TRAINING_MEASURED, ("model", "global_batch")),
        TableKind("training_memory", _TRAINING, _TRAINING_MEASURED, ("model", "global_batch")),
        TableKind("models", _MODELS, (), ("model", "layers", "hidden")),
    )
}


def layout_of(text: str) -> TableKind | None:
    """The kind of table that starts with this text. Runs with only memory are `training_memory`."""
    found = next((layout for layout in LAYOUTS.values() if layout.heads(text)), None)
    found = found or next((layout for layout in LAYOUTS.values() if layout.lacks_one(text)), None)
    if found is LAYOUTS["training_runs"]:
        time, memory = _columns("number", "step_time_s peak_memory_gib", required=True)
        if has_columns(text, [memory]) and not has_columns(text, [time]):
            return LAYOUTS["training_memory"]
    return found


def read_measurements(
    path: Path, *, keep_bad_rows: bool = False, descriptions_only: bool = False, more: Sequence[Column] = ()
) -> tuple[TableKind, ReadTable]:
    """A user's table of runs, collectives, kernels or models. GPU names become hardware choices.

    With `descriptions_only`, results stay text, so that a cell such as "OOM" spoils no row.
    """
    layout = layout_of(Probe(path).text)
    if layout is None:
        read_text(path)  # an empty or binary file has a better message
        needs = "; ".join(
            f"{known.kind} needs {', '.join(column.name for column in known.columns if column.required)}"
            for known in LAYOUTS.values()
            if known.kind != "training_memory"
        )
        raise InputError(f"{path} has no header that Rackcast knows: {needs}.")
    as_text = (*layout.measured, "reported_value", "strict") if descriptions_only else ()
    columns = [
        replace(column, type="text") if column.name in as_text else column for column in layout.columns
    ]
    table = read_table(path, [*columns, *more], keep_bad_rows=keep_bad_rows, most_lines=MAX_LINES)
    if "gpu" in table.values:
        table.values["gpu"] = table.values["gpu"].map(gpu_choice)
    return layout, table
