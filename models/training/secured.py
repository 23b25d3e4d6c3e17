"""A step under the scenario's security mode: co-encryption's SM share, and the pads that idle time makes."""

from dataclasses import replace

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.security.sealing import Ciphers
from rackcast.models.security.terms import SM_SHARES
from rackcast.models.training import data_parallel, parameters
from rackcast.models.training.exchanges import SCALEUP_CONTENTION
from rackcast.models.training.layers import AXES, layer_costs
from rackcast.models.training.pipeline import layer_counts, neighbours, send_bytes
from rackcast.models.training.runs import Runs
from rackcast.models.training.stages import critical_stages
from rackcast.models.training.step import Step, step_time
from rackcast.models.transfers import cipher_use

COMMUNICATION = (*AXES, "pp", "dp")


def _stage_cipher_bytes(runs: Runs) -> Array:
    """What one GPU of the busiest stage seals and opens in a step."""
    links, plan, stages = runs.links, runs.plan, critical_stages(runs)
    counts = layer_counts(stages)
    microbatch_bytes = (
        2 * plan.vpp * cipher_use(links, "send_recv", send_bytes(runs), neighbours(runs)).size_bytes
    )
    for kind, layer in layer_costs(runs).items():
        for x in layer.exchanges:
            calls = counts[kind] * (x.forward_calls + x.backward_calls)
            microbatch_bytes = (
                microbatch_bytes + calls * cipher_use(links, x.collective, x.size_bytes, x.group).size_bytes
            )

    held, sync_bytes = parameters.on_stages(runs, stages), 0.0
    forward_gathers, backward_gathers, reductions = data_parallel.sweeps(runs)
    for axis, count in (("dp", held.replicated), ("expert_dp", held.expert)):
        sync = data_parallel.sync(runs, axis, count, stages.layers)
        gather, scatter, reduce = (
            sync.calls * cipher_use(links, collective, size_bytes, sync.group).size_bytes
            for collective, size_bytes in (
                ("all_gather", sync.gather_bytes),
                ("reduce_scatter", sync.reduce_bytes),
                ("all_reduce", sync.reduce_bytes),
            )
        )
        sharded = (forward_gathers + backward_gathers) * gather + reductions * scatter
        sync_bytes = sync_bytes + np.where(plan.zero_stage == 0, reductions * reduce, sharded)
    return np.max(runs.microbatches * microbatch_bytes + sync_bytes, axis=0)


def makeable_pad_bytes(step: Step, ciphers: Ciphers, cipher_bytes: Array) -> Array:
    """The keystream that a step's idle SMs can make. Each idle second is spent once."""
    terms = ciphers.terms
    exposed_s = sum(step.breakdown_s[part] for part in COMMUNICATION)
    # SMs that seal and open aren't idle, nor those that run the collective's own kernel.
    sealing_s = ciphers.sm_share * ciphers.time_s(cipher_bytes, ciphers.pad_share * cipher_bytes)
    idle_s = np.maximum((1 - SCALEUP_CONTENTION) * exposed_s - sealing_s, 0)
    # A stage's bubble comes in one piece, so it fills the buffer once at most.
    bubble_bytes = np.minimum(step.breakdown_s["bubble"] * terms.aes_bytes_per_s, terms.pad_buffer_bytes)
    return idle_s * terms.aes_bytes_per_s + bubble_bytes


def _settle_pads(runs: Runs, ciphers: Ciphers, cipher_bytes: Array) -> tuple[Array, Array]:
    """The step's time and pad share. Pads shorten the very waits that make them, so this is a fixed point."""

    def with_pads(share: Array) -> tuple[Array, Array]:
        """The step's time, and by how much its idle time could cover more than this share."""
        step = step_time(replace(runs, links=runs.links.with_ciphers(ciphers.sm_share, share)))
        made_bytes = makeable_pad_bytes(step, replace(ciphers, pad_share=share), cipher_bytes)
        return step.time_s, np.minimum(made_bytes / np.maximum(cipher_bytes, 1), 1) - share

    bare_s, most = with_pads(0.0)
    most = most * (ciphers.sm_share > 0) * (ciphers.terms.pad_buffer_bytes > 0)
    if not np.any(most):
        return bare_s, most
    time_s, spare = with_pads(most)
    if np.all(spare >= 0):
        return time_s, most
    # One secant step, and then down to what that step's idle time does cover.
    share = most * most / np.maximum(most - np.minimum(spare, 0), np.finfo(float).tiny)
    share = share + np.minimum(with_pads(share)[1], 0)
    return with_pads(share)[0], share


def tuned(runs: Runs) -> Runs:
    """The runs with each row's SM share and pad share settled. Those that are settled stay as they are."""
    protection = runs.links.protection
    if protection is None or protection.ciphers.is_settled or not np.any(protection.terms.sm_share):
        return runs
    terms, cipher_bytes = protection.terms, _stage_cipher_bytes(runs)
    best_s, best_sms, best_pads = np.inf, 0.0, 0.0
    for candidate in SM_SHARES if np.any(terms.tunes_sm_share) else SM_SHARES[:1]:
        sm_share = np.where(terms.tunes_sm_share, candidate, terms.sm_share)[()]
        time_s, pad_share = _settle_pads(runs, Ciphers(terms, sm_share), cipher_bytes)
        best_sms = np.where(time_s < best_s, sm_share, best_sms)
        best_pads = np.where(time_s < best_s, pad_share, best_pads)
        best_s = np.minimum(time_s, best_s)
    return replace(runs, links=runs.links.with_ciphers(best_sms, best_pads))


def floor_runs(runs: Runs) -> Runs:
    """Runs whose times bound the secured ones from below: the most SMs and pads, at no cost to compute."""
    protection = runs.links.protection
    if protection is None or not np.any(protection.terms.sm_share):
        return runs
    return replace(
        runs, links=runs.links.with_ciphers(protection.terms.sm_share, 1.0, displaces_compute=False)
    )


def secured_step(runs: Runs) -> Step:
    return step_time(tuned(runs))
