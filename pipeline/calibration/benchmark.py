"""A simulated serving benchmark, as a function of an engine's fitted values.

With the order of its batches held, each measure is a weighted sum of the iterations' times. An iteration
takes the longer of the GPU's time and the host's, and each of those is linear in the fitted values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.serving.clients import front_ends, missed_step_s
from rackcast.models.serving.engine.log import Stretches
from rackcast.models.serving.latency import Latencies
from rackcast.models.serving.run import ServingRun
from rackcast.models.serving.tenants import workload_of
from rackcast.models.serving.work import COEFFICIENTS
from rackcast.models.specs.calibration import GENERIC
from rackcast.models.specs.serving import EngineFit, ServingFit
from rackcast.pipeline.calibration.least_squares import Lineage
from rackcast.pipeline.prediction.rows import Row
from rackcast.pipeline.prediction.serving import MEASURED, measures, request_weights

HOST = ("launch_s", "routing_s")
FRONT = ("request_s", "prompt_token_s", "handoff_s", "lookahead_steps")
PARAMETERS = (*COEFFICIENTS, *HOST, *FRONT)
# Iterations are summed in classes by their GPU time over their host time, so that each changes over as one.
CLASS_EDGES = 2.0 ** np.arange(-1.5, 2.5, 0.5)
CLASSES = len(CLASS_EDGES) + 2  # the last is for what waits for no host
POWERS = np.array([-1, 1, 1])  # of a time, in each measure


@dataclass(frozen=True)
class Benchmark:
    lineage: Lineage
    simulated: Array  # each of `MEASURED`
    # By measure, class and side (GPU or host): the share of the simulated time for a unit of each parameter,
    # and last the share that none of them moves.
    shares: Array

    @classmethod
    def of(cls, row: Row, run: ServingRun) -> Self:
        fit, software, values = run.deployments[0].costs.fit, run.scenario.software, measures(row, run)
        sides, which = _stretch_sides(run)
        latencies = Latencies.of(run)
        counted = request_weights(row, run, latencies)
        weights, totals_s = _weights(run, latencies, counted := counted / counted.sum())
        by_class = [np.tensordot(weights[:, which == one], sides[which == one], 1) for one in range(CLASSES)]
        shares = np.stack(by_class, axis=1)
        is_handed, passes = run.deployments[0].prefill is not None, front_ends(run)
        front = passes, passes * counted @ run.requests.input_tokens, is_handed, counted @ missed_step_s(run)
        shares[MEASURED.index("ttft_ms"), -1, 0, -1 - len(FRONT) : -1] = front
        shares[:, -1, 0, -1] += totals_s - _time(shares, vector(fit))
        lineage = tuple(dict.fromkeys((GENERIC, software.family, software.name)))
        simulated = np.array([values[name] for name in MEASURED])
        return cls(lineage, simulated, shares / totals_s[:, None, None, None])

    def predicted(self, serving: ServingFit) -> Array:
        """The measured columns, in their units."""
        return self.simulated * time_ratio(self.shares, vector(engine_of(serving, self.lineage))) ** POWERS


def engine_of(serving: ServingFit, lineage: Lineage) -> EngineFit:
    return serving.engine(lineage[-1], lineage[min(1, len(lineage) - 1)])


def vector(engine: EngineFit) -> Array:
    return np.array([getattr(engine, name) for name in PARAMETERS])


def _time(shares: Array, values: Array) -> Array:
    sides = np.einsum("...csp,...p->...cs", shares[..., :-1], values) + shares[..., -1]
    total: Array = np.maximum(sides[..., :-1, 0], sides[..., :-1, 1]).sum(axis=-1) + sides[..., -1, 0]
    return total


def time_ratio(shares: Array, values: Array) -> Array:
    """A measure's time at these values, over the simulated one. Far off, a straight line could pass zero."""
    return np.maximum(_time(shares, values), 0.05)


def _stretch_sides(run: ServingRun) -> tuple[Array, Array]:
    """For each stretch, its GPU's and its host's amounts of each parameter; and its class."""
    rows, replicas = run.stretches, run.cluster.replicas
    sides, which = np.zeros((len(rows.busy_s), 2, len(PARAMETERS) + 1)), np.zeros(len(rows.busy_s), int)
    gpu, host = slice(len(COEFFICIENTS)), slice(len(COEFFICIENTS), len(COEFFICIENTS) + len(HOST))
    for costs in {replica.deployment.costs for replica in replicas}:
        at = np.isin(rows.replica, [one.index for one in replicas if one.deployment.costs is costs])
        own, values = Stretches(*(column[at] for column in rows)), vector(costs.fit)
        work, has_prompt = costs.work_in(own), own.prefill_attention_s > 0
        launched = costs.work.launched.at(own.tokens) * has_prompt * own.iterations
        host_s = values[host] @ launched
        is_waiting = own.busy_s <= host_s * (1 + 1e-9)
        gpu_s = np.where(is_waiting, np.minimum(costs.seconds(work), own.busy_s), own.busy_s)
        sides[at, 0, gpu], sides[at, 1, host] = work[gpu].T, launched.T
        sides[at, 0, -1] = gpu_s - values[gpu] @ work[gpu]
        classes = np.searchsorted(CLASS_EDGES, gpu_s / np.where(has_prompt, host_s, 1))
        which[at] = np.where(has_prompt, classes, CLASSES - 1)
    return sides, which


def _coverage(rows: Stretches, replica: Array, spans_s: Sequence[Array], weight: Array) -> Array:
    """For each stretch, the weights of the spans on its replica, each by the share of it that they cover."""
    period_s = rows.end_s.max() + 1
    order = np.lexsort((rows.end_s, rows.replica))
    edges_s = (np.array([rows.start_s, rows.end_s]) + rows.replica * period_s)[:, order].T.ravel()
    places = (np.arange(len(edges_s)) + 1) // 2
    changes = np.zeros(len(order) + 2)
    for sign, times_s in zip((1, -1), spans_s, strict=True):
        past, whole = np.modf(np.interp(times_s + replica * period_s, np.maximum.accumulate(edges_s), places))
        np.add.at(changes, whole.astype(int), sign * weight * (1 - past))
        np.add.at(changes, whole.astype(int) + 1, sign * weight * past)
    covered = np.empty(len(order))
    covered[order] = np.cumsum(changes)[:-2]
    # A pipeline's stretch is busy for longer than it lasts, as its microbatches overlap.
    return covered * np.minimum((rows.end_s - rows.start_s) / rows.busy_s, 1)


def _weights(run: ServingRun, latencies: Latencies, counted: Array) -> tuple[Array, Array]:
    """How much of each stretch's time is in the run's duration, mean TTFT and mean TPOT; and those three."""
    rows, log = run.stretches, run.log
    arrival_s, first_s, finish_s = (
        np.array(each) for each in (log.arrival_s, log.first_token_s, log.finish_s)
    )
    decoder, prefiller = np.array(log.replica), np.array(log.prefill_replica)
    prefiller = np.where(prefiller < 0, decoder, prefiller)

    def waiting(weight: Array) -> Array:
        return _coverage(rows, prefiller, (arrival_s, first_s), weight)

    def decoding(weight: Array) -> Array:
        return _coverage(rows, decoder, (first_s, finish_s), weight)

    if not workload_of(
        run.scenario
    ).concurrency:  # arrivals keep their times, and the last answer ends the run
        lasting = 1.0 * (np.arange(len(finish_s)) == np.argmax(finish_s))
    else:  # by Little's law
        lasting = np.full(len(finish_s), run.duration_s / (finish_s - arrival_s).sum())
    gaps = run.requests.output_tokens - 1
    timed = counted * (gaps > 0) / (counted @ (gaps > 0) or 1)
    weights = waiting(lasting) + decoding(lasting), waiting(counted), decoding(timed / np.maximum(gaps, 1))
    tpot_s = timed @ np.nan_to_num(latencies.tpot_s) or 1.0
    return np.array(weights), np.array([run.duration_s, counted @ latencies.ttft_s, tpot_s])
