import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackcast.models.errors import InputError
from rackcast.models.replay.rebuild import rebuild
from rackcast.models.replay.recording import Exchange
from rackcast.traces.detection import read_input
from rackcast.traces.recordings.jobs import read_job


def varint(value):
    return bytes([value & 0x7F | 0x80]) + varint(value >> 7) if value > 0x7F else bytes([value])


def field(number, value):
    """Protobuf's wire format, written out so that the test doesn't share the reader's schema."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def node(key, name, kind, duration_us, after=(), **attributes):
    typed = (field(1, label.encode()) + field(*value) for label, value in attributes.items())
    head = field(1, key) + field(2, name.encode()) + field(3, kind) + field(7, duration_us)
    return head + field(5, b"".join(map(varint, after))) + b"".join(field(10, item) for item in typed)


AS_BOOL, AS_INT32 = {"is_cpu_op": (27, 0)}, {"is_cpu_op": (7, 0)}
METADATA = field(2, field(1, b"schema") + field(29, b"1.0.2"))
NODES = [
    node(1, "aten::mm", 4, 10, is_cpu_op=(27, 1)),
    node(2, "sm90_gemm", 4, 300, [1], **AS_BOOL),
    node(3, "nccl:all_gather", 7, 5, [1, 99]),
    node(4, "ncclKernel", 7, 40, [2, 3], comm_size=(9, 4096), comm_type=(9, 2), **AS_INT32),
]


def framed(*messages):
    return b"".join(varint(len(message)) + message for message in messages)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "job.5.et").write_bytes(framed(METADATA, *NODES))
    return tmp_path / "job.5.et"


def test_counts(path):
    (summary,) = read_input(path).reading.summaries
    expected = {
        "schema": "1.0.2", "nodes": 4, "gpu_nodes": 2, "collective_nodes": 2, "data_deps": 5,
        "dangling_data_deps": 1, "duration_sum_us": 355, "comm_size_sum": 4096,
    }  # fmt: skip
    assert {key: summary[key] for key in expected} == expected


def test_nodes_are_laid_out_by_their_dependencies(path):
    recording = read_job(path).ranks[5]
    fields = recording.operations[["start_ns", "end_ns", "exchange"]]
    assert fields.tolist() == [(10_000, 310_000, Exchange.OTHER), (310_000, 350_000, Exchange.ALL_GATHER)]
    assert not recording.timed


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (framed(METADATA, *NODES)[:-3], "cut short"),
        (framed(METADATA), "no Chakra nodes"),
        (framed(METADATA, NODES[0], NODES[0]), "node 1 twice"),
        (framed(METADATA, node(1, "a", 4, 1, [2]), node(2, "b", 4, 1, [1])), "circle"),
        (framed(METADATA, NODES[0]), "no GPU work"),
    ],
    ids=range(5),
)
def test_bad_files_are_refused(path, content, message):
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_job(path)


@given(st.data())
def test_a_changed_byte_gives_a_summary_or_a_message(path, data):
    content = bytearray(framed(METADATA, *NODES))
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(content)
    found = read_input(path)
    assert found.reading or str(path) in found.error


@given(st.text("abc,; \n\r\t#0123456789.", max_size=300))
def test_text_is_not_taken_for_chakra(path, text):
    path.write_text(text)
    assert read_input(path).kind != "chakra"


def test_a_message_meets_its_named_peer(tmp_path):
    def message(key, kind, **peer):
        return node(key, "ncclKernel_SendRecv", kind, 40, comm_size=(9, 4096), **AS_BOOL, **peer)

    stages = (
        [message(1, 5, comm_dst=(7, 1))],
        [message(1, 6, comm_src=(7, 0)), message(2, 5, comm_dst=(7, 2))],
        [message(1, 6, comm_src=(7, 1))],
    )
    for rank, nodes in enumerate(stages):
        (tmp_path / f"job.{rank}.et").write_bytes(framed(METADATA, *nodes))
    matched = rebuild(read_job(tmp_path)).matched
    assert [group.ranks for group in matched.groups] == [(0, 1), (1, 2)]
    assert matched.rows["members"].tolist() == [2, 2]


def gathered(path):
    reading = read_input(path).reading
    return reading.summaries[0]["collectives"][0]["size_bytes"], bool(reading.warnings)


def test_a_gather_is_its_shard_times_its_listed_group(path):
    groups = (
        b'{"pg_name": "0", "ranks": [], "group_size": 8},{"pg_name": "3", "ranks": [4, 5], "group_size": 2}'
    )
    listing = node(5, "## process_group:init ##", 1, 0) + field(8, field(1, groups))
    gather = node(
        4, "ncclKernel", 7, 40, comm_size=(9, 4096), comm_type=(9, 2), pg_name=(29, b"3"), **AS_BOOL
    )
    path.write_bytes(framed(METADATA, listing, gather))
    assert (gathered(path), read_job(path).world_size) == ((2 * 4096, False), 8)


def test_without_a_list_the_files_beside_it_count_the_ranks(path):
    assert gathered(path) == (None, True)
    for rank in range(3):
        path.with_name(f"job.{rank}.et").write_bytes(path.read_bytes())
    assert gathered(path) == (4 * 4096, True)
