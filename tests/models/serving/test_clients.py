"""What a client waits for besides its own iterations."""

import numpy as np
import pytest

from rackcast.models.serving.clients import missed_step_s
from rackcast.models.serving.latency import Latencies

TENANT = {"input_tokens": 1300, "output_tokens": 40}


def test_a_lone_client_misses_no_step(ran):
    assert not missed_step_s(ran([TENANT], workload={"concurrency": 1, "requests": 3})).any()


def test_a_request_that_finds_its_replica_decoding_misses_a_planned_step(ran):
    tenant = {"input_tokens": 10, "output_tokens": 400, "rate_per_s": 1, "arrival_cv": 0}
    run = ran([tenant], workload={"requests": 2})
    costs, (first_s, second_s) = run.deployments[0].costs, missed_step_s(run)
    assert (first_s, second_s) == (0, pytest.approx(costs.decode_s(1, 70), rel=0.02))
    waited_s = np.subtract(run.log.first_token_s, run.log.arrival_s)
    alone_s, behind_s = Latencies.of(run).ttft_s - waited_s
    assert behind_s - alone_s == pytest.approx(costs.fit.lookahead_steps * second_s)


def test_without_overlap_a_step_waits_for_its_planning_and_no_newcomer_misses_one(ran):
    tenant = {"input_tokens": 10, "output_tokens": 400, "rate_per_s": 1, "arrival_cv": 0}
    overlapped, serial = (
        ran([tenant], workload={"requests": 2}, top={"software": {"async_scheduling": is_async}})
        for is_async in (True, False)
    )
    quick, slow = (run.deployments[0].costs for run in (overlapped, serial))
    assert slow.decode_s(1, 70) - quick.decode_s(1, 70) == pytest.approx(slow.fit.planning_s)
    assert not missed_step_s(serial).any()


@pytest.mark.parametrize(("resends", "passes"), [(False, 1), (True, 2)])
def test_a_prompt_that_is_sent_to_each_pool_passes_two_front_ends(ran, resends, passes):
    top = {"plan": {"prefill": {"replicas": 1}}, "software": {"resends_prompts": resends}}
    run = ran([TENANT], gpus=2, workload={"concurrency": 1, "requests": 1}, top=top)
    fit, waited_s = run.deployments[0].costs.fit, np.subtract(run.log.first_token_s, run.log.arrival_s)
    passing_s = fit.request_s + TENANT["input_tokens"] * fit.prompt_token_s
    assert Latencies.of(run).ttft_s - waited_s == pytest.approx(passes * passing_s)


def test_a_prefill_replica_sends_a_batchs_prompts_one_after_another(ran):
    pools = {"plan": {"prefill": {"replicas": 1}}}
    tenant = {"input_tokens": 128, "output_tokens": 2}
    run = ran([tenant], gpus=2, workload={"offline": True, "requests": 4}, top=pools)
    copying_s = np.array(run.log.transfer_s) - run.deployments[0].costs.fit.handoff_s
    np.testing.assert_allclose(copying_s / copying_s[0], [1, 2, 3, 4], rtol=1e-6)
