import re

import pytest

from rackcast.models.training.search.megatron import megatron_flags


def flags_of(scenario, *overrides):
    return " ".join(megatron_flags(scenario("topology.gpus=64", *overrides)).flags)


def test_an_even_plan_needs_no_layout(scenario):
    flags = flags_of(
        scenario, "model=llama3_70b", "plan.tp=4", "plan.pp=4", "plan.vpp=5", "plan.recompute=full"
    )
    assert "--tensor-model-parallel-size 4 " in flags
    assert "--pipeline-model-parallel-size 4 --num-virtual-stages-per-pipeline-rank 5 " in flags
    assert "--sequence-parallel --use-distributed-optimizer --recompute-granularity full" in flags
    assert "expert" not in flags


def test_experts_precision_and_buckets(scenario):
    plan = ("plan.ep=8", "plan.etp=2", "plan.ep_overlap=true", "plan.zero_stage=0", "plan.bucket_mib=4")
    flags = flags_of(scenario, "model=mixtral_8x7b", "workload.precision=fp8", *plan)
    assert "--expert-model-parallel-size 8 --expert-tensor-parallel-size 2" in flags
    assert "--fp8-format hybrid" in flags and "--overlap-moe-expert-parallel-comm" in flags
    assert f"--ddp-bucket-size {2**20}" in flags
    assert "--overlap-param-gather" not in flags


@pytest.mark.parametrize(
    ("layers", "pp", "vpp"), [(126, 16, 8), (126, 16, 1), (61, 8, 2), (80, 4, 3), (7, 2, 1)]
)
def test_a_layout_places_every_layer_once(scenario, layers, pp, vpp):
    flags = flags_of(scenario, f"model.layers={layers}", f"plan.pp={pp}", f"plan.vpp={vpp}")
    layout = re.search(r"-layout (\S+)", flags)[1]
    for repeat in (r"\((.*?)\)\*(\d+)", r"(t)\*(\d+)"):
        layout = re.sub(repeat, lambda match: match[1] * int(match[2]), layout)
    assert re.fullmatch(r"E[t|]*L", layout)
    chunks = [chunk.count("t") for chunk in layout.split("|")]
    assert (len(chunks), sum(chunks)) == (pp * vpp, layers)
    assert max(chunks) - min(chunks) <= 1


def test_what_megatron_lacks_is_named_and_gets_no_flag(scenario):
    plan = ("plan.pp=2", "plan.tp=2", "plan.schedule=zero_bubble", "plan.offload=weights")
    result = megatron_flags(scenario(*plan, "plan.tp_overlap=true", "plan.sequence_parallel=false"))
    assert [re.search(r"plan\.(\w+)", gap)[1] for gap in result.unsupported] == [
        "schedule",
        "offload",
        "sequence_parallel",
    ]
    assert "--tp-comm-overlap" not in result.flags
