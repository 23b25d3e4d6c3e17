"""Exports in the form that Nsight Systems 2026.1 gives to ranges with NCCL's payload layouts."""

import gzip
import json
import sqlite3
import struct
from contextlib import closing

import pytest

from rackcast.models.replay.recording import UNKNOWN, Exchange
from rackcast.traces.detection import read_input
from rackcast.traces.recordings.jobs import read_job
from rackcast.traces.recordings.nvtx_payloads import Layouts

COMM, SIZE, PEER = "NCCL communicator ID", "Message size [bytes]", "Peer rank"
WORLD, PAIR, MB = 0xF123456789ABCDEF, 7, 10**6
TYPES = {COMM: ("Q", 18), SIZE: ("Q", 22), "Bytes": ("Q", 22)}
TABLES = """
PRAGMA synchronous=OFF;
CREATE TABLE StringIds(id, value UNIQUE);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL(
  start, end, deviceId, streamId, correlationId, globalPid, demangledName);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME(start, end, correlationId, globalTid, nameId);
CREATE TABLE NVTX_EVENTS(start, end, text, textId, globalTid, jsonTextId, jsonText TEXT, binaryData TEXT);
CREATE TABLE NVTX_PAYLOAD_SCHEMA_ENTRIES(domainId, schemaId, name, type, offset);
"""


class Export:
    """Each process makes its calls one after another, 100 ns apart. A kernel takes 10 us."""

    def __init__(self, path, form="blob"):
        self.path, self.form, self.now, self.schemas = path, form, 0, {}
        self.database = sqlite3.connect(path)
        self.database.executescript(TABLES)

    def insert(self, table, *values):
        self.database.execute(f"INSERT OR IGNORE INTO {table} VALUES ({','.join('?' * len(values))})", values)

    def string(self, value):
        self.insert("StringIds", hash(value), value)
        return hash(value)

    def blob(self, fields):
        schema, data = self.schemas.setdefault(tuple(fields), 2**24 + len(self.schemas)), b""
        for name, value in fields.items():
            letter, code = TYPES.get(name, ("i", 5))
            self.insert("NVTX_PAYLOAD_SCHEMA_ENTRIES", 1, schema, name, code, len(data) or None)
            data += struct.pack(f"<{letter}", value)
        return struct.pack("<4Q", 1, schema, len(data), 32) + data

    def call(self, process, name, fields=None, kernels=(), thread=1):
        """`kernels` are the device and name of each that is launched inside the call."""
        self.now += 100
        tid, text = (process + 1 << 24) + thread, json.dumps(fields)
        payload = {
            "blob": (None, None, fields and self.blob(fields)),
            "json": (None, fields and text, None),
            "json id": (fields and self.string(text), None, None),
            "none": (None, None, None),
        }[self.form]
        self.insert("NVTX_EVENTS", self.now, self.now + 90, None, self.string(name), tid, *payload)
        for at, (device, kernel) in enumerate(kernels, self.now + 1):
            self.insert("CUPTI_ACTIVITY_KIND_RUNTIME", at, at + 1, at, tid, self.string("cuLaunchKernelEx"))
            place = (at * 1000, at * 1000 + 10_000, device, 7, at, tid - thread)
            self.insert("CUPTI_ACTIVITY_KIND_KERNEL", *place, self.string(f"ncclDevKernel_{kernel}"))

    def init(self, process, communicator, rank, size):
        fields = {COMM: communicator, "No. of ranks": size, "Rank": rank, "CUDA device": process}
        self.call(process, "ncclCommInitRankConfig", fields)

    def collective(self, process, name, communicator, size):
        self.call(process, f"nccl{name}", {COMM: communicator, SIZE: size}, [(process, name)])

    def group(self, process, calls, kernels):
        self.call(process, "ncclGroupStart")
        for name, fields in calls:
            self.call(process, name, fields)
        self.call(process, "ncclGroupEnd", kernels=kernels)

    def saved(self):
        with closing(self.database):
            self.database.commit()
        return self.path

    def read(self):
        reading = read_input(self.saved()).reading
        keys = ("collective", "size_bytes", "ranks", "bus_gb_per_s")
        rows = [[tuple(row[key] for key in keys) for row in one["collectives"]] for one in reading.summaries]
        return rows, " ".join(reading.warnings)


@pytest.fixture
def export(tmp_path):
    return Export(tmp_path / "a.sqlite")


def sends(name, peers, size=MB):
    return [(name, {COMM: WORLD, SIZE: size, PEER: peer}) for peer in peers]


def test_a_blob_that_nsight_wrote():
    blob = bytes.fromhex(
        "0100000000000000 0900000100000000 1800000000000000 2000000000000000"
        "EFCDAB89674523F1 00F2052A01000000 0200000000000000"
    )
    layouts = Layouts([(1, 16777225, COMM, 18, None), (1, 16777225, SIZE, 22, 8), (1, 16777225, PEER, 5, 16)])
    assert layouts.fields(blob, None) == {COMM: WORLD, SIZE: 5_000_000_000, PEER: 2}
    with pytest.raises(ValueError, match="shorter than its schema"):
        layouts.fields(blob[:44], None)


@pytest.mark.parametrize("form", ["blob", "json", "json id"])
def test_sizes_and_bandwidths_are_those_of_nccl_tests(tmp_path, form):
    export = Export(tmp_path / "a.sqlite", form)
    export.init(0, WORLD, 5, 8)
    export.init(0, PAIR, 1, 2)
    export.collective(0, "AllReduce", PAIR, MB)
    export.collective(0, "AllGather", WORLD, MB)
    export.collective(0, "ReduceScatter", PAIR, MB)
    export.collective(0, "Broadcast", WORLD, MB)
    expected = [
        ("all_reduce", MB, 2, 100),
        ("all_gather", 8 * MB, 8, 700),
        ("reduce_scatter", 2 * MB, 2, 100),
        ("broadcast", MB, 8, 100),
    ]
    assert export.read() == ([expected], "")
    job = read_job(export.path)
    assert (list(job.ranks), job.world_size) == ([5], 8)


def test_the_layout_before_2_25_spans_the_job(export):
    export.call(0, "ncclCommInitRank", {"Rank": 0, "No. of ranks": 4, "CUDA device": 0})
    export.call(0, "ncclAllGather", {SIZE: MB}, [(0, "AllGather")])
    export.group(0, [("ncclSend", {"Bytes": MB, PEER: 1})], [(0, "SendRecv")])
    rows, warnings = export.read()
    assert rows == [[("all_gather", 4 * MB, 4, 300), ("send_recv", MB, 4, 100)]]
    assert "names no communicators" in warnings


def test_grouped_calls_add_up_under_the_outermost_group(export):
    export.init(0, WORLD, 0, 4)
    export.call(0, "ncclGroupStart")
    for size in (MB, 2 * MB):
        export.group(0, [("ncclAllReduce", {COMM: WORLD, SIZE: size})], [])
        export.call(0, "ncclBroadcast", {COMM: WORLD, SIZE: 5}, [(0, "Broadcast")], thread=2)
    export.call(0, "ncclGroupEnd", kernels=[(0, "AllReduce")])
    export.group(0, sends("ncclSend", range(4)) + sends("ncclRecv", range(4), 1), [(0, "SendRecv")])
    sizes = [row[:2] for row in export.read()[0][0]]
    assert sizes == [("all_reduce", 3 * MB), ("all_to_all", 4 * MB), ("broadcast", 5)]


def test_one_thread_may_drive_several_gpus(export):
    calls = [("ncclAllGather", {COMM: WORLD, SIZE: MB})] * 2
    export.group(0, calls, [(0, "AllGather"), (1, "AllGather")])
    rows, warnings = export.read()
    assert rows == [[("all_gather", 2 * MB, 2, 100)]] * 2
    assert "GPUs seen to use it" in warnings


def test_kernels_that_cannot_be_told_apart_get_no_size(export):
    calls = [
        ("ncclAllReduce", {COMM: communicator, SIZE: communicator % 99}) for communicator in (WORLD, PAIR)
    ]
    export.group(0, calls, [(0, "AllReduce")] * 2)
    export.collective(0, "Broadcast", WORLD, MB)
    export.collective(0, "AllGather", PAIR, MB)
    rows, warnings = export.read()
    assert [row[1] for row in rows[0]] == [None, None, MB]
    assert "3 of 4 NCCL kernels have no size" in warnings


def test_ranks_and_peers_are_found_across_files(tmp_path):
    for name, rank in zip("abcd", (3, 2, 1, 0), strict=True):
        export = Export(tmp_path / f"{name}.sqlite")
        export.init(0, PAIR, rank, 4)
        export.init(0, WORLD - rank % 2, 1 - rank // 2, 2)
        call = ("ncclSend" if rank < 2 else "ncclRecv", {COMM: WORLD - rank % 2, SIZE: MB, PEER: rank // 2})
        export.group(0, [call], [(0, "SendRecv")])
        export.saved()
    job = read_job(tmp_path)
    found = [recording.messages[["peer", "is_send"]].tolist() for recording in job.ranks.values()]
    assert found == [[(2, True)], [(3, True)], [(0, False)], [(1, False)]]
    assert job.ranks[0].operations["exchange"].tolist() == [Exchange.SEND_RECV]


def test_an_export_without_payloads_says_how_to_get_them(tmp_path):
    export = Export(tmp_path / "a.sqlite", "none")
    export.collective(0, "AllReduce", WORLD, MB)
    assert "--include-blobs=true" in export.read()[1]
    job = read_job(export.path)
    assert (job.first.operations["size_bytes"][0], "--include-blobs" in job.warnings[0]) == (UNKNOWN, True)


def test_a_damaged_payload_is_refused(tmp_path):
    export = Export(tmp_path / "a.sqlite", "json")
    export.collective(0, "AllReduce", WORLD, MB)
    export.database.execute("UPDATE NVTX_EVENTS SET jsonText = substr(jsonText, 1, 20)")
    assert "damaged Nsight export" in read_input(export.saved()).error


def test_the_real_export_has_ranges_without_payloads(samples):
    (warning,) = read_input(samples / "nsys" / "mfu_2gpu_before.sqlite.gz").reading.warnings
    assert "hold no payloads" in warning


def test_the_real_exports_kernels_are_tied_to_its_grouped_calls(samples, tmp_path):
    """Its ranges are given made-up payloads: 1 MB to and from each of the two ranks."""
    path = tmp_path / "filled.sqlite"
    path.write_bytes(gzip.decompress((samples / "nsys" / "mfu_2gpu_before.sqlite.gz").read_bytes()))
    with closing(sqlite3.connect(path)) as database, database:
        named = "textId IN (SELECT id FROM StringIds WHERE value IN ('ncclSend', 'ncclRecv'))"
        database.execute(
            f"UPDATE NVTX_EVENTS SET jsonText = ? WHERE {named}", [json.dumps({COMM: 1, SIZE: MB})]
        )
    for summary in read_input(path).reading.summaries:
        sized = [row for row in summary["collectives"] if row["size_bytes"]]
        found = [(row["collective"], row["size_bytes"], row["ranks"], row["calls"]) for row in sized]
        assert found == [("all_to_all", 2 * MB, 2, 32)]
