"""What each switch of a software profile changes, against counts made by hand."""

from dataclasses import replace

import numpy as np
import pytest

from rackcast.models.blocks.moe import places_visited
from rackcast.models.parallel.runs import Runs
from rackcast.models.training import data_parallel, parameters
from rackcast.models.training.layers import layer_costs
from rackcast.models.training.memory import stage_memory
from rackcast.models.training.pipeline import pipeline, send_time_s
from rackcast.models.training.recompute import activations
from rackcast.models.training.stages import all_stages
from rackcast.models.training.step import step_time

EMBEDDING = 128_256 * 4096
MOE = "model=mixtral_8x7b topology.gpus=32 plan.ep=8"
PIPELINED = "topology.gpus=32 plan.pp=4 workload.global_batch=64"


@pytest.fixture(scope="module")
def runs(scenario):
    return lambda overrides: Runs.of(scenario(*overrides.split()))


def first_stage_bytes(runs, item):
    return stage_memory(runs, all_stages(runs)).items_bytes[item][0].item()


def test_fp8_halves_a_layers_gathers_but_not_its_sums_or_the_heads(runs):
    def sizes(precision, kind):
        layer = layer_costs(runs(f"plan.tp=8 workload.precision={precision}"))[kind]
        return {x.collective: x.size_bytes.item() for x in layer.exchanges}

    whole = 4096 * 4096 * 2
    assert sizes("fp8", "dense") == {"all_gather": whole / 2, "reduce_scatter": whole}
    assert sizes("fp8", "head") == sizes("bf16", "dense") == {"all_gather": whole, "reduce_scatter": whole}


def test_fp8_launches_a_cast_for_each_of_a_layers_four_projections(runs):
    def launches(precision):
        layer = layer_costs(runs(f"workload.precision={precision}"))["dense"]
        return layer.forward.kernels["elementwise"].launches

    assert launches("fp8") - launches("bf16") == 4


def test_zero1_that_all_reduces_pays_for_that_and_for_the_gather(runs):
    zero0, zero1, unscattered = (
        data_parallel.replication(runs(f"topology.gpus=64 {plan}"))
        for plan in ("plan.zero_stage=0", "plan.zero_stage=1", "software.scatters_zero1=false")
    )
    assert unscattered.reduce_s == zero0.reduce_s > zero1.reduce_s
    assert unscattered.gather_s == zero1.gather_s > 0


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        ("plan.pp=1 plan.zero_stage=2", (1, 0, 2)),
        ("plan.pp=1 plan.zero_stage=3", (2, 2, 2)),
        ("plan.zero_stage=2", (1, 0, 1)),
        ("plan.zero_stage=3", (1, 0, 1)),
        ("plan.zero_stage=3 software.reshards_in_pipeline=true", (1, 8, 1)),
    ],
)
def test_how_often_weights_are_gathered_and_gradients_reduced(runs, plan, expected):
    assert tuple(map(int, np.concatenate(data_parallel.sweeps(runs(f"{PIPELINED} {plan}"))))) == expected


def test_what_each_microbatch_waits_for_lengthens_the_bubble_in_proportion(runs):
    even = f"{PIPELINED} model.vocab=64"
    plain, offloaded = (
        step_time(runs(f"{even} plan.offload={what}")).breakdown_s for what in ("none", "weights")
    )
    busy_s = 8 * pipeline(runs(even)).slowest.time_s
    assert offloaded["offload"] > 0
    assert offloaded["bubble"] / plain["bubble"] == pytest.approx(1 + offloaded["offload"] / busy_s, rel=0.01)


def test_blocking_sends_cost_their_whole_time(runs):
    blocking = runs(f"{PIPELINED} plan.vpp=2 software.overlaps_sends=false")
    steady, filling_and_draining = 7 * 2 * 2, 2 * 7
    assert pipeline(blocking).sends_s == pytest.approx(
        send_time_s(blocking) * (steady + filling_and_draining)
    )


@pytest.mark.parametrize(
    ("plan", "copies"),
    [
        ("", 1 / 4 + 1 / 4),
        ("software.splits_embedding=false", 1 + 1 / 4),
        ("software.always_splits_head=false", 1 / 4 + 1 / 4),
        ("software.always_splits_head=false plan.sequence_parallel=false", 1 / 4 + 1),
    ],
)
def test_what_tp_leaves_of_the_embedding_and_the_head(runs, plan, copies):
    table = runs(f"plan.tp=4 {plan}")
    assert parameters.embeddings(table, all_stages(table)).item() == copies * EMBEDDING


def test_accumulating_a_gradient_moves_the_frameworks_bytes_for_each_weight(runs):
    def moved_bytes(each):
        layer = layer_costs(runs(f"software.accumulation_bytes={each}"))["dense"]
        return layer.backward.kernels["elementwise"].hbm_bytes

    assert moved_bytes(10) - moved_bytes(0) == pytest.approx(
        10 * parameters.by_layer_kind(runs(""))["dense"].total
    )


def test_an_uncompiled_loss_keeps_three_fp32_copies_of_the_logits(runs):
    assert activations(runs("software.compiled=false")).logits_bytes == 4096 * 128_256 * (2 + 3 * 4)


def test_recomputing_the_moe_layer_dispatches_again_and_keeps_only_attention(runs):
    light, heavy, full = (
        runs(f"{MOE} plan.recompute={kind} software.selective_recompute={style}")
        for kind, style in (("selective", "elementwise"), ("selective", "moe_layer"), ("full", "moe_layer"))
    )
    calls = [layer_costs(x)["moe"].exchanges[0].backward_calls.item() for x in (light, heavy, full)]
    assert calls == [2, 4, 4]
    kept_elements = 4096 * (2 * 4096 + 4096 + 2 * 1024 + 4096)
    assert activations(heavy).kept_bytes["moe"] == pytest.approx(
        kept_elements * 2 * heavy.profile.activation_factor
    )
    assert step_time(light).time_s < step_time(heavy).time_s < step_time(full).time_s


@pytest.mark.parametrize("places", [1, 2, 4, 8, 32])
@pytest.mark.parametrize("groups_per_token", [4, 8])
def test_places_visited_match_drawn_routes(runs, places, groups_per_token):
    random, visited = np.random.default_rng(0), []
    for _ in range(500):
        groups = random.choice(8, groups_per_token, replace=False)
        experts = random.choice((32 * groups[:, None] + np.arange(32)).ravel(), 8, replace=False)
        visited.append(len(set(experts * places // 256)))
    table = runs(f"model=deepseek_v3 model.groups_per_token={groups_per_token}")
    assert places_visited(table.model, places) == pytest.approx(np.mean(visited), rel=0.06)


@pytest.mark.parametrize(("plan", "piles_up"), [("", True), ("workload.global_batch=1", False)])
def test_buffers_that_are_freed_late_pile_up_over_microbatches(runs, plan, piles_up):
    soon, late = (runs(f"plan.tp=8 {plan} software.frees_buffers_late={x}") for x in ("false", "true"))
    extra_bytes = first_stage_bytes(late, "cached") - first_stage_bytes(soon, "cached")
    assert extra_bytes == pytest.approx(piles_up * late.shared.cached_activations * 4096 * 4096 * 2)


def test_experts_biases_move_68_bytes_for_each_routed_element(runs):
    def moved_bytes(has_bias):
        layer = layer_costs(runs(f"{MOE} workload.routing=balanced model.expert_bias={has_bias}"))["moe"]
        return sum(one.kernels["elementwise"].hbm_bytes.item() for one in (layer.forward, layer.backward))

    assert moved_bytes("true") - moved_bytes("false") == pytest.approx(68 * 2 * 4096 * 4096)


@pytest.mark.parametrize(("precision", "ratio"), [("bf16", 1), ("fp8", 1.5)])
def test_an_architectures_low_precision_slowdown_spares_16_bit_gemms(runs, precision, ratio):
    def gemm_s(slowdown):
        job = runs(f"hardware=b200 workload.precision={precision}")
        job = replace(job, architecture=job.architecture.with_values(low_precision_slowdown=slowdown))
        return layer_costs(job)["dense"].forward.parts_s["gemm"].item()

    assert gemm_s(1.5) == pytest.approx(ratio * gemm_s(1.0))
