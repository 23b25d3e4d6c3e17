import json
import shutil

import pytest

import rackcast


@pytest.fixture
def folder(tmp_path, repository):
    copy = shutil.copytree(repository / "tests" / "traces" / "fixtures", tmp_path / "José's [bold]{runs}")
    (copy / "empty.csv").touch()
    return copy


def test_a_folder_gives_an_object_for_each_file_and_names_the_bad_one(cli, folder):
    code, out, _ = cli("ingest", folder, "--json")
    entries = {entry["file"].rpartition("/")[2]: entry for entry in json.loads(out)}
    assert (code, json.loads(out)) == (0, rackcast.ingest(folder))
    assert (entries["runs.csv"]["kind"], entries["runs.csv"]["rows"]) == ("training_runs", 2)
    assert entries["all_reduce.log"]["largest_size_bytes"] == 2**28
    assert "is empty" in entries["empty.csv"]["error"]


def test_people_get_tables_with_names_as_they_are(cli, folder):
    shutil.copy(folder / "runs.csv", folder / "more.csv")
    code, out, _ = cli("ingest", folder)
    assert code == 0
    assert all(text in out for text in ("[bold]{runs}", "peak_bus_gb_per_s", "more.csv", "not read: "))


@pytest.mark.parametrize(("name", "cause"), [("empty.csv", "is empty"), ("absent", "does not exist")])
def test_a_bad_file_that_was_named_exits_with_2(cli, folder, name, cause):
    code, out, err = cli("ingest", folder / "runs.csv", folder / name, "--json")
    assert (code, out) == (2, "")
    assert f"{name} {cause}" in err


def test_an_empty_folder_exits_with_2(cli, tmp_path):
    assert cli("ingest", tmp_path) == (2, "", f"rackcast: {tmp_path} holds no files.\n")


def test_several_traces_show_the_first_ones_tables(cli, samples):
    code, out, _ = cli("ingest", samples / "kineto/dlrm_v100_8")
    assert (code, out.count("time_by_class_us (first row)")) == (0, 1)
