"""Rackcast's and aiconfigurator's errors on the same measured runs.

`list STRIDE` writes the runs to runs.json. `score STRIDE PEER_JSON [HELD_OUT_CSV]` compares the answers.
The runs are the strict H100 and H200 closed loops, since the peer takes a concurrency and no rate. Rackcast's
engines are refitted without each run's source, unless the validation study's table of that is given.
"""

import json
import sys
from pathlib import Path

import pandas as pd

from rackcast.models.specs.headline import HEADLINE_GPUS
from rackcast.pipeline.calibration.serving import serving_runs
from rackcast.pipeline.config.scenarios import load_scenario
from rackcast.pipeline.prediction.rows import records
from rackcast.pipeline.studies.serving.held_out import held_out_runs

METRICS = {"output_tokens_per_s": "Throughput", "tpot_ms": "TPOT", "ttft_ms": "TTFT"}


def compared_runs(stride: int) -> pd.DataFrame:
    runs = serving_runs()
    is_closed = (runs.load == "closed") & runs.phase.isin(["", "both"])
    return runs[runs.strict & runs.gpu.isin(HEADLINE_GPUS) & is_closed].iloc[::stride]


def held_out(table: str | None) -> pd.DataFrame:
    if table:
        return pd.read_csv(table).query("deal == 0")
    return held_out_runs(serving_runs(), load_scenario("workload=serving").calibration, deals_made=1)


def score(runs: pd.DataFrame, answers: str, table: str | None = None) -> list[dict]:
    """Median errors over the runs that both answer."""
    measured = runs.set_index("run_id")
    theirs = pd.DataFrame(json.loads(Path(answers).read_text()), measured.index)
    ours = held_out(table).pivot(index="run_id", columns="metric", values="predicted_new_source")
    sides = [side.reindex(index=measured.index, columns=list(METRICS)) for side in (ours, theirs)]
    rows = []
    for metric, name in METRICS.items():
        errors = pd.concat([(side[metric] / measured[metric] - 1).abs() for side in sides], axis=1).dropna()
        error, peer_error = errors.median()
        counts = {"runs": len(errors), "measured_runs": int(measured[metric].notna().sum())}
        rows.append({"work": name, **counts, "error": error, "peer_error": peer_error})
    return rows


if __name__ == "__main__":
    action, stride, *tables = sys.argv[1:]
    if action == "list":
        Path("runs.json").write_text(json.dumps(list(records(compared_runs(int(stride))).values())))
    else:
        print(json.dumps(score(compared_runs(int(stride)), *tables)))
