"""Peak memory, itemised by pipeline stage. It depends on no rate and on no overlap switch."""

from dataclasses import dataclass

import numpy as np

from rackcast.models.columns import Array, Values, total
from rackcast.models.kernels import HALF_BYTES
from rackcast.models.parallel.plans import OFFLOAD_ACTIVATIONS, OFFLOAD_OPTIMIZER, OFFLOAD_WEIGHTS
from rackcast.models.parallel.runs import Runs, cached_on_runs
from rackcast.models.training import data_parallel, optimizer, parameters
from rackcast.models.training.parameters import Held
from rackcast.models.training.recompute import Activations, activations
from rackcast.models.training.stages import Stages, critical_stages, kept_in_flight, microbatches_in_flight
from rackcast.models.training.state import state_bytes
from rackcast.models.units import GIB

# Whatever is gathered or fetched layer by layer is double buffered: one in use, one arriving.
RESIDENT_LAYERS = 2


@dataclass(frozen=True)
class StageMemory:
    """Bytes on one GPU of each stage, at that stage's peak. Stages are the leading axis."""

    items_bytes: dict[str, Array]
    offloaded_bytes: dict[str, Array]  # in second-tier memory

    @property
    def needed_bytes(self) -> Array:
        """What must fit."""
        return total(size_bytes for item, size_bytes in self.items_bytes.items() if item != "cached")

    @property
    def reserved_bytes(self) -> Array:
        """What PyTorch's allocator holds."""
        return self.needed_bytes + self.items_bytes["cached"]

    @property
    def allocated_bytes(self) -> Values:
        return self.needed_bytes - self.items_bytes["fragmentation"]


def _weight_bytes(runs: Runs, stages: Stages, held: Held) -> Array:
    sizes, is_sharded = state_bytes(runs), runs.plan.zero_stage == 3
    ends = Held(parameters.embeddings(runs, stages), 0.0)
    # ZeRO-3 makes its narrow copies from each layer as it is gathered.
    layer_bytes = np.where(is_sharded & ~runs.workload.has_adapters, sizes.end_weight, sizes.layer_weight)
    stored = (
        held * layer_bytes
        + ends * (sizes.end_weight - layer_bytes)
        + Held(held.adapters * sizes.adapter, 0.0)
    )
    return np.where(is_sharded, stored.shard(runs), stored.total)


@cached_on_runs
def _state_bytes(runs: Runs, stages: Stages) -> dict[str, Array]:
    """Weights, gradients and optimizer state, and the whole copies that ZeRO and autocast work on."""
    zero, software, sizes = runs.plan.zero_stage, runs.software, state_bytes(runs)
    held, layer = parameters.on_stages(runs, stages), parameters.largest_layer(runs)
    trained = held.trained(runs)
    whole, shard = trained.total, trained.shard(runs)
    is_sharded = held.shard(runs) < held.total
    ends = parameters.embeddings(runs, stages)
    in_use = np.where(data_parallel.gathers_every_forward(runs), RESIDENT_LAYERS * layer, np.inf)
    gathered_bytes = np.minimum(in_use, held.total - ends) * sizes.gathered_weight + ends * HALF_BYTES
    accumulates = ~data_parallel.reduces_every_microbatch(runs) & (runs.microbatches > 1)
    unreduced = (zero >= 2) * np.where(accumulates, whole, np.minimum(layer, whole))
    # A shard of the gradients is made from the whole, so the two don't peak together.
    shards_kept = np.where(accumulates & is_sharded, 0.0, shard)
    unsharded_bytes = is_sharded * ((zero == 3) * gathered_bytes + unreduced * sizes.sent_gradient)
    if np.any(software.copies_gradients | (software.weights == "fp32")):
        has_buckets = software.copies_gradients & (zero == 0) & is_sharded
        is_autocast = (software.weights == "fp32") & ~((zero == 3) & is_sharded)
        unsharded_bytes = unsharded_bytes + whole * (has_buckets * sizes.gradient + is_autocast * HALF_BYTES)
    return {
        "weights": _weight_bytes(runs, stages, held),
        "gradients": np.where(zero >= 2, shards_kept, whole) * sizes.gradient,
        "optimizer": np.where(zero >= 1, shard, whole) * sizes.optimizer,
        "unsharded": unsharded_bytes,
    }


def _offload(
    runs: Runs, stages: Stages, items_bytes: dict[str, Values], in_flight: Values
) -> dict[str, Array]:
    """How much of each item leaves the GPU: all but the layers in use, or all that a CPU optimizer takes."""
    layers, on_cpu = np.maximum(stages.layers, 1), optimizer.runs_on_cpu(runs)
    state_share = 1 - np.minimum(RESIDENT_LAYERS / layers, 1)
    activation_share = 1 - np.minimum(RESIDENT_LAYERS / (layers * in_flight), 1)
    sends_gradients = runs.plan.offloads(OFFLOAD_WEIGHTS) | (on_cpu & (runs.plan.zero_stage >= 2))
    shares = {
        "weights": state_share * runs.plan.offloads(OFFLOAD_WEIGHTS),
        "gradients": state_share * sends_gradients,
        "optimizer": np.where(on_cpu, 1.0, state_share * runs.plan.offloads(OFFLOAD_OPTIMIZER)),
        "activations": activation_share * runs.plan.offloads(OFFLOAD_ACTIVATIONS),
    }
    return {item: items_bytes[item] * share for item, share in shares.items()}


def _on_host(runs: Runs, stages: Stages, offloaded: dict[str, Array]) -> dict[str, Array]:
    """What the host holds for one GPU. A CPU optimizer keeps its state and the gradients in fp32."""
    if not np.any(on_cpu := optimizer.runs_on_cpu(runs)):
        return offloaded
    cpu_bytes = optimizer.updated(runs, parameters.on_stages(runs, stages)) * optimizer.cpu_state_bytes(runs)
    return offloaded | {"optimizer": np.where(on_cpu, cpu_bytes, offloaded["optimizer"])}


def _freed_bytes(runs: Runs, working_bytes: Array, unsharded_bytes: Values, in_flight: Values) -> Array:
    """Blocks that are free at the peak, but that the allocator keeps."""
    plan, shared, software = runs.plan, runs.shared, runs.software
    # Buffers pile up as the CPU runs ahead, microbatch after microbatch. A pipeline's receives hold it back.
    runs_ahead = (plan.tp > 1) & (plan.pp == 1) & (runs.microbatches > 1)
    late_tokens = shared.cached_activations * runs_ahead * runs.tokens
    late_tokens = late_tokens + shared.cached_sends * (plan.pp > 1) * in_flight * runs.residual_tokens
    gathered_weights = np.minimum(unsharded_bytes, parameters.largest_layer(runs) * HALF_BYTES)
    return (
        shared.cached_transients * working_bytes
        + software.frees_buffers_late * late_tokens * runs.model.hidden * HALF_BYTES
        + shared.cached_weights * gathered_weights
    )


def _held_bytes(runs: Runs, stages: Stages, one: Activations) -> dict[str, Values]:
    return {**_state_bytes(runs, stages), "activations": kept_in_flight(runs, stages, one.kept_bytes)}


def offloaded_bytes(runs: Runs, stages: Stages) -> dict[str, Array]:
    in_flight = microbatches_in_flight(runs, stages)
    return _offload(runs, stages, _held_bytes(runs, stages, activations(runs)), in_flight)


def stage_memory(runs: Runs, stages: Stages) -> StageMemory:
    one, in_flight = activations(runs), microbatches_in_flight(runs, stages)
    items = _held_bytes(runs, stages, one)
    offloaded = _offload(runs, stages, items, in_flight) if np.any(runs.plan.offload) else {}
    items |= {item: items[item] - size_bytes for item, size_bytes in offloaded.items()}
    # The loss is done before the first layer's backward pass starts, so only the larger counts.
    logits_held = stages.is_last * runs.scheduled(lambda schedule, shape: schedule.logits_held(shape))
    working_bytes = np.maximum(one.working_bytes, logits_held * one.logits_bytes)
    if np.any(runs.software.frees_gradients):
        # A lone microbatch's gradients appear as its activations go, so they need only the room beyond those.
        room_bytes = items["activations"] + working_bytes - one.working_bytes
        is_lone = runs.software.frees_gradients & (runs.microbatches == 1)
        items["gradients"] = items["gradients"] - is_lone * np.minimum(items["gradients"], room_bytes)
    items["working"] = working_bytes + runs.shared.workspace_gib * GIB
    items["fragmentation"] = runs.shared.fragmentation * items["activations"]
    if np.any(runs.links.keystream_buffer_bytes):
        items["pad_buffer"] = np.zeros_like(items["working"]) + runs.links.keystream_buffer_bytes
    # Freed blocks stay reserved, but are given back before the allocator gives up.
    freed_bytes = _freed_bytes(runs, one.working_bytes, items["unsharded"], in_flight)
    items["cached"] = np.minimum(freed_bytes, np.maximum(usable_bytes(runs) - sum(items.values()), 0))
    return StageMemory(
        {item: np.asarray(size) for item, size in items.items()},
        offloaded and _on_host(runs, stages, offloaded),
    )


@dataclass(frozen=True)
class PeakMemory:
    reserved_bytes: Array  # on the fullest stage
    second_tier_bytes: Array
    hbm_fill: Array  # what the fullest stage needs, over the usable HBM
    fill: Array  # that, or infinite if the second tier overflows
    stages: StageMemory

    @property
    def fits(self) -> Array:
        return self.fill <= 1


def usable_bytes(runs: Runs) -> Array:
    """HBM that is left for the allocator beside the CUDA context and communication buffers."""
    return (runs.device.gpu.hbm_gib - runs.shared.runtime_gib) * GIB


def peak_memory(runs: Runs) -> PeakMemory:
    memory = stage_memory(runs, critical_stages(runs))
    reserved_bytes = memory.reserved_bytes.max(axis=0)
    second_tier_bytes = (
        np.max(sum(memory.offloaded_bytes.values()), axis=0) if memory.offloaded_bytes else 0 * reserved_bytes
    )
    hbm_fill = memory.needed_bytes.max(axis=0) / np.maximum(usable_bytes(runs), 1)
    fill = np.where(second_tier_bytes <= runs.device.gpu.second_tier_gib * GIB, hbm_fill, np.inf)
    return PeakMemory(reserved_bytes, second_tier_bytes, hbm_fill, fill, memory)


def fit_probability(runs: Runs, fill: Array) -> Array:
    return runs.scenarios[0].calibration.trust.odds.probability(fill)
