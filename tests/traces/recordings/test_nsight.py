import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackcast.models.replay.recording import Call, Exchange
from rackcast.traces.detection import read_input
from rackcast.traces.recordings.jobs import read_job

PROCESS = 5 << 24
SCRIPT = f"""
CREATE TABLE StringIds(id, value);
INSERT INTO StringIds VALUES (1, 'sm90_gemm'), (2, 'ncclDevKernel_SendRecv'), (3, 'cudaLaunchKernel_v7000'),
  (4, 'nccl:all_to_all');
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL(
  start, end, deviceId, streamId, correlationId, globalPid, demangledName);
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (3000, 9000, 0, 8, 2, {PROCESS}, 2),
  (1000, 5000, 0, 7, 1, {PROCESS}, 1), (0, 2000, 1, 7, 2, {2 * PROCESS}, 1);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME(start, end, correlationId, globalTid, nameId);
INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (200, 300, 2, {PROCESS + 9}, 3);
CREATE TABLE NVTX_EVENTS(start, end, text, textId, globalTid);
INSERT INTO NVTX_EVENTS VALUES (100, 400, NULL, 4, {PROCESS + 9});
"""


def database(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA synchronous=OFF; {script}")
    return path


@pytest.fixture
def path(tmp_path):
    return database(tmp_path / "report #1 é?.sqlite", SCRIPT)


def test_each_device_has_a_summary_and_the_file_is_left_alone(path):
    content = path.read_bytes()
    summaries = read_input(path).reading.summaries
    keys = ("device", "gpu_kernels", "kernel_span_us", "compute_us", "comm_us", "exposed_comm_us")
    assert [tuple(row[key] for key in keys) for row in summaries] == [(0, 2, 8, 4, 6, 4), (1, 1, 2, 2, 0, 0)]
    assert (path.read_bytes(), list(path.parent.iterdir())) == (content, [path])


def test_calls_and_ranges_go_to_their_own_process(path):
    first, second = read_job(path).ranks.values()
    assert (first.calls["call"].tolist(), len(second.calls)) == ([Call.LAUNCH], 0)
    assert first.operations["exchange"][1] == Exchange.ALL_TO_ALL


def test_another_database_is_refused(tmp_path):
    assert "without CUDA kernels" in read_input(database(tmp_path / "a.db", "CREATE TABLE t(x);")).error


@given(st.data())
def test_damage_gives_a_summary_or_a_message(path, data):
    content = bytearray(path.read_bytes())
    content[-data.draw(st.integers(1, 200)) - 4096 * data.draw(st.integers(0, 3))] ^= data.draw(
        st.integers(1, 255)
    )
    damaged = path.with_name("damaged")
    damaged.write_bytes(content[: data.draw(st.sampled_from([len(content), 5000]))])
    found = read_input(damaged)
    assert found.reading or str(damaged) in found.error
