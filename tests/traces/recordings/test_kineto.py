import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackcast.models.errors import InputError
from rackcast.models.replay.recording import Call, Exchange, Kind
from rackcast.traces.detection import detect, read_input
from rackcast.traces.recordings import json_events
from rackcast.traces.recordings.jobs import read_job
from rackcast.traces.recordings.kineto import read_kineto
from rackcast.traces.recordings.names import kernel_kind

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f16_RING_LL(ncclDevComm*)"
SIZED = {"In msg nelems": 1000, "Out msg nelems": 8000, "dtype": "BFloat16", "Group size": 8}


def event(name, ts, dur, cat="kernel", **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": 0, "tid": 7, "ts": ts, "dur": dur, "args": args}


EVENTS = [
    event("ncclDevKernel_Generic(x)", 50, 100, stream=20, **SIZED, **{"Collective name": "_allgather_base"}),
    event("sm90_gemm", 0, 80),
    event("add", 60, 40, stream=8),
    event("Memcpy DtoH (Device -> Pinned)", 190, 10, "gpu_memcpy", bytes=4),
    event("ProfilerStep#1", 0, 500, "gpu_user_annotation"),
    event("triton_kernel", 0, 500, "cpu_op", stream=7),
    event("hipMemcpyAsync", 5, 1, "cuda_runtime", stream="0x0", bytes="4", correlation=3),
    {"ph": "X", "cat": "overhead", "name": "Buffer Flush", "pid": -1, "tid": 0, "ts": 1, "dur": 1},
    {"ph": "M", "name": "process_name", "pid": "Spans", "args": {"name": 'tricky }, {"ph": "X"} ] é'}},
]


@pytest.fixture
def write(tmp_path):
    def to_file(events=EVENTS, name="trace.json", **header):
        (tmp_path / name).write_text(json.dumps({"traceEvents": events, **header}))
        return tmp_path / name

    return to_file


def summary_of(path):
    (summary,) = detect(path).read(path).summaries
    return summary


def test_a_summary_counts_overlap_once_and_only_gpu_work(write):
    summary = summary_of(write(distributedInfo={"rank": 3, "world_size": 8}))
    expected = {
        "rank": 3, "gpu_kernels": 3, "nccl_kernels": 1, "span_us": 200, "compute_us": 100, "comm_us": 100,
        "exposed_comm_us": 50, "overlap": 0.5, "collective_bytes": 16000,
        "time_by_class_us": {"gemm": 80, "elementwise": 40, "communication": 100, "device_to_host": 10},
    }  # fmt: skip
    assert {key: summary[key] for key in expected} == expected
    (collective,) = summary["collectives"]
    assert collective["collective"] == "all_gather"
    assert collective["bus_gb_per_s"] == pytest.approx(16000 / 100e-6 * 7 / 8 / 1e9)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("add", "addé").encode("cp1252"),
        lambda text: json.dumps(json.loads(text)["traceEvents"]).encode(),
        lambda text: text.replace('"kernel"', '"Kernel"').replace('"tid": 7', '"tid": "stream 7"').encode(),
        lambda text: text.replace('"ts": 50', '"ts": 5e1').replace('"dur": 80', '"dur": "80"').encode(),
    ],
    ids=["gzip", "bom", "utf16", "crlf", "not-utf8", "bare-list", "old-categories", "other-numbers"],
)
def test_other_spellings_give_the_same_summary(write, tmp_path, save):
    (tmp_path / "other.bin").write_bytes(save(json.dumps({"traceEvents": EVENTS}, indent=1)))
    assert summary_of(tmp_path / "other.bin") == summary_of(write())


@given(batch_bytes=st.integers(16, 2000))
def test_batches_may_be_cut_anywhere(write, monkeypatch, batch_bytes):
    path = write(EVENTS * 3, distributedInfo={"rank": 1, "pg_config": [{"a": 1}, {"a": 2}]})
    monkeypatch.setattr(json_events, "_BATCH_BYTES", batch_bytes)
    summary = summary_of(path)
    assert (summary["rank"], summary["gpu_kernels"], summary["collective_bytes"]) == (1, 9, 48000)


def test_batches_stay_small(write, monkeypatch):
    monkeypatch.setattr(json_events, "_BATCH_BYTES", 4096)
    sizes = [len(batch) for batch in json_events.event_batches(write(EVENTS * 200), {})]
    assert sum(sizes) == 200 * len(EVENTS)
    assert max(sizes) < 100


def test_epoch_times_keep_their_nanoseconds(write):
    path = write([event("a", "FIRST", 0.001), event("b", "SECOND", 0.001)])
    text = path.read_text().replace('"FIRST"', "1712195495505582.988")
    path.write_text(text.replace('"SECOND"', "1712195495505582.991"))
    assert summary_of(path)["span_us"] == 0.004


def test_old_files_take_sizes_from_the_annotation_around_the_launch(write):
    events = [
        event("nccl:all_reduce", 0, 5, "user_annotation", **{"Input Dims": [[9]], "Input type": ["float"]}),
        event(
            "nccl:all_reduce",
            10,
            9,
            "user_annotation",
            **{"Input Dims": [[4, 8]], "Input type": ["c10::Half"]},
        ),
        event("cudaStreamWaitEvent", 11, 1, "cuda_runtime", correlation=4),
        event("cuLaunchKernelEx", 12, 2, "cuda_driver", correlation=5),
        event("cudaStreamWaitEvent", 25, 1, "cuda_runtime", correlation=6),
        event(ALL_REDUCE, 20, 30, correlation=5),
    ]
    (recording,) = read_kineto(write(events))
    assert recording.operations[["exchange", "size_bytes"]].tolist() == [(Exchange.ALL_REDUCE, 64)]
    assert recording.calls[["correlation", "call"]].tolist() == [(5, Call.LAUNCH), (6, Call.STREAM_WAIT)]
    assert summary_of(write(events))["nccl_kernels_with_size"] == 0


def test_groups_are_restored_from_cut_lists_and_peers(write):
    cut = event(ALL_REDUCE, 0, 1, **{"Group size": 64, "Process Group Ranks": "[1, 9, 17, ..., 505]"})
    send = event("ncclDevKernel_SendRecv", 2, 1, **{"Collective name": "send", "Dst Rank": 2})
    (recording,) = read_kineto(write([cut, send], distributedInfo={"rank": 1}))
    assert [group.ranks for group in recording.groups] == [tuple(range(1, 512, 8)), (1, 2)]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("nvjet_tst_256x128_64x4", Kind.GEMM),
        ("void cutlass::device_kernel<flash::FlashAttnBwdSm90>", Kind.ATTENTION),
        ("triton_poi_fused__scaled_dot_product_attention_gemm_0", Kind.ELEMENTWISE),
        ("convert_to_half", Kind.ELEMENTWISE),
        ("rcclGenericKernel", Kind.COMMUNICATION),
    ],
)
def test_kernel_classes(name, kind):
    assert kernel_kind(name) is kind


@pytest.mark.parametrize(
    ("events", "header", "message"),
    [
        ([event("a", 0, -1)], {}, "duration is negative"),
        ([event("a", None, 1)], {}, "null is not a time"),
        ([event("a", 1e30, 1)], {}, "is not a time"),
        ([event("a", 0, 1, correlation=2**63)], {}, "too large"),
        ([event("a", 0, 1) | {"ph": "B"}], {}, "must have"),
        ([[1, 2]], {}, "not a Chrome trace event"),
        (EVENTS, {"distributedInfo": {"rank": -1}}, "header"),
        (EVENTS, {"rackcast": {"format_version": 99}}, "format version 99"),
    ],
)
def test_bad_content_is_refused_by_name(write, events, header, message):
    with pytest.raises(InputError, match=rf"trace\.json.*{message}"):
        read_kineto(write(events, **header))


def test_deep_nesting_is_refused(tmp_path):
    (tmp_path / "deep.json").write_text('{"traceEvents": [{"args": ' + "[" * 100_000 + "]" * 100_000 + "}]}")
    assert "nested" in read_input(tmp_path / "deep.json").error


@given(st.data())
def test_a_cut_file_is_never_read(write, data):
    path = write()
    content = path.read_bytes()
    path.write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    assert read_input(path).error


@given(st.data())
def test_a_changed_byte_gives_a_summary_or_a_message(write, data):
    content = bytearray((path := write()).read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(content)
    found = read_input(path)
    assert found.reading or str(path) in found.error


def test_a_folder_is_one_job(write, tmp_path):
    for rank in (2, 0):
        write(name=f"file{2 - rank}.json", distributedInfo={"rank": rank, "world_size": 4})
    (tmp_path / "notes.txt").write_text("taken on Tuesday")
    job = read_job(tmp_path)
    assert (list(job.ranks), job.world_size) == ([0, 2], 4)
    assert "notes.txt" in job.warnings[0]
    write(name="other.json", distributedInfo={"rank": 1, "world_size": 2})
    with pytest.raises(InputError, match="different jobs"):
        read_job(tmp_path)
    write(name="other.json", distributedInfo={"rank": 0, "world_size": 4})
    with pytest.raises(InputError, match="both hold rank 0"):
        read_job(tmp_path)


def test_a_host_execution_trace_says_what_to_bring(tmp_path):
    (tmp_path / "a.pt.trace.json").write_text('{"schema": "1.0.1", "pid": 1, "nodes": [{"id": 1}]}')
    for path in (tmp_path / "a.pt.trace.json", tmp_path):
        with pytest.raises(InputError, match=r"no durations\. Bring the Kineto trace"):
            read_job(path)


def test_a_batch_of_sends_takes_its_peers_and_size_from_the_requests_before_it(write):
    def request(ts, name, elements, **peer):
        described = {"Collective name": name, "In msg nelems": elements, "dtype": "BFloat16", **peer}
        return event("record_param_comms", ts, 1, "cpu_op", **described)

    batch = {"Collective name": "coalesced", "In msg nelems": 0, "dtype": "Byte"}
    events = [
        request(0, "send", 100, **{"Dst Rank": 8}),
        request(2, "send", 200, **{"Dst Rank": 0}),
        request(4, "recv", 250),
        request(6, "wait", 0),
        event("cuLaunchKernelEx", 10, 1, "cuda_driver", correlation=1),
        event("ncclDevKernel_SendRecv", 20, 5, correlation=1, **batch),
        event("cuLaunchKernelEx", 30, 1, "cuda_driver", correlation=2),
        event("ncclDevKernel_SendRecv", 40, 5, correlation=2, **batch),
        request(50, "send", 1),
    ]
    (recording,) = read_kineto(write(events))
    assert recording.messages.tolist() == [(1, 8, True, 200), (1, 0, True, 400), (1, -1, False, 500)]
    assert recording.operations["size_bytes"].tolist() == [600, -1]


def test_the_most_memory_reserved_on_the_gpu_is_kept(write):
    memory = [
        {"ph": "i", "name": "[memory]", "args": {"Device Type": device, "Total Reserved": reserved}}
        for device, reserved in ((1, 5), (0, 9), (1, 3))
    ]
    assert read_kineto(write([*EVENTS, *memory]))[0].peak_reserved_bytes == 5
