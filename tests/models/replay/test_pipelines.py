"""Batched sends, from a toy pipeline that shares no code with replay. Running it again answers a what-if."""

from collections import Counter

import numpy as np
import pytest

from rackcast.models.replay.rebuild import rebuild
from rackcast.models.replay.recording import (
    MESSAGE,
    OPERATION,
    UNKNOWN,
    Exchange,
    Kind,
    ProcessGroup,
    RecordedJob,
    Recording,
)
from rackcast.models.replay.run import replay
from rackcast.traces.recordings.jobs import read_job
from rackcast.traces.recordings.timeline import write_replay_timeline

FORWARD_NS, TRANSFER_NS, MICROBATCHES = 4_000_000, 400_000, 8


def one_f_one_b(stage, stages):
    """Megatron's order. A number is a kernel's length; a list is a batch of (peer, is a send)."""
    down, up = ([(peer, sends) for sends in (True, False)] for peer in (stage + 1, stage - 1))
    warmup = stages - 1 - stage
    steps = [up[1:], 1, down[:1]] * warmup + [up[1:]]
    for left in reversed(range(MICROBATCHES - warmup)):
        steps += [1, down, 2, up if left else up[:1]]
    steps += [down[1:], 2, up[:1]] * warmup
    return [
        step if isinstance(step, int) else [one for one in step if 0 <= one[0] < stages] for step in steps
    ]


def ring(stage, stages):
    """As in an interleaved schedule, each batch has both neighbours."""
    return [1, [((stage + 1) % stages, True), ((stage - 1) % stages, False)]] * MICROBATCHES


def run(program, stages, slowdown=None, transfer_ns=TRANSFER_NS):
    """Each stage's (start, end, step). A message moves once both its ends have started."""
    steps = [[step for step in program(stage, stages) if step] for stage in range(stages)]
    jitter = np.random.default_rng(0).uniform(0.8, 1.2, (stages, max(map(len, steps))))
    done, posted, counted = [[] for _ in steps], {}, Counter()
    while any(len(own) < len(todo) for own, todo in zip(done, steps, strict=True)):
        for stage, own in enumerate(done):
            if len(own) == len(steps[stage]):
                continue
            step, now = steps[stage][len(own)], own[-1][1] if own else 0
            if isinstance(step, int):
                length = step * FORWARD_NS * jitter[stage, len(own)] * (slowdown or {}).get(stage, 1)
                own.append((now, now + int(length), step))
                continue
            ends = [(stage, peer, sends, counted[stage, peer, sends]) for peer, sends in step]
            posted |= dict.fromkeys(ends, now)
            others = [posted.get((peer, stage, not sends, number)) for _, peer, sends, number in ends]
            if None not in others:
                own.append((now, max(now, *others) + transfer_ns, step))
                counted.update(end[:3] for end in ends)
    return done


def span_s(done):
    return max(own[-1][1] for own in done) * 1e-9


def recorded(done, names, width=1):
    """`width` ranks in each stage, which all do the same."""
    stages, ranks = len(done), {}
    for rank in range(stages * width):
        rows, messages = [], []
        for index, (start, end, step) in enumerate(done[rank // width]):
            sort = (0, Kind.GEMM, 0) if isinstance(step, int) else (1, Kind.COMMUNICATION, Exchange.SEND_RECV)
            group = 0 if sort[0] and names != "nothing" else UNKNOWN
            rows.append((start, end, 7, index, *sort, UNKNOWN, False, group))
            if sort[0] and names == "peers":
                messages += [(index, peer * width + rank % width, sends, 2**20) for peer, sends in step]
        pipeline = ProcessGroup("pp", stages, tuple(range(rank % width, stages * width, width)))
        ranks[rank] = Recording(
            np.array(rows, OPERATION),
            ("gemm", "ncclDevKernel_SendRecv"),
            groups=(pipeline,),
            messages=np.array(messages, MESSAGE),
        )
    return RecordedJob(ranks, stages * width)


@pytest.mark.parametrize(
    ("program", "names", "width"),
    [
        (one_f_one_b, "peers", 1),
        (one_f_one_b, "group", 2),
        (one_f_one_b, "nothing", 1),
        (one_f_one_b, "nothing", 2),
        (ring, "peers", 1),
    ],
)
def test_what_ifs_match_running_the_pipeline_again(scenario, shifted, program, names, width):
    done = run(program, 4)
    rebuilt = rebuild(shifted(recorded(done, names, width), width, 1_000_000))
    assert rebuilt.matched.rows["transfer_s"] == pytest.approx(TRANSFER_NS * 1e-9)
    assert rebuilt.matched.clock_offset_ns[width] == 1_000_000
    assert set(rebuilt.matched.awaited["partner"] % width - rebuilt.matched.awaited["rank"] % width) == {0}
    for overrides, truth in (
        ([], done),
        (["replay.free_communication=true"], run(program, 4, transfer_ns=0)),
        ([f"replay.straggler_rank={2 * width}", "replay.straggler_slowdown=2"], run(program, 4, {2: 2})),
    ):
        assert replay(rebuilt, scenario(*overrides)).replayed_s == pytest.approx(span_s(truth), rel=1e-6)


def test_unnamed_batches_with_two_peers_keep_the_waits_that_showed(scenario):
    done = run(ring, 4)
    job, slow = recorded(done, "group"), scenario("replay.straggler_rank=2", "replay.straggler_slowdown=2")
    assert replay(job, scenario()).replayed_s == pytest.approx(span_s(done))
    assert replay(job, slow).replayed_s == pytest.approx(span_s(run(ring, 4, {2: 2})), rel=0.02)


def test_named_messages_are_matched_when_a_rank_stops_early():
    done = run(one_f_one_b, 3)
    whole = rebuild(recorded(done, "peers")).matched.awaited
    done[1] = done[1][:-4]
    cut = rebuild(recorded(done, "peers")).matched.awaited
    assert set(cut.tolist()) < set(whole.tolist())
    assert len(cut) == len(whole) - 2 * 3


def test_a_missing_stage_keeps_its_waits(scenario):
    done = run(one_f_one_b, 4)
    job = recorded(done, "group")
    result = replay(RecordedJob({rank: job.ranks[rank] for rank in (0, 1)}, 4), scenario())
    assert result.replayed_s == pytest.approx(span_s(done))


def test_a_replayed_pipeline_reads_back(scenario, tmp_path):
    first = replay(recorded(run(one_f_one_b, 4), "group"), scenario())
    write_replay_timeline(tmp_path / "out.json", first, scenario(), {})
    again = replay(read_job(tmp_path / "out.json"), scenario())
    assert again.breakdown_s == pytest.approx(first.breakdown_s, abs=1e-8)
