"""What a client sees besides the engine's iterations: the front end, and a host that plans ahead."""

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.serving.run import ServingRun

INSTANT_S = 1e-7  # above the rounding of times


def missed_step_s(run: ServingRun) -> Array:
    """For each request, the iteration that its replica was running when it came.

    It is 0 if that was idle, or if the engine plans no batch ahead.
    """
    rows, log = run.stretches, run.log
    if not len(rows.end_s):
        return np.zeros(len(run.requests))
    prefiller, arrival_s = np.array(log.prefill_replica), np.nan_to_num(log.arrival_s)
    replica, period_s = np.where(prefiller < 0, log.replica, prefiller), run.duration_s + 1
    starts_s = rows.start_s + rows.replica * period_s
    order = np.argsort(starts_s, kind="stable")
    place = np.searchsorted(starts_s[order], arrival_s + replica * period_s + INSTANT_S)
    at = order[np.maximum(place - 1, 0)]
    since_s = arrival_s - rows.start_s[at]
    # A closed loop's client sends as an iteration ends. If others are decoding, the next begins without it.
    has_begun = np.where(rows.first_context_tokens[at] > 0, since_s > -INSTANT_S, since_s > INSTANT_S)
    is_under_way = (rows.replica[at] == replica) & has_begun & (rows.end_s[at] > arrival_s + INSTANT_S)
    plans_ahead = np.array([one.deployment.plans_ahead for one in run.cluster.replicas])
    return np.where(is_under_way & plans_ahead[replica], rows.busy_s[at] / rows.iterations[at], 0.0)


def front_ends(run: ServingRun) -> int:
    """How many a request passes on its way in."""
    return 1 + (run.scenario.software.resends_prompts and run.deployments[0].prefill is not None)


def front_end_s(run: ServingRun) -> Array:
    """What each request's first token takes, besides its waits and iterations.

    An engine's host plans the next iteration while the GPU runs this one, so a newcomer misses both.
    """
    fit = run.deployments[0].costs.fit
    passing_s: Array = fit.request_s + fit.prompt_token_s * run.requests.input_tokens
    return front_ends(run) * passing_s + fit.lookahead_steps * missed_step_s(run)
