"""A step under the scenario's security mode: co-encryption's SM share, and the pads that idle time makes."""

from dataclasses import replace

import numpy as np

from rackcast.models.columns import Array, take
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
BISECTIONS = 10
TINY = np.finfo(float).tiny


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


def _step_with(runs: Runs, ciphers: Ciphers, cipher_bytes: Array) -> tuple[Array, Array]:
    """The step's time, and the share of its cipher bytes that its idle SMs can make pads for."""
    step = step_time(replace(runs, links=runs.links.with_ciphers(ciphers.sm_share, ciphers.pad_share)))
    terms, exposed_s = ciphers.terms, sum(step.breakdown_s[part] for part in COMMUNICATION)
    # Each second is spent once: SMs that seal aren't idle, nor those that run the collective's own kernel.
    sealing_s = ciphers.sm_share * ciphers.time_s(cipher_bytes, ciphers.pad_share * cipher_bytes)
    idle_s = np.maximum((1 - SCALEUP_CONTENTION) * exposed_s - sealing_s, 0)
    # A stage's bubble comes in one piece, so it fills the buffer once at most.
    bubble_bytes = np.minimum(step.breakdown_s["bubble"] * terms.aes_bytes_per_s, terms.pad_buffer_bytes)
    uses_pads = (ciphers.sm_share > 0) & (terms.pad_buffer_bytes > 0)
    pad_bytes = uses_pads * (idle_s * terms.aes_bytes_per_s + bubble_bytes)
    return step.time_s, pad_bytes / np.maximum(cipher_bytes, 1)


def _steps_with(runs: Runs, ciphers: Ciphers, cipher_bytes: Array) -> Array:
    """`_step_with`, for shares that have leading axes of alternatives."""
    rows = len(runs.plan)
    sm_share, pad_share = np.broadcast_arrays(ciphers.sm_share, ciphers.pad_share)
    if len(runs.scenarios) > 1:
        pairs = zip(sm_share.reshape(-1, rows), pad_share.reshape(-1, rows), strict=True)
        results = np.stack(
            [_step_with(runs, Ciphers(ciphers.terms, *pair), cipher_bytes) for pair in pairs], 1
        )
    else:  # one long table costs little more than one of the alternatives
        copies = np.arange(sm_share.size) % rows
        flat = Ciphers(ciphers.terms, sm_share.ravel(), pad_share.ravel())
        results = np.stack(_step_with(take(runs, copies), flat, cipher_bytes[copies]))
    return results.reshape(2, *sm_share.shape)


def _balance_pads(runs: Runs, ciphers: Ciphers, cipher_bytes: Array) -> tuple[Array, Array]:
    """The step's time and pad share. Pads shorten the very waits that make them, so this is a fixed point.

    The step is priced with no pads and with all. Between the two it follows the cipher's own time.
    """
    none_and_all = np.array([0.0, 1.0])[:, None, None]
    times_s, covers = _steps_with(runs, replace(ciphers, pad_share=none_and_all), cipher_bytes)
    slowest_s, fastest_s = ciphers.time_s(1.0, none_and_all)

    def between(ends: Array, share: Array) -> Array:
        gain = (slowest_s - ciphers.time_s(1.0, share)) / np.maximum(slowest_s - fastest_s, TINY)
        return ends[0] + gain * (ends[1] - ends[0])

    share: Array = 0.0
    for halving in range(1, BISECTIONS + 1):
        higher = share + 0.5**halving
        share = np.where(between(covers, higher) >= higher, higher, share)
    return between(times_s, share), share


def tuned(runs: Runs) -> Runs:
    """The runs with each row's SM share and pad share settled. Those that are settled stay as they are."""
    protection = runs.links.protection
    if protection is None or protection.ciphers.is_settled or not np.any(protection.terms.sm_share):
        return runs
    terms, cipher_bytes, rows = protection.terms, _stage_cipher_bytes(runs), np.arange(len(runs.plan))
    tried = np.array(SM_SHARES if np.any(terms.tunes_sm_share) else SM_SHARES[:1])[:, None]
    sm_shares = np.where(terms.tunes_sm_share, tried, terms.sm_share) + np.zeros(len(rows))
    times_s, pad_shares = _balance_pads(runs, Ciphers(terms, sm_shares), cipher_bytes)
    best = np.argmin(times_s, axis=0), rows
    # The balance was interpolated, so keep no more pads than the step, priced in full, can make.
    _, cover = _step_with(runs, Ciphers(terms, sm_shares[best], pad_shares[best]), cipher_bytes)
    return replace(runs, links=runs.links.with_ciphers(sm_shares[best], np.minimum(pad_shares[best], cover)))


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
