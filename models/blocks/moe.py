"""A mixture of experts: the router, the routed experts and the shared ones."""

from dataclasses import replace

import numpy as np

from rackcast.models import kernels
from rackcast.models.blocks.base import (
    EAGER_ROUTING,
    Block,
    Kernels,
    ModelShape,
    Products,
    Projection,
    Saved,
    Weights,
    linear,
    pointwise,
    served_linear,
)
from rackcast.models.blocks.exchanges import LayerCollective, TensorParallel, priced
from rackcast.models.blocks.mlp import mlp_kernels, mlp_projections, mlp_saved, served_mlp
from rackcast.models.columns import Array, Values, in_any_row
from rackcast.models.kernels import HALF_BYTES, Device, KernelCost
from rackcast.models.network.routes import Group
from rackcast.models.parallel.runs import Runs
from rackcast.models.parallel.shard import ModelShard
from rackcast.models.specs.layer_order import kinds_with

# Assumed: kernels for the router's softmax, top-k, counts, sorts and balancing loss.
TRAINING_ROUTING_LAUNCHES = 12
# Top-k, sorting by expert, the activation and the weighted sum.
SERVING_ROUTING_LAUNCHES = 4
# Assumed: a copy for every eighth expert, as DeepSeek deploys, leaves a third of the skew.
REDUNDANCY_RELIEF = 16
# For each expert's slice, autograd zeroes a whole gradient, adds it to the sum, and clones another.
SLICE_GRADIENT_PASSES = 6
# Megatron weights each expert's bias by the router in fp32, adds it, joins the experts and casts back.
# Each pass moves so many bytes for an element of the output, in so many kernels for an expert.
BIAS_FORWARD, BIAS_BACKWARD = (28, 2), (40, 5)


def expected_maximum(samples: Values) -> Array:
    """About how many deviations above the mean the largest of so many normal samples lies."""
    return np.sqrt(2 * np.log(samples))


def _skew(model: ModelShape, parts: Values, load_cv: Values) -> Array:
    """Tokens in the fullest of so many equal parts of the experts, over the mean."""
    part_cv = load_cv * np.sqrt((parts - 1) / model.experts)
    # A token visits an expert at most once, which bounds the load of a part.
    most = np.minimum(parts, model.experts / model.top_k)
    return np.minimum(1 + part_cv * expected_maximum(parts), most)


def _fullest(runs: Runs, parts: Array, fitted_cv: Array) -> Array:
    workload = runs.workload
    load_cv = np.where(np.isnan(workload.expert_load_cv), fitted_cv, workload.expert_load_cv)
    return _skew(runs.model, parts, workload.is_dropless * load_cv)


def imbalance(runs: Runs) -> Array:
    """Tokens on the busiest expert-parallel rank, over the mean. The others wait for it."""
    fitted_cv = np.where(runs.model.routing_bias, runs.shared.biased_load_cv, runs.shared.expert_load_cv)
    return _fullest(runs, runs.plan.ep, fitted_cv)


def padding(runs: Runs) -> Values:
    """The rows that the busiest GPU's experts multiply, over its tokens."""
    if not in_any_row(runs.software.pads_experts):
        return 1.0
    fullest = _fullest(runs, runs.model.experts, runs.shared.padded_load_cv)
    return np.where(runs.software.pads_experts, fullest / imbalance(runs), 1.0)


def served_imbalance(shard: ModelShard) -> Array:
    """Redundant experts take tokens off the busiest ones."""
    relief = 1 + REDUNDANCY_RELIEF * shard.redundant_experts / shard.model.experts
    return _skew(shard.model, shard.ep, shard.expert_load_cv / relief)


def sends_once_per_place(runs: Runs) -> Array:
    """Whether a DeepEP-style dispatcher runs. Megatron's can't pad experts to a fixed capacity."""
    return (runs.software.dispatcher != "all_to_all") & (runs.workload.routing != "token_drop")


def _sorted_copies(runs: Runs) -> Array:
    """Tokens are sorted by destination, then by expert, and back. DeepEP does the first sort as it sends."""
    return np.where(sends_once_per_place(runs), 2, 4)


def places_visited(model: ModelShape, places: Values) -> Array:
    """Over how many of so many equal parts of the experts a token's choices spread, on average."""
    # Group-limited routing closes a place to a token when it passes over every group there.
    groups_in_place = np.maximum(model.expert_groups / places, 1)
    closed_share = (1 - model.groups_per_token / model.expert_groups) ** groups_in_place
    open_places = np.maximum(places * (1 - closed_share), 1)
    return open_places * (1 - (1 - 1 / open_places) ** model.top_k)


def routed_tokens(runs: Runs) -> Array:
    """Token copies that the busiest GPU receives for its experts, before expert slices share theirs."""
    return runs.tokens / runs.plan.tp * runs.model.top_k * imbalance(runs) * runs.expert_load


def routed_hidden(model: ModelShape) -> Array:
    """The width of a token as the routed experts get it."""
    return np.where(model.moe_latent > 0, model.moe_latent, model.hidden)


def reads_counts_back(runs: Runs) -> Array:
    """Whether the CPU must wait to learn how many tokens each expert has. Padded experts' are known."""
    software = runs.software
    is_on_gpu = (software.dispatcher == "hybrid_ep") | (software.cuda_graphs == "full")
    return ~is_on_gpu & (runs.workload.routing != "token_drop")


def _all_to_all_bytes(runs: Runs, group: Group) -> Array:
    """DeepEP sends a token once to each place that needs it, however many of its experts are there."""
    places: Array = np.where(group.domains > 1, group.domains, group.ranks)
    distinct_share = places_visited(runs.model, places) / runs.model.top_k
    share = np.where(sends_once_per_place(runs), distinct_share, 1.0)
    return routed_tokens(runs) * routed_hidden(runs.model) * HALF_BYTES * share


def _biases(runs: Runs, elements: Array, looped_launches: Array) -> Kernels:
    """No grouped GEMM adds its experts' output biases, since the router's weights scale them."""
    forward, backward = (
        kernels.elementwise(runs.device, elements * size_bytes) + KernelCost(launches=count * looped_launches)
        for size_bytes, count in (BIAS_FORWARD, BIAS_BACKWARD)
    )
    return Kernels(elementwise=forward, elementwise_backward=backward)


def experts_read(experts: int, top_k: int, tokens: Array, load_cv: float = 0.0) -> Array:
    """How many experts so many tokens visit between them, if popularity is gamma-distributed."""
    # The first token visits exactly top_k. Each later one misses an average expert at this rate.
    visits = -np.log(max(1 - top_k / experts, kernels.TINY)) * (tokens - 1)
    missed = (1 + load_cv**2 * visits) ** (-1 / load_cv**2) if load_cv else np.exp(-visits)
    return experts - (experts - top_k) * missed


def _visited_width(model: ModelShape) -> Values:
    return model.top_k * model.expert_ffn_hidden + model.shared_expert_ffn_hidden


class Moe(Block):
    place, layer_kinds, is_routed, module = 11, kinds_with("experts"), True, "moe"

    def is_in(self, model: ModelShape) -> Values:
        return np.greater(model.moe_layers, 0)

    def weights(self, model: ModelShape, tp: Values = 1, expert_slices: Values = 1) -> list[Weights]:
        depth = model.mlp_matrices * model.hidden
        return [
            Weights(
                "experts",
                model.experts * model.mlp_matrices * routed_hidden(model) * model.expert_ffn_hidden,
                expert_slices,
                model.top_k / model.experts,
            ),
            Weights("mlp", depth * model.shared_expert_ffn_hidden, tp),
            Weights("router", model.hidden * (model.experts + 2 * model.moe_latent)),
        ]

    def projections(self, model: ModelShape) -> list[Projection]:
        """A GPU's routed experts share their adapters, as in Megatron-Bridge."""
        routed = mlp_projections(model, routed_hidden(model), model.expert_ffn_hidden, model.top_k)
        return routed + mlp_projections(model, model.hidden, model.shared_expert_ffn_hidden)

    def kernels(self, runs: Runs) -> Kernels:
        model, plan = runs.model, runs.plan
        local_experts = model.experts / plan.ep
        routed = np.maximum(routed_tokens(runs), 1)
        hidden, width = routed_hidden(model), model.expert_ffn_hidden / plan.etp
        rows = routed * padding(runs) * plan.etp / local_experts
        experts = mlp_kernels(runs, rows, hidden, width, local_experts)
        # Libraries loop over the experts in C++, for each of the two projections, and plain code in Python.
        launches = np.where(runs.software.has_grouped_gemm, runs.shared.expert_launches, 1.0)
        looping = KernelCost(launches=2 * local_experts * launches)
        grouped = {
            name: getattr(experts, name).slowed(runs.shared.expert_slowdown) + looping
            for name in ("gemm", "input_gradient", "weight_gradient")
        }
        grouped["weight_gradient"] *= ~runs.workload.has_adapters
        router = linear(runs, runs.tokens / plan.tp, model.hidden, model.experts, half_precision=True)
        moved = 2 * _sorted_copies(runs) * routed * plan.etp * hidden
        routing = pointwise(
            runs, moved, TRAINING_ROUTING_LAUNCHES, runs.shared.routing_passes, eager=EAGER_ROUTING
        )
        if in_any_row(model.expert_bias):
            routing += _biases(runs, routed * plan.etp * hidden, local_experts * launches) * model.expert_bias
        block = (replace(experts, **grouped) + routing).of_mean_gpu(1 / imbalance(runs)) + router
        if in_any_row(runs.software.pads_experts):
            sliced_bytes = SLICE_GRADIENT_PASSES * routed * (1 + padding(runs)) * hidden * HALF_BYTES
            copies = kernels.elementwise(runs.device, sliced_bytes, SLICE_GRADIENT_PASSES)
            block += Kernels(elementwise_backward=copies * (local_experts * runs.software.pads_experts))
        if in_any_row(model.shared_expert_ffn_hidden):
            shared_width = np.maximum(model.shared_expert_ffn_hidden / plan.tp, 1)
            block += mlp_kernels(runs, runs.tokens, model.hidden, shared_width) * (
                model.shared_expert_ffn_hidden > 0
            )
        if in_any_row(model.moe_latent):
            own = runs.tokens / plan.tp
            latent = linear(runs, own, model.hidden, hidden) + linear(runs, own, hidden, model.hidden)
            block += latent * (model.moe_latent > 0)
        return block

    def exchanges(self, runs: Runs, tp: TensorParallel) -> list[LayerCollective]:
        """Dispatch and combine in each pass, and the slices of an expert sharing their tokens."""
        plan, group = runs.plan, runs.mesh.group("ep")
        share = runs.shared.ep_hidden_share * plan.ep_overlap
        exchanges = [
            priced(runs, "ep", "all_to_all", _all_to_all_bytes(runs, group), group).called(2, 2, share)
        ]
        if in_any_row(plan.etp > 1):
            size_bytes, slices = (
                routed_tokens(runs) * plan.etp * routed_hidden(runs.model) * HALF_BYTES,
                runs.mesh.group("etp"),
            )
            kinds = ("all_gather", "reduce_scatter")
            exchanges += [priced(runs, "ep", kind, size_bytes, slices).called(1, 1, share) for kind in kinds]
        # Routed experts take each rank's own tokens. Shared experts or unsplit tokens need TP's collectives.
        needs_tp = 1 * ((runs.model.shared_expert_ffn_hidden > 0) | ~plan.sequence_parallel)
        return exchanges + tp.entering(needs_tp) + tp.leaving(needs_tp)

    def saved(self, runs: Runs) -> Saved:
        model, plan, busiest = runs.model, runs.plan, imbalance(runs)
        # Each layer has its own busiest rank, so over a stage's layers a GPU's loads even out.
        held_load = 1 + (busiest - 1) / np.sqrt(np.maximum(model.moe_layers / plan.pp, 1))
        routed = routed_tokens(runs) * padding(runs) * held_load / busiest
        elements = routed * plan.etp * routed_hidden(model)
        input_bytes = elements * runs.workload.gemm_element_bytes
        shared = mlp_saved(runs, runs.tokens * model.shared_expert_ffn_hidden / plan.tp)
        tokens = Saved(
            input_bytes + runs.software.keeps_expert_outputs * elements * HALF_BYTES,
            gradient_bytes=_sorted_copies(runs) * elements * HALF_BYTES * busiest / held_load,
            weight_input_bytes=input_bytes,
            shared_expert_bytes=shared.whole_bytes,
        )
        # Keeping every other product keeps none of a grouped GEMM's, but what TP has summed is always kept.
        is_output_kept = (plan.tp > 1) | (model.shared_expert_ffn_hidden > 0)
        kept_bytes = is_output_kept * runs.residual_tokens * model.hidden * HALF_BYTES
        experts = replace(mlp_saved(runs, routed * model.expert_ffn_hidden), alternate_bytes=kept_bytes)
        return experts + shared + tokens

    def products(self, model: ModelShape) -> Products:
        """The router's gradient needs the experts' outputs, so none is `last`."""
        shared = model.hidden * model.shared_expert_ffn_hidden
        routed = model.mlp_matrices * routed_hidden(model) * model.top_k * model.expert_ffn_hidden
        whole = routed + model.mlp_matrices * shared + 2 * model.hidden * model.moe_latent
        return Products(whole, alternate=routed + shared, shared_experts=model.mlp_matrices * shared)

    def served_kernels(self, device: Device, shard: ModelShard, tokens: Array) -> KernelCost:
        model = shard.model
        cost = kernels.gemm(device, tokens, model.experts, model.hidden)
        if model.moe_latent:
            cost += kernels.gemm(device, tokens, model.moe_latent, model.hidden)
            cost += kernels.gemm(device, tokens, model.hidden, model.moe_latent)
        shared = model.shared_expert_ffn_hidden
        return cost + served_mlp(device, shard, tokens, shared) if shared else cost

    def expert_kernels(self, device: Device, shard: ModelShard, tokens: Array) -> KernelCost:
        """The routed experts of the busiest rank."""
        model, product = shard.model, served_linear(device, shard, "experts")
        read = experts_read(model.experts, model.top_k, tokens, shard.expert_load_cv)
        local, visited = shard.held_experts / shard.ep, read / model.experts
        # The expected largest of `ep` binomial counts.
        spread = np.sqrt(2 * np.log(shard.ep) * local * visited * (1 - visited))
        groups = np.minimum(local * visited + spread, np.minimum(local, read))
        rows = np.maximum(tokens * model.top_k / shard.ep * served_imbalance(shard) / groups, 1)
        hidden, width = routed_hidden(model), model.expert_ffn_hidden * shard.ep / shard.tp
        routed_elements = groups * rows * (3 * hidden + model.mlp_matrices * width)
        return (
            product(rows, (model.mlp_matrices - 1) * width, hidden, groups=groups)
            + product(rows, hidden, width, groups=groups)
            + kernels.elementwise(device, routed_elements * HALF_BYTES, SERVING_ROUTING_LAUNCHES)
        )

    def inner_width(self, shard: ModelShard) -> float:
        return float(shard.model.mlp_matrices * _visited_width(shard.model) / shard.tp)


BLOCK = Moe()
