"""Writes a benchmark's input. Usage: inputs.py KIND PATH ARGUMENT, where KIND is a function below."""

import gzip
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from rackcast.pipeline.config.scenarios import load_scenario
from rackcast.pipeline.studies.public_traces.pinned import pinned
from rackcast.pipeline.workflow.download import fetch

H100_JOB = "kineto/nanogpt_h100_dp8/"
RUNS = Path(__file__).resolve().parents[2] / "traces" / "measured" / "training_runs.csv"


def h100_job(folder: Path, mirror: str) -> None:
    """Gzipped, as it was published."""
    folder.mkdir()
    for download in (file for file in pinned() if file.name.startswith(H100_JOB)):
        fetch(download, plain := folder / Path(download.name).name, Path(mirror) if mirror else None)
        plain.with_suffix(".json.gz").write_bytes(gzip.compress(plain.read_bytes(), 6))
        plain.unlink()


def long_trace(path: Path, size_bytes: str) -> None:
    """The events of the H100 job's first rank, repeated."""
    text = gzip.decompress(Path("h100_job/rank0.json.gz").read_bytes())
    first, last = text.index(b"[", text.index(b'"traceEvents"')) + 1, text.rindex(b"]")
    with path.open("wb") as target:
        target.write(text[:last])
        while target.tell() + len(text) / 2 < int(size_bytes):
            target.write(b"," + text[first:last])
        target.write(text[last:])


def training_runs(path: Path, rows: str) -> None:
    """The measured runs over again. Each round has larger batches, so that no two rows are the same."""
    runs, row = pd.read_csv(RUNS, dtype=str), np.arange(int(rows))
    table = runs.iloc[row % len(runs)].assign(run_id=[f"run{number}" for number in row])
    table["global_batch"] = pd.to_numeric(table["global_batch"]).astype("Int64") * (1 + row // len(runs))
    table.to_csv(path, index=False)


def requests(path: Path, rows: str) -> None:
    """In Azure's layout, with dates."""
    random = np.random.default_rng(0)
    since = pd.to_timedelta(random.exponential(0.01, int(rows)).cumsum(), "s").round("ms")
    prompts, answers = random.integers(1, 8000, (2, int(rows)))
    columns = {"TIMESTAMP": pd.Timestamp("2024-05-10") + since, "ContextTokens": prompts}
    pd.DataFrame(columns | {"GeneratedTokens": answers}).to_csv(path, index=False)


def tenants(path: Path, count: str) -> None:
    """A config folder: the packaged tenants over again at Zipf rates, whose weights overflow the node."""
    listed = load_scenario("workload=multi_tenant").workload.model_dump(mode="json", exclude_none=True)[
        "tenants"
    ]
    many = [
        listed[n % len(listed)] | {"name": f"t{n}", "rate_per_s": 1.5 / (n + 1)} for n in range(int(count))
    ]
    (path / "workload").mkdir(parents=True)
    choice = {"defaults": ["multi_tenant", "_self_"], "duration_s": 3600, "tenants": many}
    (path / "workload" / "many_tenants.yaml").write_text(json.dumps(choice))


if __name__ == "__main__":
    kinds = {kind.__name__: kind for kind in (h100_job, long_trace, training_runs, requests, tenants)}
    kinds[sys.argv[1]](Path(sys.argv[2]), sys.argv[3])
