"""An engine's step under each mode, against counts made by hand."""

import numpy as np
import pytest

from rackcast.models.serving import work as w
from rackcast.models.serving.run import simulate, traffic_of
from rackcast.models.units import MS, US


@pytest.fixture(scope="module")
def costs(scenario):
    def build(*overrides):
        served = scenario("workload=serving", "hardware=b200", "workload.requests=1", "plan.tp=1", *overrides)
        return simulate(served, traffic_of(served, {})).deployments[0].costs

    return build


def test_a_step_pays_for_each_launch_and_copy_and_for_the_host_work_that_they_expose(costs, scenario):
    fit = scenario().calibration.security
    mode, copy_us = fit.blackwell_spt, fit.blackwell_spt.copy_latency_us - fit.plain_copy_latency_us
    graph_s = mode.graph_step_added_ms * MS
    calls_s = graph_s + (11 * copy_us + 23 * mode.launch_added_us) * US

    def added_s(*overrides):
        return costs(*overrides).decode_s(8, 1000) - costs().decode_s(8, 1000)

    assert added_s("security=blackwell_spt", "software.blocked_host_ms=3") == pytest.approx(calls_s + 3 * MS)
    assert added_s("security=blackwell_spt", "software.blocked_host_ms=0") == pytest.approx(calls_s)
    assert added_s("security=blackwell_spt", "serving_policy.one_graph_per_step=true") == pytest.approx(
        graph_s
    )
    assert added_s("security=tdisp") == added_s("software.blocked_host_ms=3") == 0


def test_each_guess_of_a_draft_pays_again(costs):
    def overhead_s(guesses):
        draft = "serving_policy.draft.method=eagle3", f"serving_policy.draft.tokens={guesses}"
        return costs("security=blackwell_spt", *draft).work.by_emitted.table[w.OVERHEAD_S, 0]

    assert overhead_s(4) == pytest.approx(2 * overhead_s(2))
    assert overhead_s(2) > 0


@pytest.mark.parametrize(("hardware", "mode"), [("h100_sxm", "hopper_ppcie"), ("b200", "blackwell_mpt")])
def test_an_all_reduce_through_peers_memory_survives_and_one_by_multicast_does_not(costs, hardware, mode):
    def latency_s(*overrides):
        table = costs(f"hardware={hardware}", "plan.tp=8", *overrides).work.by_tokens.table
        return table[w.COLLECTIVE_LATENCY, 0]

    secured, multicast = f"security={mode}", "software.own_all_reduce_multicasts=true"
    assert latency_s(multicast) == latency_s() == pytest.approx(latency_s(secured), rel=0.02)
    assert (
        latency_s(secured, multicast)
        == latency_s(secured, "software.own_all_reduce_mib=0")
        > latency_s(secured)
    )


def test_ciphers_on_sms_draw_power(costs):
    plain, sealed = (
        costs("plan.tp=2", *security).work.by_tokens for security in ([], ["security=inline_gcm"])
    )
    # Two ranks each seal and open a whole vector, twice in each of 32 layers. Each byte is read and written.
    np.testing.assert_allclose(
        sealed.table[w.HBM_BYTES] - plain.table[w.HBM_BYTES], 2 * 2 * 64 * plain.counts * 4096 * 2
    )
    assert np.all(sealed.table[w.COMPUTE_S] > plain.table[w.COMPUTE_S])
