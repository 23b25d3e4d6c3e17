"""The shape of a transformer. `models.blocks` says what follows from it."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rackcast.models.specs.base import Count, CountOrZero, Spec, registered_in
from rackcast.models.specs.layer_order import LETTERS, even_order, has_neighbours_with, layers_with

MAX_LAYERS = 10_000
WeightType = Literal["bf16", "fp16", "fp8", "int4", "mxfp4", "nvfp4"]
StateKind = Literal["none", "mamba2", "gated_delta", "kimi_delta"]
Quantized = Literal["all", "mlp", "experts"]


class Model(Spec):
    name: str = Field("custom", description="Label in results.")
    layers: Annotated[Count, Field(le=MAX_LAYERS)] = Field(description="Transformer layers.")
    hidden: Count = Field(description="Width of the residual stream.")
    ffn_hidden: Count = Field(description="Inner width of a dense MLP.")
    heads: Count = Field(description="Query heads.")
    kv_heads: Count = Field(description="Key/value heads.")
    head_dim: Count = Field(description="Size of a head (MLA uses the `qk_*` and `v_head_dim` keys).")
    vocab: Count = Field(description="Vocabulary size.")
    gated_mlp: bool = Field(True, description="Three matrices in an MLP (SwiGLU) instead of two.")
    tied_embeddings: bool = Field(False, description="The output head reuses the embedding.")
    learned_positions: CountOrZero = Field(0, description="Rows of a learned position embedding.")
    experts: CountOrZero = Field(0, description="Routed experts in an MoE layer; 0 for a dense model.")
    top_k: CountOrZero = Field(0, description="Experts that each token visits.")
    routing_bias: bool = Field(
        False, description="A bias for each expert evens out their loads, as in DeepSeek-V3."
    )
    expert_bias: bool = Field(False, description="The experts' projections have biases, as in gpt-oss.")
    expert_groups: Count = Field(1, description="Groups of neighbouring experts, for group-limited routing.")
    groups_per_token: Count = Field(1, description="How many of them hold all of a token's experts.")
    expert_ffn_hidden: CountOrZero = Field(0, description="Inner width of a routed expert.")
    shared_expert_ffn_hidden: CountOrZero = Field(0, description="Inner width of all shared experts.")
    moe_latent: CountOrZero = Field(0, description="Width that routed experts work in; 0 for `hidden`.")
    dense_layers: CountOrZero = Field(0, description="Leading dense layers of an MoE model.")
    attention: Annotated[str, registered_in("rackcast.models.blocks")] = Field(
        "gqa", description="Kind of attention: `mha`, `gqa`, `mla` or DeepSeek-V4's `compressed`."
    )
    q_lora_rank: CountOrZero = Field(0, description="MLA and `compressed`: query bottleneck; 0 for none.")
    kv_lora_rank: CountOrZero = Field(0, description="MLA: width of the cached latent.")
    qk_rope_dim: CountOrZero = Field(0, description="MLA: rotary part of a query or key head.")
    qk_nope_dim: CountOrZero = Field(0, description="MLA: the rest of a query or key head.")
    v_head_dim: CountOrZero = Field(0, description="Size of a value head; 0 for that of a key head.")
    sliding_window: CountOrZero = Field(0, description="Tokens that a sliding-window layer sees.")
    sliding_layers: CountOrZero = Field(0, description="How many layers use the window.")
    global_head_dim: CountOrZero = Field(0, description="Head size of the other layers, if it differs.")
    global_kv_heads: CountOrZero = Field(0, description="Their key/value heads, if that differs.")
    global_heads: CountOrZero = Field(0, description="Their query heads, if that differs.")
    keys_are_values: bool = Field(False, description="In those layers one matrix makes keys and values.")
    qk_norm: bool = Field(False, description="Queries and keys are normalised before attention.")
    shared_kv_layers: CountOrZero = Field(0, description="Layers that reuse earlier layers' keys and values.")
    layer_embedding: CountOrZero = Field(0, description="Width of each layer's own embedding; 0 for none.")
    output_gate: bool = Field(False, description="Attention's output is gated by one more projection.")
    index_top_k: CountOrZero = Field(0, description="Sparse attention: keys that the indexer picks.")
    index_heads: CountOrZero = Field(0, description="Heads of the indexer that picks them.")
    index_head_dim: CountOrZero = Field(0, description="Size of those heads.")
    sparse_layers: CountOrZero = Field(
        0, description="How many layers are sparse; 0 for all without a window."
    )
    index_layers: CountOrZero = Field(0, description="How many of them have their own indexer; 0 for all.")
    sparse_compression: Count = Field(1, description="Tokens that the indexer pools into one key.")
    compressed_layers: CountOrZero = Field(0, description="`compressed`: layers that read all their keys.")
    compression: Count = Field(1, description="`compressed`: tokens in one key of those layers.")
    output_groups: Count = Field(1, description="`compressed`: groups of heads in the output projection.")
    output_rank: CountOrZero = Field(0, description="`compressed`: the width that each is reduced to.")
    residual_streams: Count = Field(1, description="Copies of the residual stream (hyper-connections).")
    residual_rank: CountOrZero = Field(0, description="Bottleneck of their mixing; 0 for a weight a stream.")
    state_kind: StateKind = Field(
        "none",
        description="What stands for attention in state layers: `mamba2`, `gated_delta` or `kimi_delta`.",
    )
    state_layers: CountOrZero = Field(0, description="How many layers keep a state instead of keys.")
    state_key_heads: CountOrZero = Field(0, description="Their key heads (Mamba's groups).")
    state_value_heads: CountOrZero = Field(0, description="Their value heads (Mamba's heads).")
    state_key_dim: CountOrZero = Field(0, description="Size of a key head (Mamba's state size).")
    state_value_dim: CountOrZero = Field(0, description="Size of a value head.")
    conv_kernel: CountOrZero = Field(0, description="Tokens in their short convolution.")
    full_rank_gate: bool = Field(False, description="`kimi_delta`: one whole matrix makes the output gate.")
    state_dtype: Literal["fp32", "bf16", "fp16"] = Field("fp32", description="Type of a served state.")
    attention_layers: CountOrZero = Field(
        0,
        description="Layers with attention; 0 for all but the state layers. If fewer, a layer is one block.",
    )
    layer_pattern: str = Field(
        "",
        description="A letter for each layer. `D` is attention and a dense MLP, `R` attention and experts; "
        "`d` and `r` have a state instead. One block alone is `*` (attention), `M` (state), `-` (MLP) or `E` "
        "(experts). If empty, dense layers lead and attention is spread evenly.",
    )
    mtp_layers: CountOrZero = Field(0, description="Multi-token prediction depths in its pre-training.")
    max_context: CountOrZero = Field(0, description="The longest sequence that it is made for; 0 if unknown.")
    weight_dtype: WeightType = Field("bf16", description="The type that it ships in, and so is served in.")
    quantized: Quantized = Field(
        "all", description="The layers' weights that have that type: `all`, `mlp` or the routed `experts`."
    )
    other_dtype: Literal["bf16", "fp8"] = Field("bf16", description="The type of the layers' other weights.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        for rules in (self._order_rules, self._expert_rules, self._attention_rules, self._state_rules):
            for holds, message in rules():
                if not holds:
                    raise ValueError(message)
        return self

    def _at_most(self, key: str, most: int, of: str = "layers") -> tuple[bool, str]:
        return getattr(self, key) <= most, f"{key}={getattr(self, key)} can be at most {of}={most}"

    def _needs(self, applies: object, subject: str, *keys: str) -> tuple[bool, str]:
        listed = f"{', '.join(keys[:-1])} and {keys[-1]}" if keys[1:] else keys[0]
        return not applies or all(getattr(self, key) for key in keys), f"{subject} needs {listed}"

    def _order_rules(self) -> Iterator[tuple[object, str]]:
        yield self._at_most("state_layers", self.layers)
        yield self._at_most("attention_layers", self.layers - self.state_layers, "layers - state_layers")
        if self.experts:
            yield self._at_most("dense_layers", self.layers)
        if not (given := self.layer_pattern):
            return
        yield set(given) <= {*LETTERS.values()}, f"layer_pattern's letters are {' '.join(LETTERS.values())}"
        yield len(given) == self.layers, f"layer_pattern has {len(given)} letters, but layers={self.layers}"
        yield self._needs(self.moe_layers, "a layer_pattern with E, R or r", "experts")
        counted = {"state_layers": layers_with(given, "state"), "attention_layers": self.attending_layers}
        for key, count in (
            counted | ({"dense_layers": layers_with(given, "mlp")} if self.experts else {})
        ).items():
            yield (
                getattr(self, key) in (0, count),
                f"{key}={getattr(self, key)}, but layer_pattern has {count}",
            )

    def _expert_rules(self) -> Iterator[tuple[object, str]]:
        yield (
            not self.experts or 1 <= self.top_k <= self.experts,
            f"top_k={self.top_k} must be between 1 and experts={self.experts}",
        )
        yield self._at_most("groups_per_token", self.expert_groups, "expert_groups")
        yield self._needs(self.experts, "an MoE model", "expert_ffn_hidden")

    def _attention_rules(self) -> Iterator[tuple[object, str]]:
        layers, is_compressed = self.attending_layers, self.attention == "compressed"
        yield self.heads % self.kv_heads == 0, f"kv_heads={self.kv_heads} must divide heads={self.heads}"
        yield self._at_most(
            "sliding_layers", layers, "layers" if layers == self.layers else "attention_layers"
        )
        yield not self.sliding_layers or self.sliding_window, "sliding_layers needs a sliding_window"
        yield self._needs(self.sliding_window, "sliding_window", "sliding_layers")
        yield self._needs(
            self.attention == "mla", "attention=mla", "kv_lora_rank", "qk_nope_dim", "v_head_dim"
        )
        yield self._needs(
            is_compressed, "attention=compressed", "q_lora_rank", "output_rank", "sliding_window"
        )
        is_sparse = self.index_top_k or self.index_heads or self.sparse_layers
        yield self._needs(is_sparse, "sparse attention", "index_top_k", "index_heads", "index_head_dim")
        yield self._at_most("shared_kv_layers", max(layers - 1, 0), "all attention layers but one")
        yield (
            not self.shared_kv_layers or self.attention in ("mha", "gqa"),
            "shared_kv_layers needs attention=mha or gqa",
        )
        yield self._at_most("compressed_layers", layers, "attention_layers")
        yield self._at_most("sparse_layers", self._layers_left_for_sparse, "the other attention layers")
        yield self._at_most("index_layers", self.selecting_layers, "sparse_layers")

    def _state_rules(self) -> Iterator[tuple[object, str]]:
        has_state = layers_with(self.order, "state") > 0
        yield not has_state or self.state_kind != "none", "state layers need a state_kind"
        yield has_state or self.state_kind == "none", "state_kind needs state_layers"
        sizes = ("state_key_heads", "state_value_heads", "state_key_dim", "state_value_dim")
        yield self._needs(has_state, f"state_kind={self.state_kind}", *sizes)

    @property
    def order(self) -> str:
        """`layer_pattern`, or the one that the counts imply."""
        return self.layer_pattern or even_order(
            self.layers,
            self.attention_layers or self.layers - self.state_layers,
            self.state_layers,
            self.dense_layers if self.experts else self.layers,
        )

    @property
    def moe_layers(self) -> int:
        return layers_with(self.order, "experts")

    @property
    def experts_alternate(self) -> bool:
        """Whether there are layers with experts, and no two of them are neighbours."""
        return self.moe_layers > 0 and not has_neighbours_with(self.order, "experts")

    @property
    def attending_layers(self) -> int:
        """`attention_layers`, worked out."""
        return layers_with(self.order, "attention")

    @property
    def _layers_left_for_sparse(self) -> int:
        is_compressed = self.attention == "compressed"
        return self.attending_layers - (self.compressed_layers if is_compressed else self.sliding_layers)

    @property
    def selecting_layers(self) -> int:
        """`sparse_layers`, worked out."""
        return self.sparse_layers or (self._layers_left_for_sparse if self.index_top_k else 0)

    @property
    def sliding_share(self) -> float:
        """Of the attention layers, as are the next four."""
        return self.sliding_layers / max(self.attending_layers, 1)

    @property
    def sparse_share(self) -> float:
        return self.selecting_layers / max(self.attending_layers, 1)

    @property
    def index_share(self) -> float:
        return (self.index_layers or self.selecting_layers) / max(self.attending_layers, 1)

    @property
    def compressed_share(self) -> float:
        return self.compressed_layers / max(self.attending_layers, 1)

    @property
    def own_kv_share(self) -> float:
        return 1 - self.shared_kv_layers / max(self.attending_layers, 1)

    @property
    def sparse_reach(self) -> int:
        """The tokens that the picked keys stand for."""
        return self.index_top_k * self.sparse_compression

    @property
    def residual_width(self) -> int:
        """What passes from one layer to the next."""
        return self.hidden * self.residual_streams

    @property
    def mlp_matrices(self) -> int:
        return 3 if self.gated_mlp else 2

    @property
    def embedding_parameters(self) -> int:
        return self.vocab * self.hidden

    @property
    def end_parameters(self) -> int:
        """The weights outside the layers: the embedding, any learned positions, and the output head."""
        return self.embedding_parameters * (2 - self.tied_embeddings) + self.learned_positions * self.hidden
