import json

import pytest


@pytest.fixture(scope="session")
def write_rank():
    """Writes one of two ranks: a GEMM, which is longer on rank 1, an all-reduce and another GEMM."""

    def write(path, rank, gpu="NVIDIA A100-SXM4-80GB"):
        def kernel(name, start_us, end_us, **args):
            times = {"ts": start_us, "dur": end_us - start_us}
            return {"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7, **times, "args": args}

        arrival_us = 1000 * (rank + 1)
        sizes = {"In msg nelems": 2**24, "dtype": "Float", "Group size": 2, "Process Group Ranks": "[0, 1]"}
        trace = {
            "distributedInfo": {"rank": rank, "world_size": 2},
            "deviceProperties": [{"id": 0, "name": gpu}],
            "traceEvents": [
                kernel("gemm", 0, arrival_us),
                kernel("ncclKernel_AllReduce", arrival_us, 2500, **sizes),
                kernel("gemm", 2500, 4000),
            ],
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(trace))
        return path

    return write


@pytest.fixture
def job(write_rank, tmp_path):
    folder = tmp_path / "inputs" / "my job é"
    for rank in (0, 1):
        write_rank(folder / f"rank{rank}.json", rank)
    return folder
