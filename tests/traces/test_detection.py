import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackcast.traces.detection import find_inputs, read_input
from rackcast.traces.storage import write_parquet

FIXTURES = Path(__file__).parent / "fixtures"
KINDS = {
    "all_reduce.log": "nccl_tests",
    "config.json": "hf_config",
    "megatron.log": "megatron_log",
    "runs.csv": "measurement_table",
    "torchtitan.log": "torchtitan_log",
}
PLACE = st.floats(0, 1)
INSERTS = st.binary(max_size=3) | st.sampled_from(
    [b"0", b"-", b"9" * 30, b"e999", b'"', b"\n", b",", b"null"]
)


@pytest.mark.parametrize(("name", "kind"), KINDS.items())
def test_content_decides_whatever_the_name_packing_and_encoding(tmp_path, name, kind):
    disguised = tmp_path / "trace.et"
    disguised.write_bytes(gzip.compress((FIXTURES / name).read_text().replace("\n", "\r\n").encode("utf-16")))
    found, original = read_input(disguised), read_input(FIXTURES / name)
    assert (found.kind, found.error) == (kind, None)
    numbers = {key: value for key, value in original.reading.summaries[0].items() if key != "shape"}
    assert numbers.items() <= found.reading.summaries[0].items()


@pytest.mark.parametrize("name", KINDS)
@given(edits=st.lists(st.tuples(PLACE, st.integers(0, 12), INSERTS), max_size=4), kept=st.just(1) | PLACE)
def test_a_damaged_file_gives_a_storable_result_or_an_error_that_names_it(tmp_path, name, edits, kept):
    data = bytearray((FIXTURES / name).read_bytes())
    for place, length, insert in edits:
        start = int(place * len(data))
        data[start : start + length] = insert
    (tmp_path / name).write_bytes(data[: int(kept * len(data))])
    found = read_input(tmp_path / name)
    if found.reading is None:
        assert name in found.error
        return
    assert json.dumps(found.reading.summaries, allow_nan=False)
    for schema, frame in found.reading.tables:
        write_parquet(tmp_path / "table.parquet", frame, schema)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"PK\x03\x04\x00", "Excel workbook"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"Dear diary", "no format that Rackcast reads"),
    ],
)
def test_a_file_of_another_kind_is_explained(tmp_path, data, cause):
    (tmp_path / "x.csv").write_bytes(data)
    assert cause in read_input(tmp_path / "x.csv").error


def test_folders_are_walked_in_order_past_hidden_files_and_loops(tmp_path):
    for name in ("b/2.log", "b/1.log", "a.log", ".DS_Store"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x")
    (tmp_path / "b" / "up").symlink_to(tmp_path)
    assert [path.name for path in find_inputs(tmp_path)] == ["a.log", "1.log", "2.log"]


def test_a_folder_of_profiles_is_read_without_importing_the_other_readers(cases, tmp_path):
    shutil.copy(cases / "trace_decode_h100.json", tmp_path)
    script = (
        "import sys; from rackcast.pipeline.cli import main; assert main(['ingest', sys.argv[1]]) == 0; "
        "assert not {'pandas', 'pydantic', 'numba'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
