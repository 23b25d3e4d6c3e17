"""The collectives inside a layer: tensor, context and expert parallelism."""

from dataclasses import dataclass, replace

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.kernels import HALF_BYTES
from rackcast.models.network.placement import Group
from rackcast.models.training import parameters
from rackcast.models.training.routing import places_visited, routed_tokens, sends_once_per_place
from rackcast.models.training.runs import Runs
from rackcast.models.transfers import sm_contention, transfer_time_s

# Compute lost for each second of overlapped traffic. Assumed, after Calculon-MoE.
SCALEUP_CONTENTION, SCALEOUT_CONTENTION = 0.15, 0.02


def contention(group: Group, ciphers: Array = 0.0) -> Array:
    """`ciphers` is what co-encryption's SMs take besides."""
    return np.minimum(np.where(group.domains > 1, SCALEOUT_CONTENTION, SCALEUP_CONTENTION) + ciphers, 1)


def slowdown_in_job(runs: Runs, axis: str, group: Group) -> Array:
    """A collective's time in a job over its time alone: ranks arrive at different times, and share SMs."""
    crosses = (axis == "tp") & (group.domains > 1)
    return runs.profile.transfer_slowdown * np.where(crosses, runs.shared.remote_tp_slowdown, 1.0)


@dataclass(frozen=True)
class Exchange:
    """One kind of collective, and how often one microbatch calls it."""

    axis: str  # tp, cp or ep
    collective: str
    size_bytes: Array
    group: Group
    time_s: Array  # of one call, alone on its links
    contention: Array  # compute lost for each second that it is hidden
    forward_calls: Array = 0
    backward_calls: Array = 0
    hidden_share: Array = 0.0  # how much of it compute can hide, if there is enough compute

    def called(self, forward: Array, backward: Array, hidden_share: Array = 0.0) -> "Exchange":
        several = self.group.ranks > 1
        return replace(
            self,
            forward_calls=forward * several,
            backward_calls=backward * several,
            hidden_share=hidden_share,
        )


def _priced(runs: Runs, axis: str, collective: str, size_bytes: Array, group: Group) -> Exchange:
    time_s = transfer_time_s(runs.links, collective, size_bytes, group)
    lost = contention(group, sm_contention(runs.links, collective, size_bytes, group))
    return Exchange(axis, collective, size_bytes, group, time_s, lost)


@dataclass(frozen=True)
class TensorParallel:
    """The three collectives that TP makes on a microbatch's activations, priced once."""

    runs: Runs
    gather: Exchange
    scatter: Exchange
    reduce: Exchange

    @classmethod
    def of(cls, runs: Runs) -> "TensorParallel":
        size_bytes, group = runs.tokens * runs.model.hidden * HALF_BYTES, runs.group("tp")
        kinds = ("all_gather", "reduce_scatter", "all_reduce")
        return cls(runs, *(_priced(runs, "tp", kind, size_bytes, group) for kind in kinds))

    def in_gemm_format(self) -> "TensorParallel":
        """What feeds an fp8 or fp4 GEMM is cast before it is gathered. Sums stay in 16 bits."""
        share, gather = self.runs.workload.gemm_element_bytes / HALF_BYTES, self.gather
        if np.all(share == 1):
            return self
        cast = _priced(self.runs, "tp", "all_gather", gather.size_bytes * share, gather.group)
        return replace(self, gather=cast)

    def entering(self, count: Array, projections: Array = 1) -> list[Exchange]:
        """Into column-parallel GEMMs: gather going forward, and reduce the input gradient going back."""
        plan, software, share = self.runs.plan, self.runs.software, self.runs.profile.tp_hidden_share
        calls = count * np.where(software.gathers_per_projection, projections, 1)
        split = calls * plan.sequence_parallel
        # Megatron runs these backward calls beside its GEMMs even without TP overlap.
        backward_share = share * (plan.tp_overlap | software.regathers_inputs)
        return [
            self.gather.called(split, 0, share * plan.tp_overlap),
            self.gather.called(0, split * software.regathers_inputs, backward_share),
            self.scatter.called(0, split, backward_share),
            self.reduce.called(0, calls - split, backward_share),
        ]

    def leaving(self, count: Array) -> list[Exchange]:
        """Out of a row-parallel GEMM: reduce going forward, and gather the gradient going back."""
        plan = self.runs.plan
        split, share = count * plan.sequence_parallel, self.runs.profile.tp_hidden_share * plan.tp_overlap
        return [
            self.scatter.called(split, 0, share),
            self.gather.called(0, split, share),
            self.reduce.called(count - split, 0, share),
        ]


def logits_gather(runs: Runs) -> Exchange:
    size_bytes = runs.tokens * runs.model.vocab * HALF_BYTES
    is_gathered = ~runs.software.splits_loss & (parameters.head_slices(runs) > 1)
    return _priced(runs, "tp", "all_gather", size_bytes, runs.group("tp")).called(is_gathered, 0)


def context_parallel(runs: Runs) -> list[Exchange]:
    """Keys and values circle the ring in both passes; their gradients circle it going back."""
    if np.all(runs.plan.cp == 1):
        return []
    size_bytes = runs.tokens * runs.plan.cp * parameters.local_key_value_width(runs) * HALF_BYTES
    group, share = runs.group("cp"), runs.shared.cp_hidden_share
    return [
        _priced(runs, "cp", "all_gather", size_bytes, group).called(1, 1, share),
        _priced(runs, "cp", "reduce_scatter", size_bytes, group).called(0, 1, share),
    ]


def _all_to_all_bytes(runs: Runs, group: Group) -> Array:
    """DeepEP sends a token once to each place that needs it, however many of its experts are there."""
    places: Array = np.where(group.domains > 1, group.domains, group.ranks)
    distinct_share = places_visited(runs, places) / np.maximum(runs.model.top_k, 1)
    share = np.where(sends_once_per_place(runs), distinct_share, 1.0)
    return routed_tokens(runs) * runs.model.hidden * HALF_BYTES * share


def expert_parallel(runs: Runs) -> list[Exchange]:
    """Dispatch and combine in each pass, and the slices of an expert sharing their tokens."""
    plan, group = runs.plan, runs.group("ep")
    share = runs.shared.ep_hidden_share * plan.ep_overlap
    exchanges = [_priced(runs, "ep", "all_to_all", _all_to_all_bytes(runs, group), group).called(2, 2, share)]
    if np.any(plan.etp > 1):
        size_bytes, slices = (
            routed_tokens(runs) * plan.etp * runs.model.hidden * HALF_BYTES,
            runs.group("etp"),
        )
        kinds = ("all_gather", "reduce_scatter")
        exchanges += [_priced(runs, "ep", kind, size_bytes, slices).called(1, 1, share) for kind in kinds]
    return exchanges
