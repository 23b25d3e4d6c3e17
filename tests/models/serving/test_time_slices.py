"""Replicas in separate processes on one GPU."""

import numpy as np
import pytest

from rackcast.models.serving.requests import Requests

TENANTS = [{"model": "small"}, {"model": "medium"}]


def sliced(ran, tenants, outputs, **settings):
    count = len(outputs)
    requests = Requests(np.zeros(count), np.arange(count), np.full(count, 8), np.array(outputs), ("t0", "t1"))
    return ran(tenants, "elastic", recorded=requests, **settings)


@pytest.mark.parametrize("is_sliced", [False, True])
def test_busy_neighbours_get_equal_time_if_sliced_and_else_equal_iterations(ran, is_sliced):
    run = sliced(ran, TENANTS, [200, 200], time_sliced=is_sliced, jump=False)
    rows = run.stretches
    shared = rows.end_s <= min(run.log.finish_s)
    light, heavy = np.bincount(
        run.stretch_tenant[shared], (rows.busy_s if is_sliced else rows.iterations)[shared]
    )
    assert light == pytest.approx(heavy, rel=0.02)
    assert rows.busy_s.sum() == pytest.approx(run.duration_s)


def test_a_replica_with_idle_neighbours_loses_nothing(ran):
    turns, slices = (sliced(ran, TENANTS, [200], time_sliced=one).log.finish_s for one in (False, True))
    assert slices == pytest.approx(turns)


@pytest.mark.parametrize("policy", ["static", "elastic", "peer_offload"])
def test_every_request_ends_when_memory_is_short_and_widths_differ(ran, policy):
    load = {"input_tokens": 900, "output_tokens": 60, "rate_per_s": 3}
    tenants = [load | one for one in ({"model": "large", "tp": 2}, *TENANTS)]
    run = ran(tenants, policy, 2, time_sliced=True)
    assert not run.unplaced and not np.isnan(run.log.finish_s).any()
