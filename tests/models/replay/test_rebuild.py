from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackcast.models.replay.rebuild import rebuild
from rackcast.models.replay.recording import (
    HOST_CALL,
    OPERATION,
    STREAM_WAIT,
    UNKNOWN,
    Call,
    Exchange,
    Kind,
    RecordedJob,
    Recording,
    span_ns,
)
from rackcast.models.replay.run import replay
from rackcast.models.simulation.engine import DeadlockError
from rackcast.traces.recordings.jobs import read_job


def steps(job, count=12):
    """Uneven enough that a wrong match shows."""
    for step in range(count):
        job.kernel([1000 + 700 * (step**2 % 7) + 50 * rank for rank in range(len(job.ranks))])
        job.all_reduce(100).wait()
    return job


def edited(job, rank, **fields):
    return replace(job, ranks=job.ranks | {rank: replace(job.ranks[rank], **fields)})


def test_transfer_is_the_shortest_duration_and_the_rest_is_waiting(cluster, scenario):
    result = replay(steps(cluster(3)).job(), scenario())
    assert result.rebuilt.matched.rows["transfer_s"] == pytest.approx(100e-6)
    waiting_s = [parts["waiting_for_peers"] for parts in result.rank_breakdowns_s.values()]
    assert waiting_s == pytest.approx([12 * 100e-6, 12 * 50e-6, 0], abs=1e-9)


@pytest.mark.parametrize("kept", [slice(8, None), slice(None, -4)], ids=["opens late", "stops early"])
def test_ranks_with_different_windows_are_matched(cluster, shifted, kept):
    job = steps(cluster(2)).job()
    job = shifted(edited(job, 1, operations=job.ranks[1].operations[kept]), 1, 5_000_000)
    matched = rebuild(job).matched
    assert matched.clock_offset_ns == {0: 0, 1: 5_000_000}
    assert np.sum(matched.rows["members"] == 2) == job.ranks[1].communicates.sum()


def test_clocks_are_aligned_through_a_chain_of_groups(cluster, shifted):
    job = cluster(3).kernel(10).all_reduce(50, among=(1, 2)).all_reduce(50, among=(0, 2)).job()
    offsets = rebuild(shifted(shifted(job, 1, 7000), 2, -3000)).matched.clock_offset_ns
    assert offsets == {0: 0, 1: 7000, 2: -3000}


def test_unnamed_groups_are_told_apart_by_when_they_end(cluster):
    job = cluster(4)
    for step in range(8):
        job.kernel([1000, 1000, 1000 + 900 * step, 1000 + 900 * step])
        job.all_reduce(100, among=(0, 1)).all_reduce(100, among=(2, 3)).wait()
    job = job.job()
    for recording in job.ranks.values():
        recording.operations["group"] = UNKNOWN
    assert [group.ranks for group in rebuild(job).matched.groups] == [(0, 1), (2, 3)]


def test_a_root_that_left_early_does_not_wait(cluster, scenario):
    job = steps(cluster(2), 3).kernel([10, 5000]).all_reduce(20).job()
    for recording in job.ranks.values():
        recording.operations["exchange"][-1] = Exchange.BROADCAST
    root = job.ranks[0].operations
    root["end_ns"][-1] = root["start_ns"][-1] + 10_000
    timeline = replay(job, scenario()).timelines[0]
    assert timeline.end_s[-1] - timeline.start_s[-1] == pytest.approx(10e-6)


def test_one_rank_alone_keeps_its_waits_for_the_absent(cluster, scenario):
    job = cluster(2).kernel(500).all_reduce(100).wait().kernel([500, 900]).all_reduce(100).job(only=[0])
    result = replay(job, scenario())
    assert result.breakdown_s["exposed_transfer"] == pytest.approx(200e-6)
    assert result.replayed_s - result.free_communication_s == pytest.approx(200e-6)
    assert result.diagnosis.critical_path_s["absent_ranks"] == pytest.approx(400e-6)


def without_host(job):
    for rank in job.ranks:
        job = edited(job, rank, calls=np.zeros(0, HOST_CALL))
    return job


def test_waits_are_inferred_from_idling_alone(cluster, scenario):
    result = replay(without_host(steps(cluster(2)).job()), scenario("replay.free_communication=true"))
    assert result.replayed_s == pytest.approx(steps(cluster(2, transfer_speedup=np.inf)).span_s, rel=1e-3)


def test_a_recorded_wait_binds_even_if_it_never_did(cluster, scenario):
    job = without_host(cluster(1).all_reduce(100).kernel(400).kernel(400).job())
    faster = scenario("replay.kernel_speedup=40")
    assert replay(job, faster).replayed_s == pytest.approx(100e-6)
    job = edited(job, 0, waits=np.array([(7, 2, 20, 0)], STREAM_WAIT))
    assert replay(job, faster).replayed_s == pytest.approx(111e-6)


def test_a_full_launch_queue_is_not_taken_for_a_slow_host(cluster, scenario):
    job = cluster(1)
    (rank,) = job.ranks
    for launch in range(3000):
        asked_ns = rank.host_ns
        rank.host_ns = max(asked_ns + 2000, rank.operations[launch - 1024][1] if launch >= 1024 else 0)
        job.kernel(100)
        rank.calls[-1] = (asked_ns, *rank.calls[-1][1:])
    result = replay(job.job(), scenario("replay.kernel_speedup=10"))
    assert result.replayed_s == pytest.approx(3000 * 11e-6, rel=0.01)


def test_a_blocking_copy_holds_the_host(cluster, scenario):
    job = cluster(1).kernel(1000).think(10).kernel(5, Kind.DEVICE_TO_HOST)
    (rank,) = job.ranks
    rank.host_ns = rank.operations[-1][1]
    rank.calls[-1] = (rank.calls[-1][0], rank.host_ns, *rank.calls[-1][2:])
    job.think(100).kernel(10)
    assert replay(job.job(), scenario("replay.kernel_speedup=2")).replayed_s == pytest.approx(
        job.span_s - 505e-6
    )


@pytest.mark.parametrize(("silence_us", "saved_us"), [(5050, 5000), (5500, 0)], ids=["polling", "busy"])
def test_a_host_that_resumes_as_a_kernel_ends_was_polling_it(cluster, scenario, silence_us, saved_us):
    job = cluster(1).kernel(5000).think(silence_us).kernel(5000).think(silence_us).kernel(0)
    faster_s = replay(job.job(), scenario("replay.kernel_speedup=2")).replayed_s
    assert faster_s == pytest.approx(job.span_s - saved_us * 1e-6)


# The rank whose host holds up each job: the one that waits least in its collectives.
HOST_BOUND = {"dlrm_v100_8": 7, "megatron_a100_tp8": 0, "megatron_v100_tp2": 0, "nanogpt_h100_dp8": 1}
ONE_RANK = ["hta_a100_ddp2", "hta_v100_2_large", "nanogpt_h100_dp8_base", "tracelens_mi300x_resnet"]


@pytest.mark.parametrize("name", [*HOST_BOUND, *ONE_RANK])
def test_real_jobs_replay_within_three_percent(samples, scenario, shifted, name):
    job = read_job(samples / "kineto" / name)
    recorded_s = rebuild(job).recorded_s
    for version in (job, shifted(job, max(job.ranks), 1_000_000), shifted(job, min(job.ranks), -1_000_000)):
        result = replay(version, scenario())
        assert (result.recorded_s, result.replayed_s) == (recorded_s, pytest.approx(recorded_s, rel=0.03))
        for rank, timeline in result.timelines.items():
            own_s = timeline.end_s.max() - timeline.start_s.min()
            assert own_s == pytest.approx(span_ns(job.ranks[rank].operations) * 1e-9, rel=0.03)
        if name in HOST_BOUND:
            assert f"host CPU of rank {HOST_BOUND[name]}" in result.diagnosis.text
            assert result.free_communication_s > 0.99 * result.replayed_s


ticks = st.integers(0, 12)
operations = st.lists(
    st.tuples(
        ticks,
        ticks,
        st.integers(0, 2),
        st.integers(-1, 8),
        st.sampled_from(Kind),
        st.sampled_from(Exchange),
        st.integers(-1, 1),
    ),
    min_size=1,
    max_size=8,
)
host_calls = st.lists(st.tuples(ticks, ticks, st.integers(-1, 8), st.sampled_from(Call)), max_size=8)


def arbitrary_rank(operations, calls, tick_ns):
    rows = [
        (
            start * tick_ns,
            (start + length) * tick_ns,
            stream,
            correlation,
            0,
            kind,
            exchange,
            size,
            False,
            UNKNOWN,
        )
        for start, length, stream, correlation, kind, exchange, size in sorted(operations)
    ]
    made = [(start * tick_ns, (start + length) * tick_ns, *rest) for start, length, *rest in sorted(calls)]
    return Recording(np.array(rows, OPERATION), ("kernel",), np.array(made, HOST_CALL))


@given(
    ranks=st.lists(st.tuples(operations, host_calls), min_size=1, max_size=2),
    tick_ns=st.sampled_from([1, 10**6]),
)
def test_a_trace_that_makes_no_sense_still_replays_or_is_refused(scenario, ranks, tick_ns):
    job = RecordedJob({rank: arbitrary_rank(*lists, tick_ns) for rank, lists in enumerate(ranks)}, len(ranks))
    try:
        result = replay(job, scenario("replay.link_rate=0.5"))
        assert sum(result.diagnosis.critical_path_s.values()) == pytest.approx(result.replayed_s, abs=1e-12)
    except DeadlockError:
        assert len(ranks) > 1, "one rank's waits all point forward in time"
