"""Real traces against values that were worked out independently."""

import csv

import pytest

from rackcast.traces.detection import read_input


@pytest.mark.parametrize("kind", ["kineto", "chakra", "nsys"])
def test_summaries_equal_the_expected_values(samples, kind):
    with (samples / "expected" / f"{kind}.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert rows
    for row in rows:
        found = read_input(samples / row["file"])
        assert (found.kind, found.error) == (kind, None)
        summary = found.reading.summaries[int(row.get("device", 0))]
        for column in row.keys() - {"file", "hta_matches"}:
            expected = row[column] if column == "schema" else float(row[column]) if row[column] else None
            assert summary[column] == expected, (row["file"], column)


@pytest.mark.parametrize(
    ("name", "advice"), [("pytorch_et_0.json.gz", "Bring the Kineto"), ("final.0.json.gz", "Bring the .et")]
)
def test_json_graphs_say_what_to_bring(samples, name, advice):
    assert advice in read_input(samples / "chakra/megatron_v100_tp2" / name).error
