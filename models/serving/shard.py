"""What one rank of a replica holds."""

from dataclasses import dataclass
from math import ceil

from rackcast.models.errors import InputError
from rackcast.models.kernels import HALF_BYTES
from rackcast.models.specs.model import Model
from rackcast.models.specs.serving import Precision
from rackcast.models.units import GIB

ELEMENT_BYTES: dict[Precision, int] = {"bf16": 2, "fp16": 2, "fp8": 1}
RUNTIME_BYTES = GIB // 2  # assumed: the CUDA context and the libraries' buffers
LOGIT_BYTES = 4


@dataclass(frozen=True)
class Shard:
    """A model over `tp` GPUs. Its experts are dealt to `ep` groups of those, and sliced within each."""

    model: Model
    tp: int = 1
    ep: int = 1
    precision: Precision = "bf16"
    kv_dtype: Precision = "bf16"

    def __post_init__(self) -> None:
        model = self.model
        if model.heads % self.tp:
            raise InputError(
                f"tp={self.tp} must divide the {model.heads} heads of {model.name}. Lower plan.tp."
            )
        if self.ep > 1 and not model.experts:
            raise InputError(f"ep={self.ep} needs experts, and {model.name} is dense. Use plan.ep=1.")
        if self.tp % self.ep or model.experts % self.ep:
            raise InputError(
                f"ep={self.ep} must divide both tp={self.tp} and the {model.experts} experts of "
                f"{model.name}: a replica has tp GPUs, and its experts are spread over them. Try "
                f"plan.tp={self.ep}."
            )

    @property
    def weight_element_bytes(self) -> int:
        return ELEMENT_BYTES[self.precision]

    @property
    def kv_element_bytes(self) -> int:
        return ELEMENT_BYTES[self.kv_dtype]

    @property
    def kv_heads(self) -> int:
        """Heads are copied where there are fewer of them than ranks."""
        return ceil(self.model.kv_heads / self.tp)

    @property
    def kv_width(self) -> float:
        """Elements that a layer caches for a token. MLA keeps its whole latent on every rank."""
        model = self.model
        if model.is_mla:
            return model.kv_lora_rank + model.qk_rope_dim
        return model.key_value_width * self.kv_heads / model.kv_heads

    @property
    def kv_token_bytes(self) -> int:
        return ceil(self.model.layers * self.kv_width * self.kv_element_bytes)

    @property
    def weight_bytes(self) -> int:
        """The embedding and the output head stay in 16 bits, whatever the precision."""
        model = self.model
        embeddings = model.embedding_parameters * (1 if model.tied_embeddings else 2)
        copied = (
            model.layers * model.hidden * model.latent_width + model.moe_layers * model.hidden * model.experts
        )
        layers = (model.parameters - embeddings - copied) / self.tp + copied
        if not model.is_mla:
            layers += model.layers * model.hidden * (self.kv_width - model.key_value_width / self.tp)
        return ceil(layers * self.weight_element_bytes + embeddings / self.tp * HALF_BYTES)

    def reserve_bytes(self, token_budget: int, max_sequences: int) -> int:
        """Activations of the largest iteration: the residual stream, an MLP's inside, and the logits."""
        model = self.model
        routed = model.top_k * model.expert_ffn_hidden + model.shared_expert_ffn_hidden
        inner = model.mlp_matrices * max(routed, model.ffn_hidden if model.moe_layers < model.layers else 0)
        token_bytes = (4 * model.hidden + inner / self.tp) * HALF_BYTES
        logits_bytes = min(max_sequences, token_budget) * model.vocab * LOGIT_BYTES / self.tp
        return RUNTIME_BYTES + ceil(max(token_budget * token_bytes, logits_bytes))
