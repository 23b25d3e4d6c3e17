"""Reprice recorded kernels and copies through the cost model.

A GEMM with a recorded shape changes by the ratio of the model's prices for that shape. Any other kernel
stands for the one of its class that the model prices at the same duration on the recorded GPU.
"""

import numpy as np

from rackcast.models import kernels
from rackcast.models.kernels import Device, Heads, KernelCost
from rackcast.models.replay.recording import Floats, Kind, Recording, Records
from rackcast.models.specs.calibration import ArchitectureRates
from rackcast.models.specs.scenario import Scenario
from rackcast.models.transfers import Interconnect, host_copy_time_s

# Assumed shapes: square bf16 GEMMs, and one causal sequence over the heads of an 8B model.
_SIDES = np.geomspace(64, 2**17, 67)
_TOKENS = np.geomspace(64, 2**20, 57)
_HEADS = Heads(queries=32, key_values=8, qk_dim=128, v_dim=128)
BYTES_LADDER = np.geomspace(1, 2**42, 169)


def _rates(scenario: Scenario) -> ArchitectureRates:
    return scenario.calibration.software.architecture(scenario.hardware.architecture)


def _ladders(scenario: Scenario) -> dict[tuple[Kind, ...], KernelCost]:
    """For each class, kernels of rising size as they run inside a training job."""
    device, slowdown = Device.of(scenario), _rates(scenario).matrix_slowdown
    return {
        (Kind.GEMM,): kernels.gemm(device, _SIDES, _SIDES, _SIDES).slowed(slowdown),
        (Kind.ATTENTION,): kernels.attention(device, 1, _TOKENS, _TOKENS, _HEADS).slowed(slowdown),
        (Kind.ELEMENTWISE, Kind.CUDA_GRAPH, Kind.DEVICE_COPY): kernels.elementwise(device, BYTES_LADDER),
    }


def _shaped_costs(shapes: Records, scenario: Scenario) -> KernelCost:
    """The cost of GEMMs of known shape. TF32 is twice the 16-bit work, and unsupported fp8 is 16-bit."""
    narrowest_bytes = 1 if scenario.hardware.dense_fp8_tflops else kernels.HALF_BYTES
    element_bytes = np.clip(shapes["element_bytes"], narrowest_bytes, kernels.HALF_BYTES)
    cost = kernels.gemm(
        Device.of(scenario),
        np.minimum(shapes["m"], shapes["n"]),
        np.maximum(shapes["m"], shapes["n"]),
        shapes["k"] * np.maximum(shapes["element_bytes"] / kernels.HALF_BYTES, 1),
        element_bytes,
        groups=shapes["groups"],
        casts_input=False,
    )
    rates, is_narrow = _rates(scenario), element_bytes < kernels.HALF_BYTES
    return cost.slowed(rates.matrix_slowdown * np.where(is_narrow, rates.low_precision_slowdown, 1.0))


def kernel_costs(recording: Recording, recorded: Scenario, scenario: Scenario) -> KernelCost:
    """The cost of each operation on the scenario's GPU. Communication and host copies are left at zero."""
    operations, durations_s = recording.operations, recording.durations_s
    per_second = {name: np.zeros(len(durations_s)) for name in vars(KernelCost())}
    priced_as = np.where(recording.decodes, Kind.ELEMENTWISE, operations["kind"])
    then = _ladders(recorded)
    for kinds, now in _ladders(scenario).items():
        rows, then_s = np.isin(priced_as, kinds), then[kinds].time_s
        rising_s = np.maximum.accumulate(then_s)
        for name, values in vars(now).items():
            per_second[name][rows] = np.interp(durations_s[rows], rising_s, values / then_s)
    rows, shapes = recording.has_shape, recording.gemm_shapes
    shapes = shapes[np.searchsorted(shapes["correlation"], operations["correlation"][rows])]
    then_s = _shaped_costs(shapes, recorded).time_s
    for name, values in vars(_shaped_costs(shapes, scenario)).items():
        per_second[name][rows] = values / then_s
    return KernelCost(**per_second) * durations_s


def size_that_takes(time_s: Floats, ladder_s: Floats) -> Floats:
    """The bytes for which the cost model gives each time, from its prices of `BYTES_LADDER`."""
    return np.interp(time_s, np.maximum.accumulate(ladder_s), BYTES_LADDER)


def host_copy_times_s(recording: Recording, recorded: Scenario, scenario: Scenario) -> Floats:
    """Copies over the host link gain or lose what the cost model says. Other operations are left at zero."""
    rows = np.isin(recording.operations["kind"], (Kind.HOST_TO_DEVICE, Kind.DEVICE_TO_HOST))
    then, now = Interconnect.of(recorded), Interconnect.of(scenario)
    durations_s, sizes = recording.durations_s[rows], recording.operations["size_bytes"][rows]
    sizes = np.where(sizes > 0, sizes, size_that_takes(durations_s, host_copy_time_s(then, BYTES_LADDER)))
    times_s = np.zeros(len(rows))
    times_s[rows] = _repriced_s(durations_s, host_copy_time_s(then, sizes), host_copy_time_s(now, sizes))
    return times_s


def _repriced_s(recorded_s: Floats, then_s: Floats, now_s: Floats) -> Floats:
    """The recorded time plus the model's change, or times its ratio if it was faster than modelled."""
    return np.where(recorded_s >= then_s, recorded_s + (now_s - then_s), recorded_s * (now_s / then_s))
