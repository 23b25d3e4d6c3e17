"""The accuracy that the docs state is that of the tracked results, which a slow test regenerates."""

import re

import pandas as pd

import rackcast


def test_the_targets_table_is_current(repository):
    targets = pd.read_csv(repository / "results/reference/validation_targets.csv")
    stated = re.findall(
        r"\| (\d+) \| \*\*([\d.]+%)\*\* \| (.*?) \|", (repository / "docs/accuracy.md").read_text()
    )
    assert [(int(rows), result, "missed" not in target) for rows, result, target in stated] == [
        (row.rows, f"{row.result:.1%}", row.met) for row in targets.itertuples()
    ]
    repeated = re.findall(r"(?:mean|median) ([\d.]+%)", (repository / "README.md").read_text())
    assert repeated and set(repeated) <= {result for _, result, _ in stated}


def test_estimates_carry_the_validated_intervals(repository, scenario):
    committed, page = scenario().calibration.errors.intervals, (repository / "docs/accuracy.md").read_text()
    for row in pd.read_csv(repository / "results/reference/validation_intervals.csv").itertuples():
        interval = committed[row.kind_of_run]
        assert abs(interval.low - row.low) + abs(interval.high - row.high) < 0.01, "Run `make calibration`."
        assert f"{row.low:.2f} to {row.high:.2f} | {row.coverage:.0%}" in page


def test_the_readmes_first_result_is_current(repository):
    readme = (repository / "README.md").read_text()
    result = rackcast.estimate(*re.search(r"\$ rackcast estimate (.*)", readme)[1].split())
    assert f"{result['step_time_s']:.4g} s" in readme
    assert f"{result['peak_memory_gib']:.1f} of" in readme
