"""The sizes of the dense MLP and of the experts, and which layers have experts."""

from rackcast.traces.hf.config import Config, Shape
from rackcast.traces.hf.families import ROUTING_BIASES, UNGATED_MLPS

_GPT2_MLP_RATIO = 4
_MLP_LAYER_TYPES = {"dense": False, "sparse": True, "moe": True, "hash_moe": True}
_SHARED_WIDTH_KEYS = (
    "shared_expert_intermediate_size",
    "moe_shared_expert_intermediate_size",
    "shared_intermediate_size",
    "share_expert_dim",
)


def _experts(config: Config) -> int:
    if config.family == "gemma4":
        return config.count("num_experts", default=0) * config.flag("enable_moe_block")
    return config.count("num_experts") if config.has("num_experts") else 0


def _listed_layers(config: Config) -> list[str]:
    """Step's may be one string, with commas."""
    given = config.get("moe_layers_enum")
    listed = given.split(",") if isinstance(given, str) else config.listed("moe_layers_enum")
    return [str(layer).strip() for layer in listed or config.listed("moe_layers")]


def routed_layers(config: Config, layers: int) -> list[bool]:
    """Whether each layer has experts."""
    if not _experts(config):
        return [False] * layers
    first, dense = config.count("first_k_dense_replace", default=0), config.listed("mlp_only_layers")
    last = layers if config.get("moe_layer_end_index") in (None, -1) else config.count("moe_layer_end_index")
    # These end each stretch with experts, and DeepSeek's `moe_layer_freq` starts it with them.
    ends = max(
        config.count("interleave_moe_layer_step", "decoder_sparse_step", "moe_layer_interval", default=1), 1
    )
    is_listed = isinstance(config.get("moe_layer_freq"), list)
    starts = 1 if is_listed else max(config.count("moe_layer_freq", default=1), 1)
    flags = config.each_layer("moe_layer_freq", {0: False, 1: True}, layers) if is_listed else []
    listed = _listed_layers(config)
    implied = [
        str(layer) in listed
        if listed
        else first <= layer <= last and layer % starts == 0 and (layer + 1) % ends == 0 and layer not in dense
        for layer in range(layers)
    ]
    return config.each_layer("mlp_layer_types", _MLP_LAYER_TYPES, layers) or flags or implied


def _dense_width(config: Config, hidden: int, experts: int) -> int:
    if config.family == "gpt2":
        return config.count("n_inner", default=_GPT2_MLP_RATIO * hidden)
    if config.family == "granitemoehybrid" and not experts:
        return config.count("shared_intermediate_size")
    if config.has("global_head_dim") and config.flag("use_double_wide_mlp"):
        doubled_share = config.count("num_kv_shared_layers", default=0) / config.count("num_hidden_layers")
        return round(config.count("intermediate_size") * (1 + doubled_share))
    own = (key for key in ("intermediate_size_mlp", "dense_intermediate_size") if config.has(key))
    if config.has("intermediate_size") and config.defaults["intermediate_size"] is None:
        return config.count("intermediate_size", "moe_intermediate_size")  # no layer is dense
    return config.count(next(own, "intermediate_size"))


def mlp(config: Config, hidden: int) -> Shape:
    experts = _experts(config)
    width = _dense_width(config, hidden, experts)
    dense = {"ffn_hidden": width, "gated_mlp": config.family not in UNGATED_MLPS}
    if not experts:
        return dense
    is_own = config.defaults.get("moe_intermediate_size") or config.family in ("deepseek", "gemma4")
    expert_width = config.count("moe_intermediate_size" if is_own else "intermediate_size")
    shared_width = config.count("n_shared_experts", default=0) * expert_width
    # Llama 4 has one shared expert. Gemma 4 keeps its dense MLP beside the experts.
    shared_width = {"llama4": expert_width, "gemma4": width}.get(config.family, shared_width)
    if not is_own and config.count("moe_intermediate_size", default=expert_width) != expert_width:
        raise config.wrong(
            "moe_intermediate_size", f"left out: {config.family} experts have intermediate_size"
        )
    return dense | {
        "experts": experts,
        "top_k": config.count("num_experts_per_tok"),
        "expert_bias": config.family == "gpt_oss",
        "routing_bias": config.family.startswith(ROUTING_BIASES),
        "expert_groups": max(config.count("n_group", default=1), 1),
        "groups_per_token": max(config.count("topk_group", default=1), 1),
        "expert_ffn_hidden": expert_width,
        "shared_expert_ffn_hidden": config.count(*_SHARED_WIDTH_KEYS, default=shared_width),
        "moe_latent": config.count("moe_latent_size", default=0) if config.has("moe_latent_size") else 0,
    }
