"""The price of a kernel: GEMM, attention and elementwise work. Nothing else prices one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rackcast.models.columns import Additive, Array, Columns, Values, in_any_row, smooth_max
from rackcast.models.flops import ATTENTION_BACKWARD_FLOPS
from rackcast.models.specs.scenario import Scenario
from rackcast.models.units import GB, MIB, TERA, US

HALF_BYTES = 2
# Tile shapes of the vendor libraries. The matrix units work on at least 64 rows at a time.
GEMM_TILE_ELEMENTS = 128 * 128
MATRIX_ROWS = 64
ATTENTION_BLOCK_TOKENS = 128
REFERENCE_HEAD_DIM = 128
TINY = 1e-30


@dataclass(frozen=True)
class Device:
    """GPUs with their fitted rates. `sustained` is a GPU under steady load, not a short benchmark."""

    gpu: Columns
    rates: Columns
    sustained: Values = True

    @classmethod
    def of(cls, *scenarios: Scenario, sustained: Values = True) -> Self:
        gpus = [scenario.hardware for scenario in scenarios]
        rates: Sequence[object] = [s.calibration.kernels.of(s.hardware.architecture) for s in scenarios]
        return cls(Columns(gpus), Columns(rates), sustained)

    def peak_flops_per_s(self, element_bytes: Values = HALF_BYTES) -> Array:
        low_precision = np.where(element_bytes == 1, self.gpu.dense_fp8_tflops, self.gpu.dense_fp4_tflops)
        return np.where(element_bytes >= HALF_BYTES, self.gpu.dense_bf16_tflops, low_precision) * TERA

    @property
    def hbm_bytes_per_s(self) -> Array:
        return self.gpu.hbm_gb_per_s * GB


@dataclass(frozen=True)
class KernelCost(Additive):
    """One kernel, or several run one after another: costs add, and scale by a count."""

    time_s: Values = 0.0
    compute_s: Values = 0.0  # the part of time_s that stretches when the clock falls
    memory_s: Values = 0.0  # how long HBM is busy
    flops: Values = 0.0
    hbm_bytes: Values = 0.0
    launches: Values = 0.0
    idle_sm_s: Values = 0.0  # compute_s times the share of the SMs that a small kernel leaves unused

    def slowed(self, factor: Values) -> "KernelCost":
        """The same work, taking `factor` times as long."""
        return KernelCost(
            self.time_s * factor,
            self.compute_s * factor,
            self.memory_s,
            self.flops,
            self.hbm_bytes,
            self.launches,
            self.idle_sm_s * factor,
        )

    def at_clock(self, clock_ratio: Values) -> "KernelCost":
        """The same work at `clock_ratio` times the clock that the GPU holds at its default power limit."""
        compute_s = self.compute_s / clock_ratio
        time_s = self.time_s + (compute_s - self.compute_s)
        work = self.memory_s, self.flops, self.hbm_bytes, self.launches
        return KernelCost(time_s, compute_s, *work, self.idle_sm_s / clock_ratio)


def _roofline(
    launch_us: Array,
    compute_s: Array,
    memory_s: Array,
    flops: Values,
    hbm_bytes: Values,
    filled: Values = 1.0,
) -> KernelCost:
    busy_s = smooth_max(compute_s, memory_s)
    bound_s = busy_s * np.square(np.square(compute_s / (busy_s + TINY)))
    return KernelCost(
        launch_us * US + busy_s, bound_s, memory_s, flops, hbm_bytes, 1.0, bound_s * (1 - filled)
    )


def _throttled(device: Device, cool_s: Array) -> Array:
    """Matrix time once the power limit has cut the clock. A short burst ends before it does."""
    rates = device.rates
    heat = np.where(device.sustained, 1.0, cool_s / (cool_s + rates.throttle_time_us * US))
    return cool_s / ((1 - heat * (1 - rates.sustained_ratio)) * device.gpu.sustained_clock_ratio)


def elementwise(device: Device, hbm_bytes: Values, launches: Values = 1.0) -> KernelCost:
    """Memory-bound kernels that together read and write `hbm_bytes`."""
    memory_s = hbm_bytes / (device.hbm_bytes_per_s * device.rates.elementwise_efficiency)
    time_s = memory_s + launches * device.rates.elementwise_launch_us * US
    return KernelCost(time_s, 0.0, memory_s, 0.0, hbm_bytes, 1.0 * launches)


def gemm(
    device: Device,
    m: Values,
    n: Values,
    k: Values,
    element_bytes: Values = HALF_BYTES,
    *,
    groups: Values = 1,
    casts_input: Array | bool = True,
    weight_bytes: Values | None = None,
) -> KernelCost:
    """`groups` products of an m x k input and a k x n weight, in one launch.

    In fp8 and fp4 the price includes casting a 16-bit input, unless `casts_input` is false.
    `weight_bytes` is the stored size of a weight, where it differs from the size that is multiplied.
    """
    rates = device.rates
    is_low_precision = element_bytes < HALF_BYTES
    efficiency = np.where(is_low_precision, rates.low_precision_efficiency, rates.gemm_efficiency)
    outputs = groups * np.ceil(m / MATRIX_ROWS) * MATRIX_ROWS * n
    # With few tiles some SMs stand idle, and the kernel takes as long as if they had work.
    charged_outputs = np.hypot(outputs, rates.gemm_fill * device.gpu.sm_count * GEMM_TILE_ELEMENTS)
    depth = k + rates.gemm_ramp_depth * HALF_BYTES / element_bytes
    cool_s = 2 * charged_outputs * depth / (device.peak_flops_per_s(element_bytes) * efficiency)
    stored_bytes = element_bytes if weight_bytes is None else weight_bytes
    hbm_bytes = groups * ((m * element_bytes + n * stored_bytes) * k + m * n * HALF_BYTES)
    memory_s = hbm_bytes / (device.hbm_bytes_per_s * rates.hbm_efficiency)
    flops = 2.0 * groups * m * n * k
    filled = outputs / (charged_outputs + TINY)
    cost = _roofline(rates.gemm_launch_us, _throttled(device, cool_s), memory_s, flops, hbm_bytes, filled)
    if in_any_row(is_cast := casts_input & is_low_precision):
        cost += elementwise(device, groups * m * k * rates.cast_bytes) * is_cast
    return cost


@dataclass(frozen=True)
class Heads:
    """The attention heads on one GPU."""

    queries: Values
    key_values: Values
    qk_dim: Values
    v_dim: Values


def padded_query_heads(heads: Heads) -> Array:
    """For one token, the heads that share a key are the rows of a matrix product."""
    return heads.key_values * np.ceil(heads.queries / heads.key_values / MATRIX_ROWS) * MATRIX_ROWS


def mean_visible_keys(queries: Values, keys: Values, causal: Values = True, window: Values = 0) -> Array:
    """Keys that a query attends to, on average. The queries are the last tokens among the keys."""
    reach = np.where(window > 0, np.minimum(window, keys), keys)
    # Queries too early to fill their window lose a triangle of scores.
    short = np.clip(reach - (keys - queries), 0, queries)
    return reach - causal * short * short / (2 * queries)


def attention(
    device: Device,
    batch: Values,
    queries: Values,
    keys: Values,
    heads: Heads,
    *,
    causal: Values = True,
    window: Values = 0,
    backward: Values = False,
    flash2: Values = False,
    element_bytes: Values = HALF_BYTES,
) -> KernelCost:
    """Fused attention over `batch` sequences: the forward pass, or the backward pass alone."""
    rates = device.rates
    visible = mean_visible_keys(queries, keys, causal, window)
    passes = np.where(backward, ATTENTION_BACKWARD_FLOPS, 1.0)
    head_dim = (heads.qk_dim + heads.v_dim) / 2
    rows = batch * heads.queries * queries
    flops = 4.0 * rows * visible * head_dim * passes

    efficiency = np.where(flash2, rates.flash2_efficiency, rates.attention_efficiency)
    efficiency = efficiency * np.where(backward, rates.attention_backward_ratio, 1.0)
    # The softmax doesn't speed up with the number format, or shrink with the head. Backward stays in 16 bits.
    speedup = np.where(backward, 1.0, device.peak_flops_per_s(element_bytes) / device.peak_flops_per_s())
    depth = (head_dim / speedup + rates.softmax_depth) / (1 + rates.softmax_depth / REFERENCE_HEAD_DIM)
    score_s = 4 * depth * passes / (device.peak_flops_per_s() * efficiency)
    ramp = np.where(flash2, rates.flash2_ramp_tokens, rates.attention_ramp_tokens)
    ramp = ramp * np.where(backward, rates.backward_ramp_ratio, 1.0)
    # One SM walks a block of queries over all its keys, so the longest block bounds a small launch.
    longest_block = ATTENTION_BLOCK_TOKENS * mean_visible_keys(queries, keys, False, window)
    scores = rows * (visible + ramp)
    charged_scores = smooth_max(scores, longest_block * device.gpu.sm_count)
    cool_s, filled = score_s * charged_scores, scores / (charged_scores + TINY)

    elements = 2 * head_dim * (rows + batch * heads.key_values * keys)
    hbm_bytes = elements * HALF_BYTES * passes
    memory_s = hbm_bytes / (device.hbm_bytes_per_s * rates.hbm_efficiency)
    return _roofline(
        rates.attention_launch_us, _throttled(device, cool_s), memory_s, flops, hbm_bytes, filled
    )


def decode_attention(
    device: Device,
    batch: Values,
    cached_tokens: Values,
    heads: Heads,
    element_bytes: Values = HALF_BYTES,
    *,
    cached_width: Values | None = None,
) -> KernelCost:
    """One new token for each of `batch` sequences, which hold `cached_tokens` each on average.

    `cached_width` is what one KV head stores for a token, where that isn't a key and a value (MLA).
    """
    rates = device.rates
    width = heads.qk_dim + heads.v_dim
    stored_width = width if cached_width is None else cached_width
    hbm_bytes = batch * heads.key_values * cached_tokens * stored_width * element_bytes
    ramp = 1 + rates.decode_ramp_tokens / np.maximum(cached_tokens, 1)
    # A benchmark reads the same cache again and again. A model's other layers evict it.
    resident = np.where(device.sustained, 0.0, 1 / (1 + (hbm_bytes / (device.gpu.l2_mib * MIB)) ** 4))
    read_s = hbm_bytes / (device.hbm_bytes_per_s * rates.decode_hbm_efficiency)
    memory_s = read_s * ramp * (1 - resident * rates.cache_saving)
    padded_heads = padded_query_heads(heads)
    flops_per_head = 2.0 * batch * cached_tokens * width
    compute_s = flops_per_head * padded_heads * ramp / (device.peak_flops_per_s() * rates.decode_efficiency)
    return _roofline(
        rates.attention_launch_us, compute_s, memory_s, flops_per_head * heads.queries, hbm_bytes
    )
