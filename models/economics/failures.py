"""Goodput: the share of wall time that survives checkpoints, failures and restarts.

Failures arrive as a Poisson process, and may also strike during a checkpoint or a restart.
"""

import numpy as np

from rackcast.models.columns import Array

NEWTON_STEPS = 6
# Keeps exp() finite for a job that fails long before it can restart.
MAX_EXPONENT = 200.0


def best_interval_s(pause_s: Array, mtbf_s: float) -> Array:
    """The work between checkpoints that maximises goodput: the root of x + pause + ln(1 - x), in MTBFs."""
    pause = np.maximum(pause_s / mtbf_s, 1e-18)
    # In u = -ln(1 - x) the equation is convex, so Newton's method converges from Young's sqrt(2 x pause).
    u = np.sqrt(2 * pause) + pause
    for _ in range(NEWTON_STEPS):
        u = u + (u + np.expm1(-u) - pause) / np.expm1(-u)
    return -np.expm1(-u) * mtbf_s


def goodput(interval_s: Array, pause_s: Array, recovery_s: Array, mtbf_s: float) -> Array:
    """`interval_s` of work over the expected time to finish it and its checkpoint."""
    attempts = np.expm1(np.minimum((interval_s + pause_s) / mtbf_s, MAX_EXPONENT))
    return interval_s / (mtbf_s * np.exp(np.minimum(recovery_s / mtbf_s, MAX_EXPONENT)) * attempts)
