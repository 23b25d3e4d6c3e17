"""A changed value reruns only the jobs of the packaged studies that read it."""

from collections import Counter
from dataclasses import replace
from functools import cache

import pytest

from rackcast.pipeline.config.experiments import load_experiment
from rackcast.pipeline.workflow.plan import RunPlan
from rackcast.pipeline.workflow.run import requested_run

CODESIGN = "experiment=codesign model=llama3_8b hardware=h100_sxm topology.gpus=64,128"
CONFIDENTIAL = "experiment=confidential hardware=h100_sxm topology.gpus=8,64"


@cache
def jobs(command):
    experiment, *overrides = command.split()
    name = experiment.removeprefix("experiment=")
    plan = RunPlan(requested_run({"experiment": name, "name": "same", "overrides": overrides}))
    return {
        task.outputs[0]: step.rule.removeprefix(f"{name}_")
        for step in plan.steps
        for task in step.by_name.values()
    }


def rerun(command, change):
    """How many jobs of each step have new settings. Snakemake also reruns what reads their tables."""
    before, after = jobs(command), jobs(f"{command} {change}")
    return Counter(rule for folder, rule in after.items() if folder not in before)


@pytest.mark.parametrize(
    ("command", "change", "steps"),
    [
        (CODESIGN, "cost.usd_per_kwh=0.3", {"price", "compare", "price_jobs"}),
        (CODESIGN, "workload.seq_len=2048", {"search", "price", "compare", "run_jobs", "price_jobs"}),
        (CONFIDENTIAL, "cost.usd_per_kwh=0.3", {"price_secured"}),
        (CONFIDENTIAL, "params.collective_ranks=[4]", {"price_collectives"}),
        (CONFIDENTIAL, "params.sm_shares=[0.1]", {"co_encrypt"}),
        ("experiment=power", "hardware.power_limit_w=300,400", {"price_layouts", "map_findings"}),
        ("experiment=power", "params.placements=[]", {"simulate_steps", "map_findings"}),
        (
            "experiment=power",
            "cooling.inlet_c=30",
            {"price_layouts", "simulate_steps", "map_findings", "smooth_swing"},
        ),
        ("experiment=serving", "cost.usd_per_kwh=0.3", {"price_fleets"}),
        ("experiment=serving", "load=1,2", {"sweep_load"}),
        ("experiment=serving", "security=none,tdisp", {"secure_offloading"}),
        ("experiment=serving", "params.focus_load=2", {"follow_memory", "ablate", "shift_demand"}),
        ("experiment=finetuning", "cost.usd_per_kwh=0.3", {"price"}),
        ("experiment=finetuning", "params.rl_answers=64", {"reinforce", "price"}),
        ("experiment=validation", "seed=3", set()),
        ("experiment=smoke", "cost.usd_per_kwh=0.3", {"estimate_best"}),
        ("experiment=smoke search.objective=cost", "cost.usd_per_kwh=0.3", {"search", "estimate_best"}),
    ],
)
def test_a_value_reruns_the_steps_that_read_it(command, change, steps):
    assert set(rerun(command, change)) == steps


def test_one_more_cluster_size_is_one_more_search_job():
    assert rerun(CODESIGN, "topology.gpus=32,64,128")["search"] == 1


def test_one_more_cluster_is_searched_and_simulated_alone():
    new = rerun(CONFIDENTIAL, "topology.gpus=8,16,64")
    assert new == {"train_secured": 2, "simulate_secured": 2}  # a job for each model


def test_one_more_gpu_or_size_leaves_the_other_serving_and_finetuning_jobs():
    new = rerun("experiment=serving", "hardware=h100_sxm,h200_sxm,b200")
    assert new == {"sweep_load": 2, "size_fleets": 2, "price_fleets": 1}
    assert rerun("experiment=finetuning", "topology.gpus=1,2,4,8,16") == {"tune": 3}


def test_a_new_what_if_reads_no_trace_again():
    new = rerun("experiment=public_traces", "params.what_ifs=[]")
    assert new["replay"] and not new["summarise"] and not new["replay_secured"]


def test_an_axis_of_one_value_reaches_a_step_that_does_not_name_it():
    experiment = load_experiment("experiment=smoke", "hardware=b200")
    assert experiment.limited_to(("scenario",), {}).scenario().hardware.name == "b200"


def test_a_step_that_reads_what_it_did_not_declare_fails():
    given = load_experiment("experiment=smoke", "cost.usd_per_kwh=0.3").limited_to(("calibration",), {})
    with pytest.raises(RuntimeError, match="must name that in its `uses`"):
        replace(given, uses=("calibration",)).axis("cost.usd_per_kwh", 0.1)
