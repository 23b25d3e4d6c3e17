"""What a replica's GPUs send each other in an iteration."""

from dataclasses import dataclass, replace

import numpy as np

from rackcast.models.blocks import block_counts
from rackcast.models.blocks.exchanges import SCALEUP_CONTENTION
from rackcast.models.blocks.moe import places_visited, routed_hidden, served_imbalance
from rackcast.models.columns import Additive, Array, Values
from rackcast.models.kernels import HALF_BYTES
from rackcast.models.network.fabric import Fabric
from rackcast.models.network.routes import Group
from rackcast.models.network.serving_kernels import deepep_low_latency_s, deepep_normal_s, own_all_reduce_s
from rackcast.models.parallel.mesh import place, place_pair
from rackcast.models.parallel.shard import FP8_BLOCK, ModelShard
from rackcast.models.security.keystream import keystream_made_bytes, settled_shares
from rackcast.models.security.sealing import Ciphers
from rackcast.models.specs.scenario import Scenario
from rackcast.models.transfers import Interconnect, cipher_use, transfer_time_s
from rackcast.models.units import MIB

DISPATCHED_FP8_BYTES = 1 + 4 / FP8_BLOCK  # with an fp32 scale for each block


@dataclass(frozen=True)
class ExchangeCost(Additive):
    time_s: Values = 0.0
    sent_bytes: Values = 0.0  # by one GPU
    launches: Values = 0.0
    # What the GPU's own ciphers draw power for.
    cipher_sm_s: Values = 0.0
    cipher_hbm_bytes: Values = 0.0


def _by_nccl(links: Interconnect, collective: str, size_bytes: Array, group: Group) -> ExchangeCost:
    passes = 2 if collective == "all_reduce" else 1
    time_s = transfer_time_s(links, collective, size_bytes, group, eager=False)
    traffic = ExchangeCost(time_s, passes * (1 - 1 / group.ranks) * size_bytes, 1.0 * (group.ranks > 1))
    if links.protection is None or not links.protection.terms.seals_on_gpu:
        return traffic
    cost = links.protection.ciphers.cost(cipher_use(links, collective, size_bytes, group).size_bytes)
    return replace(traffic, cipher_sm_s=cost.compute_s, cipher_hbm_bytes=cost.hbm_bytes)


def _by_own_kernel(
    links: Interconnect, collective: str, size_bytes: Array, group: Group, own_s: Array
) -> ExchangeCost:
    """Security adds what it would to NCCL's. Where GPUs can't reach each other's memory, NCCL's is used."""
    usual = _by_nccl(links, collective, size_bytes, group)
    if links.protection is None:
        return replace(usual, time_s=own_s)
    if not links.protection.terms.has_peer_access:
        return usual
    added_s = usual.time_s - _by_nccl(links.plain, collective, size_bytes, group).time_s
    return replace(usual, time_s=own_s + added_s)


def _all_reduce_calls(shard: ModelShard) -> int:
    """With one group, every rank has every token, so the experts' outputs are summed in the same way."""
    return sum(
        count * block.served_all_reduces
        for block, count in block_counts(shard.model)
        if shard.attention_dp == 1 or not block.is_routed
    )


def _has_own_all_reduce(scenario: Scenario, links: Interconnect, group: Group) -> bool:
    """The engine's kernel needs peers' memory, and may need multicast."""
    software, traits = scenario.software, scenario.security.traits
    is_lost = links.protection is not None and (
        traits.scaleup == "staged" or (software.own_all_reduce_multicasts and not traits.switch_reduction)
    )
    return not (group.domains > 1 or scenario.scaleup_kind == "pcie" or is_lost)


def fused_all_reduces(scenario: Scenario, links: Interconnect, shard: ModelShard) -> int:
    """How many of an iteration's all-reduces do the work of the small kernels that follow them."""
    ranks = shard.group.tp
    if ranks == 1 or not scenario.software.fuses_all_reduce:
        return 0
    return _all_reduce_calls(shard) * _has_own_all_reduce(scenario, links, place(links.fabric, ranks))


def _all_reduce(scenario: Scenario, links: Interconnect, size_bytes: Array, group: Group) -> ExchangeCost:
    """The faster of NCCL and the engine's kernel."""
    software, protection = scenario.software, links.protection
    usual = _by_nccl(links, "all_reduce", size_bytes, group)
    if not _has_own_all_reduce(scenario, links, group):
        return usual

    def fastest_s(fabric: Fabric, nccl_s: Values) -> Array:
        is_small = size_bytes <= software.own_all_reduce_mib * MIB
        return np.minimum(
            np.where(is_small, own_all_reduce_s(fabric, size_bytes, int(group.ranks)), np.inf), nccl_s
        )

    if protection is not None and protection.terms.seals_on_gpu:
        plain_s = fastest_s(links.fabric, _by_nccl(links.plain, "all_reduce", size_bytes, group).time_s)
        return _by_own_kernel(links, "all_reduce", size_bytes, group, plain_s)
    return replace(usual, time_s=fastest_s(protection.fabric if protection else links.fabric, usual.time_s))


def all_reduces(scenario: Scenario, links: Interconnect, shard: ModelShard, tokens: Array) -> ExchangeCost:
    """Inside one attention group."""
    ranks, size_bytes = shard.group.tp, tokens * shard.model.hidden * HALF_BYTES
    if ranks == 1:
        return ExchangeCost()
    return _all_reduce(scenario, links, size_bytes, place(links.fabric, ranks)) * _all_reduce_calls(shard)


def uses_deepep(scenario: Scenario, shard: ModelShard) -> bool:
    """It sends a token to whole experts, so they may not be sliced."""
    software = scenario.software
    is_usual = shard.tp > scenario.scaleup_domain or software.dispatcher != "all_to_all"
    is_chosen = is_usual if software.expert_backend == "auto" else software.expert_backend == "deepep"
    return is_chosen and shard.attention_dp > 1 and shard.ep == shard.tp


def to_experts_and_back(
    scenario: Scenario, links: Interconnect, shard: ModelShard, tokens: Array
) -> ExchangeCost:
    """Between attention groups that have so many tokens in all."""
    model, group = shard.model, place(links.fabric, shard.tp)
    elements = tokens * routed_hidden(model)
    if not uses_deepep(scenario, shard):
        gather, scatter = (
            _by_nccl(links, collective, elements * HALF_BYTES, group)
            for collective in ("all_gather", "reduce_scatter")
        )
        return (gather + scatter) * model.moe_layers
    visited = [places_visited(model, places) for places in (group.ranks, group.domains)]

    def one_way(element_bytes: float) -> ExchangeCost:
        size_bytes = elements * element_bytes / shard.tp * served_imbalance(shard)
        own_s = np.minimum(
            deepep_low_latency_s(links.fabric, group, size_bytes * model.top_k),
            deepep_normal_s(links.fabric, group, size_bytes, *visited),
        )
        return _by_own_kernel(links, "all_to_all", size_bytes * model.top_k, group, own_s)

    is_narrow = shard.precision in ("fp8", "nvfp4")
    return (
        one_way(DISPATCHED_FP8_BYTES if is_narrow else HALF_BYTES) + one_way(HALF_BYTES)
    ) * model.moe_layers


def stage_hops(links: Interconnect, shard: ModelShard, tokens: Array) -> ExchangeCost:
    """Each rank passes on its slice of the hidden states and the residual, for the next stage to gather."""
    if shard.pp == 1:
        return ExchangeCost()
    size_bytes, ranks = 2 * tokens * shard.model.hidden * HALF_BYTES, shard.group.tp
    hops = _by_nccl(links, "all_gather", size_bytes, place(links.fabric, ranks)) * (shard.pp - 1)
    crossings = int(place(links.fabric, shard.pp, shard.tp).domains) - 1
    pairs = (
        (place_pair(links.fabric, shard.pp, shard.tp), crossings),
        (Group(2, 1, 1), shard.pp - 1 - crossings),
    )
    for pair, count in pairs:
        send_s = transfer_time_s(links, "send_recv", size_bytes / ranks, pair, eager=False)
        hops += ExchangeCost(send_s, size_bytes / ranks, 1.0) * count
    return hops


def with_idle_sms(links: Interconnect, shard: ModelShard, tokens: Array, pause_s: float) -> Interconnect:
    """The links with co-encryption's shares settled for each size of iteration.

    Nothing runs beside an engine's all-reduce, so its SMs displace no compute. Keystream is made in those
    all-reduces, and in the host's pause between two iterations. Attention groups' gathers and scatters count
    as the all-reduces that they add up to.
    """
    if links.protection is None or not links.protection.terms.sm_share or shard.tp == 1:
        return links
    calls, group = _all_reduce_calls(shard), place(links.fabric, shard.tp)
    size_bytes = tokens * shard.model.hidden * HALF_BYTES

    def trial(ciphers: Ciphers) -> tuple[Array, Array]:
        tried = links.with_ciphers(ciphers.sm_share, ciphers.keystream_share)
        time_s = calls * transfer_time_s(tried, "all_reduce", size_bytes, group, eager=False)
        cipher_bytes = calls * cipher_use(tried, "all_reduce", size_bytes, group).size_bytes
        made_bytes = keystream_made_bytes(ciphers, cipher_bytes, (1 - SCALEUP_CONTENTION) * time_s, pause_s)
        return time_s, made_bytes / cipher_bytes

    return links.with_ciphers(*settled_shares(links.protection.terms, len(tokens), trial))
