"""Simulates every measured H100 and H200 training step."""

from typing import Any

import pandas as pd

from rackcast.pipeline.config.experiment import Experiment
from rackcast.pipeline.workflow.study import Job, Shard, Table

AGREEMENT = 0.05
SHARDS = 2
HOPPER = ("h100", "h200")

_TIMES = {"measured_s": float, "analytical_s": float, "simulated_s": float, "difference": float}
_DESCRIBING = {"run_id": str, "source_id": str, "gpu": str, "model": str, "gpus": int, "pp": int, "vpp": int}
SIMULATED_RUNS = Table(
    "simulated_runs",
    "Step times of each measured run; difference is simulated over analytical, less 1.",
    {**_DESCRIBING, "strict": bool, **_TIMES},
)
DISAGREEMENTS = Table(
    "simulated_disagreements",
    f"Runs where the two models differ by more than {AGREEMENT:.0%}, and why.",
    {"run_id": str, "model": str, **_TIMES, "explanation": str},
)


def by_schedule(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    is_piped, is_interleaved = runs["pp"] > 1, runs["vpp"] > 1
    return {
        "no pipeline": runs[~is_piped],
        "1F1B": runs[is_piped & ~is_interleaved],
        "interleaved": runs[is_piped & is_interleaved],
    }


def in_sample_error(runs: pd.DataFrame, model: str) -> float:
    """The mean error of the `simulated` or the `analytical` times."""
    return float((runs[f"{model}_s"] / runs["measured_s"] - 1).abs().mean())


def run_shards(_: Experiment) -> list[Shard]:
    return [Shard(f"part{part}", {"part": part}) for part in range(SHARDS)]


def simulate_runs(job: Job) -> dict[str, list[dict[str, Any]]]:
    # Planning the workflow imports this module too, and should not wait for Numba.
    from rackcast.models.parallel.runs import Runs
    from rackcast.models.simulation.disagreement import disagreement
    from rackcast.models.simulation.step import simulate_step
    from rackcast.models.training.step import step_time
    from rackcast.pipeline.prediction.rows import Names, records
    from rackcast.pipeline.prediction.training import scenario_of
    from rackcast.traces import measured

    table, names = measured.load("training_runs"), Names(job.experiment.catalogue)
    table = table[table["gpu"].str.startswith(HOPPER) & table["step_time_s"].notna()]
    rows, apart = [], []
    for row in records(table.iloc[job.args["part"] :: SHARDS]).values():
        scenario = scenario_of(row, names)
        runs, simulated = Runs.of(scenario), simulate_step(scenario)
        analytical = step_time(runs)
        row |= {
            "measured_s": row["step_time_s"],
            "analytical_s": analytical.time_s.item(),
            "simulated_s": simulated.step_time_s,
            "difference": simulated.step_time_s / analytical.time_s.item() - 1,
        }
        rows.append({column: row[column] for column in (*_DESCRIBING, "strict", *_TIMES)})
        if abs(row["difference"]) > AGREEMENT:
            explanation = disagreement(runs, simulated, analytical).explanation
            apart.append(
                {column: row[column] for column in ("run_id", "model", *_TIMES)}
                | {"explanation": explanation}
            )
    return {SIMULATED_RUNS.name: rows, DISAGREEMENTS.name: apart}
