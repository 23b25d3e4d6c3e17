import numpy as np
import pytest

from rackcast.models.economics.failures import best_interval_s, goodput
from rackcast.models.economics.training_cost import checkpoint_bytes, training_cost


def test_a_short_pause_gives_youngs_interval():
    assert best_interval_s(1.0, 1e7) == pytest.approx(np.sqrt(2e7), rel=1e-3)


@pytest.mark.parametrize("pause_s", [0.01, 5, 300, 20_000])
def test_no_interval_beats_the_best(pause_s):
    others_s = np.geomspace(0.1, 1e5, 5000)
    best = goodput(best_interval_s(pause_s, 3000), pause_s, 600, 3000)
    assert best >= goodput(others_s, pause_s, 600, 3000).max() * (1 - 1e-12)


def test_goodput_matches_drawn_failures():
    interval_s, pause_s, recovery_s, mtbf_s = 400, 30, 500, 2000
    lives_s = np.random.default_rng(0).exponential(mtbf_s, 400_000)
    saved_s = np.floor(np.maximum(lives_s - recovery_s, 0) / (interval_s + pause_s)) * interval_s
    expected = saved_s.sum() / lives_s.sum()
    assert goodput(interval_s, pause_s, recovery_s, mtbf_s) == pytest.approx(expected, rel=0.005)


def test_without_failures_the_cost_is_gpu_hours_times_their_price(scenario):
    cluster = scenario("cost.gpu_hour_usd=2", "cost.gpu_mtbf_hours=1e15", "workload.tokens=4194304000")
    run = training_cost(cluster, step_time_s=36.0, energy_j=1e5, checkpoint_copy_s=1.0)
    assert run.time_to_train_s == pytest.approx(10 * 3600)
    assert run.cost_usd == pytest.approx(8 * 10 * 2)
    assert run.cost_usd_per_billion_tokens == pytest.approx(160 / 4.194304)


def test_checkpoints_wait_for_the_step_and_for_storage(scenario):
    cluster = scenario("cost.checkpoint_interval_s=1", "cost.storage_gb_per_s=1")
    run = training_cost(cluster, np.array([2.0, 5000.0]), 1e5, 0.0)
    assert run.checkpoint_interval_s == pytest.approx([checkpoint_bytes(cluster) / 1e9, 5000])


def test_goodput_falls_with_scale_and_stays_finite(scenario):
    runs = [training_cost(scenario(f"topology.gpus={8**n}"), 1.0, 1e5, 1.0) for n in range(1, 9)]
    assert np.all(np.diff([run.goodput for run in runs]) < 0)
    assert np.isfinite(runs[-1].cost_usd)
