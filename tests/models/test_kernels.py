import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackcast.models import kernels
from rackcast.models.kernels import Device, Heads

HEADS = Heads(32, 8, 128, 128)
sizes = st.integers(1, 2**15)


@pytest.fixture(scope="module")
def h100(scenario):
    return Device.of(scenario())


@given(m=sizes, n=sizes, k=sizes, element_bytes=st.sampled_from([1, 2]))
def test_no_gemm_beats_either_roof(h100, m, n, k, element_bytes):
    cost = kernels.gemm(h100, m, n, k, element_bytes)
    assert cost.flops == 2 * m * n * k
    assert cost.time_s > cost.flops / (1979e12 / element_bytes)
    assert cost.time_s > n * k * element_bytes / 3350e9


@given(m=sizes, n=sizes, k=sizes)
def test_a_larger_gemm_takes_longer(h100, m, n, k):
    times_s = [kernels.gemm(h100, *shape).time_s for shape in ((2 * m, n, k), (m, 2 * n, k), (m, n, 2 * k))]
    assert min(times_s) >= kernels.gemm(h100, m, n, k).time_s


def test_only_compute_bound_work_follows_the_clock(h100):
    large, streaming = kernels.gemm(h100, 8192, 8192, 8192), kernels.gemm(h100, 1, 16384, 16384)
    assert large.at_clock(0.5).time_s / large.time_s == pytest.approx(2, rel=0.02)
    assert streaming.at_clock(0.5).time_s / streaming.time_s == pytest.approx(1, rel=0.02)


def test_only_memory_bound_work_gains_from_an_h200(h100, scenario):
    h200 = Device.of(scenario("hardware=h200_sxm"))
    decode_s = [kernels.decode_attention(gpu, 256, 8192, HEADS).time_s for gpu in (h100, h200)]
    gemm_s = [kernels.gemm(gpu, 8192, 8192, 8192).time_s for gpu in (h100, h200)]
    assert decode_s[0] / decode_s[1] == pytest.approx(4800 / 3350, rel=0.1)
    assert gemm_s[0] / gemm_s[1] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize(
    ("queries", "keys", "window"), [(512, 512, 0), (512, 512, 128), (64, 900, 0), (300, 400, 200)]
)
def test_visible_keys_match_a_counted_mask(queries, keys, window):
    position, key = np.arange(keys - queries, keys)[:, None], np.arange(keys)
    mask = (key <= position) & (key > position - (window or keys))
    assert kernels.mean_visible_keys(queries, keys, window=window) == pytest.approx(
        mask.sum(1).mean(), abs=0.51
    )


def test_attention_counts_flops_as_the_literature_does(h100):
    forward = kernels.attention(h100, 2, 4096, 4096, HEADS)
    backward = kernels.attention(h100, 2, 4096, 4096, HEADS, backward=True)
    assert forward.flops == 4 * 2 * 32 * 4096**2 * 128 / 2
    assert backward.flops == 2.5 * forward.flops


def test_costs_add_and_scale_by_arrays(h100):
    cost = kernels.elementwise(h100, 1e9)
    assert (np.array([1, 3]) * cost + cost).time_s == pytest.approx([2 * cost.time_s, 4 * cost.time_s])
