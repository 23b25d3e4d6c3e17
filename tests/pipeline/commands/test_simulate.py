"""`rackcast simulate` for training, and its timeline."""

import gzip
import json
from collections import defaultdict
from itertools import pairwise

import pytest

import rackcast

STEP = (
    *("model=llama3_8b", "model.layers=8", "topology.gpus=16", "workload.global_batch=8"),
    *("plan.tp=4", "plan.pp=2", "plan.vpp=2", "plan.recompute=full"),
)


def test_json_holds_the_promised_fields_and_they_add_up(cli):
    code, out, _ = cli("simulate", *STEP, "--json")
    result = json.loads(out)
    step_s = result["step_time_s"]
    assert code == 0
    assert result["tokens_per_s"] == pytest.approx(8 * 4096 / step_s)
    assert result["energy_j"] == pytest.approx(16 * result["mean_power_w"] * step_s)
    parts = [result["breakdown_s"], result["critical_path"]["parts_s"]]
    parts += [stage["breakdown_s"] for stage in result["stages"]]
    assert [sum(each.values()) for each in parts] == pytest.approx([step_s] * 4)
    assert {"scaleup_out", "nic_in", "pcie_out"} <= {link["link"] for link in result["links"]}


def test_people_get_the_stages_the_links_and_the_straggler(cli):
    _, out, _ = cli("simulate", *STEP, "faults.slow_gpu=13", "faults.slow_gpu_speed=0.5")
    assert "pipeline stage" in out
    assert "Link use" in out
    assert out.partition("most of the critical path")[2].split()[3] == "13"


def test_a_sweep_over_a_links_speed_is_monotonic():
    rows = rackcast.simulate(*STEP, "faults.degraded_gpu=0", "faults.degraded_link_speed=1,0.1,0.01")
    assert rows[0]["step_time_s"] < rows[1]["step_time_s"] < rows[2]["step_time_s"]


def test_a_fault_that_changes_nothing_is_pointed_out():
    result = rackcast.simulate("model=llama3_8b", "workload.global_batch=8", "faults.degraded_gpu=0")
    assert any("nothing over the degraded nic" in warning for warning in result["warnings"])


@pytest.mark.parametrize(
    "change", [(), ("faults.slow_gpu=5",), ("plan.offload=activations", "plan.zero_stage=3")]
)
def test_our_own_reader_replays_the_timeline(tmp_path, change):
    path = tmp_path / "step é.json.gz"
    step = rackcast.simulate(*STEP, *change, timeline=path)
    replayed = rackcast.replay(path)
    assert len(replayed["ranks"]) == step["simulated_gpus"]
    assert replayed["recorded_s"] == pytest.approx(step["step_time_s"], rel=1e-6)
    assert replayed["replayed_s"] == pytest.approx(step["step_time_s"], rel=0.01)


def test_the_timeline_is_marked_simulated_and_no_track_overlaps_itself(tmp_path):
    rackcast.simulate(*STEP, timeline=tmp_path / "step.json.gz")
    trace = json.loads(gzip.decompress((tmp_path / "step.json.gz").read_bytes()))
    assert trace["rackcast"]["cluster"]["topology"]["gpus"] == 16
    processes = [event["args"]["name"] for event in trace["traceEvents"] if event["name"] == "process_name"]
    assert [name.startswith("Simulated rank") for name in processes] == [True, True]
    tracks = defaultdict(list)
    for event in trace["traceEvents"]:
        if event["ph"] == "X" and event["dur"]:
            start_ns = round(event["ts"] * 1000)
            tracks[event["pid"], event["tid"]].append((start_ns, start_ns + round(event["dur"] * 1000)))
    assert all(one[1] <= other[0] for spans in tracks.values() for one, other in pairwise(sorted(spans)))
    assert "power_w" in {event["name"] for event in trace["traceEvents"] if event["ph"] == "C"}


def test_a_timeline_needs_one_point_and_a_file(cli, tmp_path):
    code, _, error = cli("simulate", *STEP, "plan.micro_batch=1,2", "--timeline", tmp_path / "step.json")
    assert (code, "one point" in error) == (2, True)
    code, _, error = cli("simulate", *STEP, "--timeline", tmp_path)
    assert (code, "is a folder" in error) == (2, True)


def test_serving_refuses_faults_instead_of_ignoring_them(cli):
    code, _, error = cli("simulate", "workload=serving", "faults.slow_gpu=0")
    assert (code, "only to training" in error) == (2, True)
