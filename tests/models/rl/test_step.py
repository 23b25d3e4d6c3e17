"""A whole RL step: its phases, memory and energy."""

import pytest

from rackcast.models.blocks import parameter_count
from rackcast.models.rl.evidence import RlEvidence
from rackcast.models.rl.search import RlSearch
from rackcast.models.rl.step import WholeStep
from rackcast.models.units import GB

TRAINING = ("old_log_probs", "reference_log_probs", "update")
LORA = "workload.training_mode=rl_lora"


def times_s(step):
    return {name: phase.time_s for name, phase in step.phases.items()}


@pytest.mark.parametrize("placement", ["colocated", "separate"])
def test_a_synchronous_step_is_the_sum_of_its_phases(step, placement):
    one = step(placement=placement, reward_s=3)
    assert one.time_s == pytest.approx(sum(times_s(one).values()))
    assert one.time_s == pytest.approx(step(placement=placement).time_s + 3)
    assert (times_s(one)["switch"] > 0) == (placement == "colocated")


@pytest.mark.parametrize("reward_s", [0, 100])
def test_an_overlapped_step_is_its_longer_side_and_the_sync(step, reward_s):
    parts_s = times_s(step(placement="separate", reward_s=reward_s))
    longer_s = max(parts_s["generation"] + reward_s, sum(parts_s[name] for name in TRAINING))
    expected_s = longer_s + parts_s["weight_sync"]
    assert step(placement="overlapped", reward_s=reward_s).time_s == pytest.approx(expected_s)


def test_scoring_is_about_a_third_of_an_update_without_recomputation(step):
    parts_s = times_s(step("model=llama3_8b", "plan.recompute=none", offloads_reference=False))
    assert 0.25 < parts_s["old_log_probs"] / parts_s["update"] < 0.38
    assert parts_s["reference_log_probs"] == pytest.approx(parts_s["old_log_probs"])
    without_s = times_s(step(old_log_probs=False, reference_log_probs=False))
    assert without_s["old_log_probs"] == without_s["reference_log_probs"] == 0


def test_the_update_covers_every_token_and_padding_costs_more(step):
    packed, padded = step(), step("workload.packed=false")
    assert 2 * packed.trainer.runs.step_tokens == pytest.approx(packed.tokens, rel=0.01)
    assert 2 * padded.trainer.runs.step_tokens >= 64 * padded.job.sequence_tokens.max()
    assert times_s(padded)["update"] > times_s(packed)["update"]


def test_weights_cross_to_another_server_no_faster_than_its_network(step):
    apart = ("model=llama3_8b", "topology.gpus=16", "topology.nic_gbps_per_gpu=25")
    full, lora = step(*apart, placement="separate"), step(*apart, LORA, placement="separate")
    least_s = 2 * parameter_count(full.job.scenario.model) / (8 * 25 / 8 * GB)
    assert least_s < times_s(full)["weight_sync"] < 20 * least_s
    assert times_s(lora)["weight_sync"] < times_s(full)["weight_sync"] / 20


def test_the_trainers_state_takes_room_from_kv_unless_it_is_offloaded(step):
    kept, offloaded = step("model=llama3_8b"), step("model=llama3_8b", offloads_trainer=True)
    state_bytes = sum(kept.trainer.state_bytes.values())
    assert state_bytes == pytest.approx(14 * parameter_count(kept.job.scenario.model) / 4, rel=0.01)
    assert offloaded.engine.kv_room_bytes - kept.engine.kv_room_bytes == pytest.approx(state_bytes, rel=0.01)
    assert offloaded.second_tier_bytes - kept.second_tier_bytes == pytest.approx(state_bytes)
    link_bytes_per_s = kept.job.scenario.hardware.pcie_gb_per_s * GB
    assert times_s(offloaded)["switch"] > 2 * state_bytes / link_bytes_per_s


def test_a_reference_in_hbm_is_a_16_bit_shard_and_lora_needs_none(step):
    full = step(offloads_reference=False)
    expected_bytes = 2 * parameter_count(full.job.scenario.model) / 4
    assert full.memory_bytes["update"]["reference"] == pytest.approx(expected_bytes, rel=0.01)
    assert step(LORA, offloads_reference=False).memory_bytes["update"]["reference"] == 0


def test_each_side_can_be_what_does_not_fit(step):
    assert step("model=llama3_70b", LORA, generation_gpus=1).overfull_phases == ["generation"]
    assert step("model=llama3_8b", generation_gpus=3).overfull_phases == ["update"]


def test_energy_is_each_phases_and_the_waiting_between(step):
    turns, both = step(placement="separate"), step(placement="overlapped")
    waiting_w = turns.phases["reward"].mean_power_w
    assert turns.energy_j - both.energy_j == pytest.approx(4 * waiting_w * (turns.time_s - both.time_s))


def test_a_power_limit_holds_in_every_phase_and_slows_both_sides(step):
    large = ("model=llama3_8b", "workload.global_batch=512")
    free, capped = step(*large), step(*large, "hardware.power_limit_w=300")
    assert all(phase.mean_power_w <= 300.5 for phase in capped.phases.values())
    assert all(times_s(capped)[name] > times_s(free)[name] for name in ("generation", *TRAINING))


def test_encryption_slows_both_sides_and_the_sync(step):
    plain, secured = times_s(step()), times_s(step("security=hopper_ppcie"))
    assert all(secured[name] >= plain[name] for name in plain)
    assert all(secured[name] > plain[name] for name in ("generation", "reference_log_probs"))


def test_no_step_is_called_validated(step):
    one = step("model=llama3_8b", "software=torchtitan")
    found = RlEvidence.of(one)
    assert found.whole.level != "validated"
    assert "No whole RL step has been measured" in found.whole.warnings[0]
    low_s, high_s = found.interval_s
    assert low_s < one.time_s < high_s


def test_the_search_tries_every_split_and_beats_the_default_plan_at_each(job):
    best = RlSearch(job()).run(lambda share: None)
    layouts = {(one.job.placement, one.job.generation_gpus): one for one in best}
    splits = {(placement, gpus) for placement in ("separate", "overlapped") for gpus in (1, 2, 3)}
    assert set(layouts) == {("colocated", 4), *splits}
    assert best[0].time_s <= 1.005 * min(one.time_s for one in best)
    for (placement, gpus), one in layouts.items():
        split = {} if placement == "colocated" else {"generation_gpus": gpus}
        assert one.fits
        assert one.time_s <= 1.01 * WholeStep.estimated(job(placement=placement, **split)).time_s
