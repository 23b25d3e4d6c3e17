"""Megatron-LM's arguments for a model's shape. The tables serve to write them and to read them."""

from rackcast.models.specs.layer_order import layers_with
from rackcast.models.specs.model import Model

# By the key of `Model`.
SIZES = {
    "layers": "num_layers",
    "hidden": "hidden_size",
    "ffn_hidden": "ffn_hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_query_groups",
    "head_dim": "kv_channels",
    "vocab": "vocab_size",
}
EXPERT_SIZES = {
    "experts": "num_experts",
    "top_k": "moe_router_topk",
    "expert_ffn_hidden": "moe_ffn_hidden_size",
    "shared_expert_ffn_hidden": "moe_shared_expert_intermediate_size",
    "moe_latent": "moe_latent_size",
}
GROUP_SIZES = {"expert_groups": "moe_router_num_groups", "groups_per_token": "moe_router_group_topk"}
LATENT_SIZES = {
    "q_lora_rank": "q_lora_rank",
    "kv_lora_rank": "kv_lora_rank",
    "qk_rope_dim": "qk_pos_emb_head_dim",
    "qk_nope_dim": "qk_head_dim",
    "v_head_dim": "v_head_dim",
}
INDEX_SIZES = {
    "index_heads": "dsa_indexer_n_heads",
    "index_head_dim": "dsa_indexer_head_dim",
    "index_top_k": "dsa_indexer_topk",
}
# With Megatron's default for each. Mamba's heads follow from the hidden size.
STATE_SIZES = {
    "mamba2": {
        "state_key_heads": ("mamba_num_groups", 8),
        "state_value_heads": ("mamba_num_heads", 0),
        "state_key_dim": ("mamba_state_dim", 128),
        "state_value_dim": ("mamba_head_dim", 64),
    },
    "gated_delta": {
        "state_key_heads": ("linear_num_key_heads", 16),
        "state_value_heads": ("linear_num_value_heads", 32),
        "state_key_dim": ("linear_key_head_dim", 128),
        "state_value_dim": ("linear_value_head_dim", 128),
        "conv_kernel": ("linear_conv_kernel_dim", 4),
    },
}
SWITCHES = {
    "gated_mlp": "swiglu",
    "qk_norm": "qk_layernorm",
    "output_gate": "attention_output_gate",
    "routing_bias": "moe_router_enable_expert_bias",
}
MAMBA_CONV_KERNEL = 4
# Keys that flags of their own give, or that training doesn't use.
_OTHER_KEYS = (
    "name attention tied_embeddings learned_positions dense_layers sliding_window sliding_layers state_kind "
    "state_layers attention_layers layer_pattern conv_kernel mtp_layers max_context weight_dtype quantized "
    "other_dtype state_dtype expert_bias"
)


def is_hybrid(model: Model) -> bool:
    """Each layer is one block, which pretrain_hybrid.py builds."""
    return set(model.order) <= set("M*-E")


def _sizes(model: Model) -> dict[str, str]:
    states = {key: name for key, (name, _) in STATE_SIZES.get(model.state_kind, {}).items()}
    tables = (
        (SIZES, True),
        (EXPERT_SIZES, model.experts),
        (GROUP_SIZES, model.expert_groups > 1),
        (LATENT_SIZES, model.attention == "mla"),
        (INDEX_SIZES, model.attention == "mla" and model.index_top_k),
        (states, True),
    )
    return {key: name for table, applies in tables if applies for key, name in table.items()}


def keys_without_flags(model: Model) -> list[str]:
    covered = {*_sizes(model), *SWITCHES, *_OTHER_KEYS.split()}
    kinds = {
        "attention": model.attention not in ("mha", "gqa", "mla"),
        "state_kind": model.state_kind not in ("none", "mamba2" if is_hybrid(model) else "gated_delta"),
    }
    lacking = [key for key in model.model_dump(exclude_defaults=True) if key not in covered or kinds.get(key)]
    return [f"model.{key}" for key in lacking]


def _listed(flags: list[bool]) -> str:
    return f"[{','.join(str(int(flag)) for flag in flags)}]"


def _layer_arguments(model: Model) -> dict[str, object]:
    if is_hybrid(model):
        return {"spec": "megatron.core.models.hybrid.hybrid_layer_specs hybrid_stack_spec"}
    routed, states = ([bool(layers_with(one, part)) for one in model.order] for part in ("experts", "state"))
    full_layers, count = model.layers - model.sliding_layers, model.layers
    windowed = [(layer + 1) * full_layers // count == layer * full_layers // count for layer in range(count)]
    return {
        "moe_layer_freq": any(routed) and not all(routed) and _listed(routed),
        "experimental_attention_variant": "gated_delta_net" if any(states) else model.index_top_k and "dsa",
        "linear_attention_freq": any(states) and _listed(states),
        "window_size": model.sliding_window and f"{model.sliding_window - 1},0",
        "window_attn_skip_freq": model.sliding_window and full_layers and _listed(windowed),
    }


def shape_flags(model: Model, seq_len: int) -> list[str]:
    """Each flag with its values. A hybrid's pattern is left out, as it also marks the pipeline's stages."""
    is_latent = model.attention == "mla"
    arguments: dict[str, object] = {
        **{name: getattr(model, key) for key, name in (_sizes(model) | SWITCHES).items()},
        "num_query_groups": model.kv_heads < model.heads and model.kv_heads,
        "group_query_attention": model.kv_heads < model.heads,
        "multi_latent_attention": is_latent,
        "qk_layernorm": model.qk_norm or is_latent,
        "untie_embeddings_and_output_weights": not model.tied_embeddings,
        "moe_router_score_function": model.routing_bias and "sigmoid",
        "moe_router_pre_softmax": model.top_k == 1 and not model.routing_bias,
        "position_embedding_type": "learned_absolute" if model.learned_positions else "rope",
        "max_position_embeddings": max(model.learned_positions, seq_len),
        "normalization": "RMSNorm",
        "disable_bias_linear": not model.expert_bias,
        **_layer_arguments(model),
    }
    return [
        f"--{name.replace('_', '-')}{'' if value is True else f' {value}'}"
        for name, value in arguments.items()
        if value
    ]
