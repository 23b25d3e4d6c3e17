"""What a block says of itself, and the kernels that blocks are built from."""

from abc import ABC
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from rackcast.models import kernels
from rackcast.models.blocks.exchanges import LayerCollective, TensorParallel
from rackcast.models.columns import Additive, Array, Columns, Values, in_any_row
from rackcast.models.kernels import HALF_BYTES, Device, KernelCost
from rackcast.models.parallel.runs import Runs, cached_on_runs
from rackcast.models.parallel.shard import ModelShard, Part
from rackcast.models.specs.layer_order import kinds_with
from rackcast.models.specs.model import Model

ModelShape: TypeAlias = Model | Columns  # one model, or a column of them
BACKWARD_TRAFFIC = 1.5  # a backward kernel reads the gradient and the saved input, and writes a gradient
NOTHING = KernelCost()
NF4_BYTES = 4.127 / 8  # with its doubly quantised scales (Dettmers et al., 2023)
UNPACKING_PASSES = 2  # assumed: bitsandbytes looks up each weight, at half the memory's rate
# Counted from PyTorch's eager kernels, which move 3 times a fused dense layer's bytes: 3.8 times in a norm
# with its residual, 8 in a norm alone, 5 in a rotation, 1.8 in a gated activation and 2.2 in routing.
EAGER_NORMS, EAGER_NORM, EAGER_ROTATION, EAGER_ACTIVATION, EAGER_ROUTING = 1.4, 3.5, 2.0, 0.4, 0.6
AUTOCAST_BYTES = 6  # an fp32 value read, and a 16-bit one written


class Weights(NamedTuple):
    part: Part
    parameters: Values
    slices: Values = 1  # GPUs that split them
    used_share: Values = 1.0  # of them, what one token is multiplied by


class Projection(NamedTuple):
    """A weight matrix that LoRA can adapt, whole. `other` is adapted only under `all_linear`."""

    role: Literal["query", "key", "value", "output", "other"]
    inputs: Values
    outputs: Values
    copies: Values = 1  # that read the same input
    visits: Values = 1  # by one token


@dataclass(frozen=True)
class Kernels(Additive):
    """The kernels of a block, by class and pass."""

    gemm: KernelCost = NOTHING
    input_gradient: KernelCost = NOTHING
    weight_gradient: KernelCost = NOTHING
    attention: KernelCost = NOTHING
    attention_backward: KernelCost = NOTHING
    elementwise: KernelCost = NOTHING
    elementwise_backward: KernelCost = NOTHING

    # Most blocks have only some of the classes, and arithmetic on the others would be most of the work.
    def __add__(self, other: "Kernels") -> "Kernels":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Kernels(*[b if a is NOTHING else a if b is NOTHING else a + b for a, b in pairs])

    def __mul__(self, count: Values) -> "Kernels":
        if np.ndim(count) == 0 and count == 1:
            return self
        return Kernels(*[one if one is NOTHING else one * count for one in vars(self).values()])

    def of_mean_gpu(self, share: Array) -> "Kernels":
        """The busiest GPU's time, with the work that draws power cut to the mean GPU's `share` of it."""
        costs = {name: one for name, one in vars(self).items() if one is not NOTHING}
        return Kernels(
            **{
                name: replace(x, flops=x.flops * share, hbm_bytes=x.hbm_bytes * share)
                for name, x in costs.items()
            }
        )


@dataclass(frozen=True)
class Saved(Additive):
    """What one microbatch leaves on one GPU for the backward pass, by how dear it is to make again."""

    product_bytes: Values = 0.0  # inputs and outputs of matrix products
    cheap_bytes: Values = 0.0  # outputs of norms and activations
    score_bytes: Values = 0.0  # of attention without FlashAttention
    mask_bytes: Values = 0.0  # of dropout
    alternate_bytes: Values = 0.0  # all that is kept if every other product is
    gradient_bytes: Values = 0.0  # held besides, during its own backward pass
    up_projection_bytes: Values = 0.0  # the part of product_bytes that is expanded from latents
    weight_input_bytes: Values = 0.0  # the part of the whole that only a weight's gradient needs
    shared_expert_bytes: Values = 0.0  # the shared experts' part of the whole

    @property
    def whole_bytes(self) -> Values:
        return self.product_bytes + self.cheap_bytes + self.score_bytes + self.mask_bytes


@dataclass(frozen=True)
class Products(Additive):
    """Multiplications for each token in the forward GEMMs, and those that recomputation singles out."""

    whole: Values = 0.0
    alternate: Values = 0.0  # repeated when every other product is kept
    last: Values = 0.0  # of a layer, where the backward pass needs nothing that it makes
    up_projection: Values = 0.0  # from latents
    shared_experts: Values = 0.0


class Block(ABC):
    """A part of a layer. A method's default is to have or cost nothing.

    In training its methods see a table of plans and one microbatch on one GPU. In serving they see one rank
    of a replica, and arrays of iteration sizes.
    """

    place: int  # in a layer
    layer_kinds: tuple[str, ...] = kinds_with("attention")
    mixer_names: tuple[str, ...] = ()  # the values of `model.attention` that choose it
    module = ""  # its name in `plan.recompute_modules`
    is_routed = False  # it sends tokens to experts
    served_all_reduces = 1  # of its output, in an iteration

    def is_in(self, model: ModelShape) -> Values:
        return np.logical_or.reduce([model.attention == name for name in self.mixer_names] or [True])

    def weights(self, model: ModelShape, tp: Values = 1, expert_slices: Values = 1) -> list[Weights]:
        return []

    def projections(self, model: ModelShape) -> list[Projection]:
        return []

    def context_multiplies(self, model: ModelShape, seq_len: Array) -> Values:
        """For each token, those with other tokens and not with weights."""
        return 0.0

    def kernels(self, runs: Runs) -> Kernels:
        return Kernels()

    def exchanges(self, runs: Runs, tp: TensorParallel) -> list[LayerCollective]:
        return []

    def saved(self, runs: Runs) -> Saved:
        return Saved()

    def products(self, model: ModelShape) -> Products:
        return Products(sum(one.parameters * one.used_share for one in self.weights(model)))

    def served_kernels(self, device: Device, shard: ModelShard, tokens: Array) -> KernelCost:
        """The kernels that depend only on an iteration's count of tokens."""
        return NOTHING

    def expert_kernels(self, device: Device, shard: ModelShard, tokens: Array) -> KernelCost:
        return NOTHING

    def prefill_kernels(
        self, device: Device, shard: ModelShard, prompts: Array, tokens: Values
    ) -> KernelCost:
        return NOTHING

    def prompt_token_kernels(self, device: Device, shard: ModelShard, tokens: Array) -> KernelCost:
        """The part of a prefill that costs the same for each token, however long the prompt."""
        return NOTHING

    def decode_kernels(
        self, device: Device, shard: ModelShard, sequences: Array, context: Values
    ) -> KernelCost:
        return NOTHING

    def cached_width(self, shard: ModelShard) -> float:
        """Elements that a rank keeps for each token of a request."""
        return 0.0

    def state_bytes(self, shard: ModelShard) -> float:
        """What a rank keeps for a request, however long it is."""
        return 0.0

    def inner_width(self, shard: ModelShard) -> float:
        """Elements that a rank holds for each token while the block runs."""
        return 0.0


def pointwise(
    runs: Runs, elements: Array, launches: Values, passes: Values | None = None, eager: float = 1.0
) -> Kernels:
    """Memory-bound work whose fused forward pass moves `elements` 16-bit values.

    `eager` is what it adds without fusion, over what a dense layer's mean kernel does.
    """
    unfused = np.where(runs.software.is_fused, 1.0, 1 + eager * (runs.shared.eager_passes - 1))
    passes = runs.profile.elementwise_passes if passes is None else passes
    forward = kernels.elementwise(runs.device, elements * HALF_BYTES * passes * unfused, launches)
    return Kernels(elementwise=forward, elementwise_backward=forward * BACKWARD_TRAFFIC)


@cached_on_runs
def _recipe_costs(runs: Runs) -> tuple[Values, Values]:
    """GEMM time and cast traffic, over the kernel fit's with one scale for each tensor."""
    recipe, shared = runs.workload.recipe, runs.shared
    is_narrow = runs.workload.gemm_element_bytes < HALF_BYTES
    narrow = (
        np.where(is_narrow, runs.architecture.low_precision_slowdown, 1.0) if in_any_row(is_narrow) else 1.0
    )
    if np.all((recipe == "none") | (recipe == "tensorwise")):
        return narrow, 1.0
    recipes = [recipe == name for name in ("rowwise", "blockwise", "mxfp8", "nvfp4")]
    slowdowns: list[Values] = [shared.rowwise_slowdown, shared.blockwise_slowdown, 1.0, shared.nvfp4_slowdown]
    casts = [*[shared.two_way_cast_ratio] * 3, shared.nvfp4_cast_ratio]
    return narrow * np.select(recipes, slowdowns, 1.0), np.select(recipes, casts, 1.0)


def _weight_casts(runs: Runs, weights: Values, is_trained: Array, is_packed: Array) -> KernelCost:
    """A 16-bit copy of a weight that is stored in 4 bits or in 32. Each pass makes one, or undoes one."""
    is_wide = is_trained & (runs.software.weights == "fp32")
    size_bytes = is_packed * (NF4_BYTES + HALF_BYTES) * UNPACKING_PASSES + is_wide * AUTOCAST_BYTES
    return kernels.elementwise(runs.device, weights * size_bytes, 2 * is_packed + is_wide)


def linear(
    runs: Runs,
    tokens: Array,
    inputs: Values,
    outputs: Values,
    *,
    groups: Values = 1,
    half_precision: bool = False,
    cast_shares: tuple[Values, Values] = (1.0, 1.0),
    is_adapter: bool = False,
) -> Kernels:
    """A projection's three GEMMs, the casts that feed them, and the accumulation of its gradient.

    A GPU casts only `cast_shares` of the input and of the output's gradient, where it gathers the rest.
    A frozen weight has no gradient, and so two GEMMs.
    """
    device, workload = runs.device, runs.workload
    element_bytes = HALF_BYTES if half_precision else workload.gemm_element_bytes
    slowdown, cast_ratio = (1.0, 1.0) if half_precision else _recipe_costs(runs)
    is_trained = is_adapter | ~workload.has_adapters

    def product(m: Values, n: Values, k: Values) -> KernelCost:
        cost = kernels.gemm(device, m, n, k, element_bytes, groups=groups, casts_input=False)
        return cost.slowed(slowdown) if in_any_row(slowdown != 1) else cost

    is_cast, weights = element_bytes < HALF_BYTES, groups * inputs * outputs
    # Each cast also writes a transposed copy, for the weight gradient.
    cast_bytes = is_cast * (device.rates.cast_bytes + is_trained) * runs.shared.cast_passes * cast_ratio
    input_bytes = groups * tokens * inputs * (cast_bytes * cast_shares[0])
    gradient_bytes = groups * tokens * outputs * (cast_bytes * cast_shares[1])
    accumulated_bytes = weights * (is_trained * runs.software.accumulation_traffic_bytes)
    block = Kernels(
        gemm=product(tokens, outputs, inputs),
        input_gradient=product(tokens, inputs, outputs),
        weight_gradient=product(outputs, inputs, tokens),
        elementwise=kernels.elementwise(device, input_bytes, is_cast),
        elementwise_backward=kernels.elementwise(device, gradient_bytes + accumulated_bytes, is_cast),
    )
    if not np.all(is_trained):
        block = replace(block, weight_gradient=block.weight_gradient * is_trained)
    is_packed = (workload.training_mode == "qlora") & (not half_precision)
    if in_any_row(is_packed | (runs.software.weights == "fp32")):
        casts = _weight_casts(runs, weights, is_trained, is_packed)
        block += Kernels(elementwise=casts, elementwise_backward=casts)
    return block


def served_linear(device: Device, shard: ModelShard, part: Part) -> Callable[..., KernelCost]:
    """`gemm`, on this part's weights as they are stored and multiplied."""
    element_bytes = shard.arithmetic_bytes(device, part)
    return partial(kernels.gemm, device, element_bytes=element_bytes, weight_bytes=shard.stored_bytes(part))
