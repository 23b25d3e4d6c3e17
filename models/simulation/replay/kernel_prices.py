"""Reprice recorded kernels and copies through the cost model.

A trace gives a kernel's class and duration, and no shape. It stands for the kernel of that class that the
cost model prices at the same duration on the recorded GPU.
"""

import numpy as np

from rackcast.models import kernels
from rackcast.models.kernels import Device, Heads, KernelCost
from rackcast.models.simulation.replay.recording import Floats, Kind, Recording
from rackcast.models.specs.scenario import Scenario
from rackcast.models.transfers import Interconnect, host_copy_time_s

# Assumed shapes: square bf16 GEMMs, and one causal sequence over the heads of an 8B model.
_SIDES = np.geomspace(64, 2**17, 67)
_TOKENS = np.geomspace(64, 2**20, 57)
_HEADS = Heads(queries=32, key_values=8, qk_dim=128, v_dim=128)
BYTES_LADDER = np.geomspace(1, 2**42, 169)


def _ladders(scenario: Scenario) -> dict[tuple[Kind, ...], KernelCost]:
    """For each class, kernels of rising size as they run inside a training job."""
    device = Device.of(scenario)
    slowdown = scenario.calibration.software.architecture(scenario.hardware.architecture).matrix_slowdown
    return {
        (Kind.GEMM,): kernels.gemm(device, _SIDES, _SIDES, _SIDES).slowed(slowdown),
        (Kind.ATTENTION,): kernels.attention(device, 1, _TOKENS, _TOKENS, _HEADS).slowed(slowdown),
        (Kind.ELEMENTWISE, Kind.DEVICE_COPY): kernels.elementwise(device, BYTES_LADDER),
    }


def kernel_costs(recording: Recording, recorded: Scenario, scenario: Scenario) -> KernelCost:
    """The cost of each operation on the scenario's GPU. Communication and host copies are left at zero."""
    durations_s = recording.durations_s
    fields = {name: np.zeros(len(durations_s)) for name in vars(KernelCost())}
    then = _ladders(recorded)
    for kinds, now in _ladders(scenario).items():
        rows = np.isin(recording.operations["kind"], kinds)
        then_s = then[kinds].time_s
        for name, values in vars(now).items():
            per_second = np.interp(durations_s[rows], np.maximum.accumulate(then_s), values / then_s)
            fields[name][rows] = durations_s[rows] * per_second
    return KernelCost(**fields)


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
    """What the model doesn't explain stays as it was. A transfer that beat the model beats it in ratio."""
    return np.where(recorded_s >= then_s, recorded_s + (now_s - then_s), recorded_s * (now_s / then_s))
