import json

import pytest

from rackcast.models.replay.rebuild import rebuild
from rackcast.traces.recordings.jobs import read_job
from rackcast.traces.traced_timings import collective_rows, gemm_rows

GEMM = "sm90_xmma_gemm_bf16bf16_bf16f32"


def event(cat, name, ts, dur, tid=1, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": 0, "tid": tid, "ts": ts, "dur": dur, "args": args}


def call(name, dims, dtype, ts, kernels_us, thread=1):
    """An operator that launches one kernel for each duration."""
    yield event("cpu_op", name, ts, 50, **{"Input Dims": dims, "Input type": [dtype] * len(dims)})
    for launch, duration_us in enumerate(kernels_us, start=ts + 1):
        yield event("cuda_runtime", "cudaLaunchKernel", launch, 0.5, thread, correlation=launch)
        yield event("kernel", GEMM, 9000 + 100 * launch, duration_us, 7, correlation=launch, stream=7)


def test_each_shape_gets_the_median_time_of_its_own_kernels(tmp_path):
    events = [
        *call("aten::mm", [[512, 128], [128, 256]], "c10::BFloat16", 0, [10]),
        *call("aten::addmm", [[256], [512, 128], [128, 256]], "c10::BFloat16", 100, [8, 4]),
        *call("aten::mm", [[512, 128], [128, 256]], "c10::BFloat16", 200, [90]),
        *call("aten::mm", [[64, 64], [64, 64]], "c10::Half", 300, [5], thread=2),
        *call("aten::mm", [[512, 128], [128, 256]], "float", 400, [70]),
        *call("aten::mm", [[512, 128], [128, 1]], "c10::Half", 500, [3]),
        *call("aten::mm", [], "c10::Half", 600, [3]),
    ]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events[::-1]}))
    (row,) = gemm_rows(tmp_path / "trace.json")
    assert [row[key] for key in ("dtype", "m", "n", "k", "time_us")] == [
        "bf16",
        512,
        256,
        128,
        pytest.approx(12),
    ]


def test_a_collective_is_timed_by_its_quickest_rank_and_call(tmp_path):
    sizes = {"In msg nelems": 1000, "Out msg nelems": 1000, "dtype": "Float", "Collective name": "allreduce"}
    group = {"Group size": 2, "Process Group Name": "0", "Process Group Ranks": "[0, 1]"}
    for rank, durations_us in enumerate([(500, 40), (30, 700)]):
        events = [
            event(
                "kernel",
                "ncclDevKernel_AllReduce_Sum_f32",
                end - dur,
                dur,
                stream=7,
                correlation=end,
                **sizes,
                **group,
            )
            for end, dur in zip((1000, 5000), durations_us, strict=True)
        ]
        trace = {"distributedInfo": {"rank": rank, "world_size": 2}, "traceEvents": events}
        (tmp_path / f"{rank}.json").write_text(json.dumps(trace))
    matched = rebuild(read_job(tmp_path)).matched
    (row,) = collective_rows(matched, gpus_per_node=8)
    assert [row[key] for key in ("size_bytes", "gpus", "nodes", "time_us")] == [4000, 2, 1, pytest.approx(30)]
    assert collective_rows(matched, gpus_per_node=1)[0]["nodes"] == 2


def test_real_gemms_run_under_the_datasheet_peak_and_near_it(samples):
    rows = gemm_rows(samples / "kineto" / "nanogpt_h100_dp8" / "rank0.json.gz")
    peak_flops_per_us = {"bf16": 989e6, "fp8": 1979e6}
    shares = [
        2 * row["m"] * row["n"] * row["k"] / row["time_us"] / peak_flops_per_us[row["dtype"]] for row in rows
    ]
    assert {row["dtype"] for row in rows} == {"bf16", "fp8"}
    assert 0.4 < min(shares) < max(shares) < 0.9
