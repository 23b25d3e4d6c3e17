"""The collectives that a block makes in training, and what they cost beside its kernels."""

from dataclasses import dataclass, replace

import numpy as np

from rackcast.models.columns import Array, Values
from rackcast.models.kernels import HALF_BYTES
from rackcast.models.network.routes import Group
from rackcast.models.parallel.runs import Runs
from rackcast.models.transfers import sm_contention, transfer_time_s

# Compute lost for each second of overlapped traffic. Assumed, after Calculon-MoE.
SCALEUP_CONTENTION, SCALEOUT_CONTENTION = 0.15, 0.02


def contention(group: Group, ciphers: Values = 0.0) -> Array:
    """`ciphers` is what co-encryption's SMs take besides."""
    return np.minimum(np.where(group.domains > 1, SCALEOUT_CONTENTION, SCALEUP_CONTENTION) + ciphers, 1)


def slowdown_in_job(runs: Runs, axis: str, group: Group) -> Array:
    """A collective's time in a job over its time alone: ranks arrive at different times, and share SMs."""
    remote: Values = runs.shared.remote_tp_slowdown if axis == "tp" else 1.0
    if axis == "ep":
        remote = np.where(runs.software.dispatcher == "all_to_all", runs.shared.remote_dispatch_slowdown, 1.0)
    return runs.profile.transfer_slowdown * np.where(group.domains > 1, remote, 1.0)


@dataclass(frozen=True)
class LayerCollective:
    """One kind of collective, and how often one microbatch calls it."""

    axis: str  # tp, cp or ep
    collective: str
    size_bytes: Array
    group: Group
    time_s: Array  # of one call, alone on its links
    contention: Array  # compute lost for each second that it is hidden
    forward_calls: Values = 0
    backward_calls: Values = 0
    hidden_share: Values = 0.0  # how much of it compute can hide, if there is enough compute

    def called(self, forward: Values, backward: Values, hidden_share: Values = 0.0) -> "LayerCollective":
        several = self.group.ranks > 1
        price = self.axis, self.collective, self.size_bytes, self.group, self.time_s, self.contention
        return LayerCollective(*price, forward * several, backward * several, hidden_share)


def priced(runs: Runs, axis: str, collective: str, size_bytes: Array, group: Group) -> LayerCollective:
    time_s = transfer_time_s(runs.links, collective, size_bytes, group)
    lost = contention(group, sm_contention(runs.links, collective, size_bytes, group))
    return LayerCollective(axis, collective, size_bytes, group, time_s, lost)


@dataclass(frozen=True)
class TensorParallel:
    """The three collectives that TP makes on a microbatch's activations, priced once."""

    runs: Runs
    gather: LayerCollective
    scatter: LayerCollective
    reduce: LayerCollective

    @classmethod
    def of(cls, runs: Runs) -> "TensorParallel":
        size_bytes, group = runs.tokens * runs.model.hidden * HALF_BYTES, runs.mesh.group("tp")
        kinds = ("all_gather", "reduce_scatter", "all_reduce")
        return cls(runs, *(priced(runs, "tp", kind, size_bytes, group) for kind in kinds))

    def in_gemm_format(self) -> "TensorParallel":
        """What feeds an fp8 or fp4 GEMM is cast before it is gathered. Sums stay in 16 bits."""
        share, gather = self.runs.workload.gemm_element_bytes / HALF_BYTES, self.gather
        if np.all(share == 1):
            return self
        cast = priced(self.runs, "tp", "all_gather", gather.size_bytes * share, gather.group)
        return replace(self, gather=cast)

    def entering(self, count: Values, projections: Values = 1) -> list[LayerCollective]:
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

    def leaving(self, count: Values) -> list[LayerCollective]:
        """Out of a row-parallel GEMM: reduce going forward, and gather the gradient going back."""
        plan = self.runs.plan
        split, share = count * plan.sequence_parallel, self.runs.profile.tp_hidden_share * plan.tp_overlap
        return [
            self.scatter.called(split, 0, share),
            self.gather.called(0, split, share),
            self.reduce.called(count - split, 0, share),
        ]
