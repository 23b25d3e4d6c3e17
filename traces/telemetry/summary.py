"""Energy, power, temperature and clock of each logged GPU, and which are throttled or unlike the rest."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

# NVML's clock event reasons.
POWER_REASONS = 0x04 | 0x80
THERMAL_REASONS = 0x20 | 0x40
HARDWARE_SLOWDOWN = 0x08

# The thresholds below are assumed.
BUSY_PERCENT = 50
BUSY_SHARE_OF_PEAK_POWER = 0.6
LOW_CLOCK_SHARE = 0.98
THROTTLED_SHARE_FLAGGED = 0.1
NEAR_LIMIT_SHARE = 0.95
NEAR_SLOWDOWN_C = 83.0
FEWEST_PEERS = 3
OUTLIER_SIGMAS = 3.5
SIGMAS_PER_MAD = 1.4826
# Column -> its words for low and high, and the least distance from the median that counts.
OUTLIERS: dict[str, tuple[str, str, Callable[[float], float]]] = {
    "busy_power_w": ("low power", "high power", lambda median: 0.05 * median),
    "busy_temperature_c": ("cool", "hot", lambda _: 10.0),
    "busy_clock_mhz": ("slow clock", "fast clock", lambda median: 0.05 * median),
}
TRAFFIC = ("nvlink_tx_bytes", "nvlink_rx_bytes", "pcie_tx_bytes", "pcie_rx_bytes")


def _integral(log: pd.DataFrame, column: str) -> tuple[float, float]:
    """The trapezoid integral of a column over time, and the time that it covers."""
    time_s, values = log[["time_s", column]].dropna().to_numpy().T
    if len(time_s) < 2 or time_s[-1] == time_s[0]:
        return np.nan, np.nan
    return float(np.trapezoid(values, time_s - time_s[0])), float(time_s[-1] - time_s[0])


def _mean(log: pd.DataFrame, column: str) -> float:
    total, duration_s = _integral(log, column)
    return float(log[column].mean()) if np.isnan(total) else total / duration_s


def _growth(counter: "pd.Series[float]") -> float:
    """How far a counter rose. One that falls was reset, and counts on from there."""
    return float(counter.dropna().diff().clip(lower=0).sum(min_count=1))


def _is_busy(samples: pd.DataFrame) -> "pd.Series[bool]":
    by_power = samples["power_w"] >= BUSY_SHARE_OF_PEAK_POWER * samples["power_w"].max()
    by_utilization = samples["utilization_percent"] >= BUSY_PERCENT
    return by_utilization.where(samples["utilization_percent"].notna(), by_power)


def _reported_throttling(busy: pd.DataFrame) -> tuple[float, str]:
    reasons = busy["throttle_reasons"].dropna().to_numpy().astype(np.int64)
    masks = {"temperature": THERMAL_REASONS, "power": POWER_REASONS, "hardware slowdown": HARDWARE_SLOWDOWN}
    shares = {cause: float(np.mean(reasons & mask > 0)) for cause, mask in masks.items()}
    return float(np.mean(reasons & sum(masks.values()) > 0)), max(shares, key=lambda cause: shares[cause])


def _inferred_throttling(busy: pd.DataFrame, top_clock_mhz: float) -> tuple[float, str]:
    """Without the driver's reasons: busy samples below the top clock, and the likeliest cause."""
    clocked = busy.dropna(subset="clock_mhz")
    slow = clocked[clocked["clock_mhz"] < LOW_CLOCK_SHARE * top_clock_mhz]
    if slow.empty:
        return (np.nan if clocked.empty else 0.0), ""
    if (slow["temperature_c"] >= NEAR_SLOWDOWN_C).mean() > 0.5 or (slow["temperature_margin_c"] <= 0).any():
        cause = "temperature"
    elif len(clocked) > 1 and clocked["clock_mhz"].nunique() == 1:
        cause = "fixed clock"
    else:
        under_limit = (slow["power_w"] < NEAR_LIMIT_SHARE * slow["power_limit_w"]).mean() > 0.5
        cause = "unknown" if under_limit else "power"
    return len(slow) / len(clocked), f"{cause} (inferred)"


def _gpu_row(log: pd.DataFrame, top_clock_mhz: float) -> dict[str, Any]:
    busy = log[log["busy"]]
    counted_j = _growth(log["energy_counter_j"])
    reported = busy["throttle_reasons"].notna().any()
    share, cause = _reported_throttling(busy) if reported else _inferred_throttling(busy, top_clock_mhz)
    return {
        "gpu": log["gpu"].iloc[0],
        "model": log["model"].max(),
        "samples": len(log),
        "duration_s": log["time_s"].max() - log["time_s"].min(),
        "energy_j": _integral(log, "power_w")[0] if np.isnan(counted_j) else counted_j,
        "mean_power_w": _mean(log, "power_w"),
        "peak_power_w": log["power_w"].max(),
        "mean_temperature_c": _mean(log, "temperature_c"),
        "peak_temperature_c": log["temperature_c"].max(),
        "mean_clock_mhz": _mean(log, "clock_mhz"),
        **{name: busy[name.removeprefix("busy_")].dropna().median() for name in OUTLIERS},
        **{name: _growth(log[name]) for name in TRAFFIC},
        "throttled_share": share,
        "throttled_by": cause if share >= THROTTLED_SHARE_FLAGGED else "",
    }


def _outliers(gpus: pd.DataFrame) -> list[str]:
    """For each GPU, how it differs from the median of its peers while busy."""
    words: list[list[str]] = [[] for _ in range(len(gpus))]
    for column, (low, high, least) in OUTLIERS.items():
        values = gpus[column].astype(float)
        if values.count() < FEWEST_PEERS:
            continue
        distance = values - values.median()
        bound = max(OUTLIER_SIGMAS * SIGMAS_PER_MAD * distance.abs().median(), least(values.median()))
        for row in np.flatnonzero(distance.abs() > bound):
            words[row].append(high if distance.iloc[row] > 0 else low)
    return [", ".join(own) for own in words]


def per_gpu(samples: pd.DataFrame) -> pd.DataFrame:
    """One row a GPU. Means are over time where the log has timestamps; `busy_` columns are medians."""
    samples = samples.assign(busy=_is_busy(samples))
    parts = []
    for _, alike in samples.groupby(samples.groupby("gpu")["model"].transform("max"), sort=False):
        top_clock_mhz = alike[["clock_mhz", "max_clock_mhz"]].max().max()
        gpus = pd.DataFrame([_gpu_row(log, top_clock_mhz) for _, log in alike.groupby("gpu", sort=False)])
        parts.append(gpus.assign(outlier=_outliers(gpus)))
    return pd.concat(parts, ignore_index=True)


def summarise(samples: pd.DataFrame) -> dict[str, object]:
    """The whole log in JSON values. What the log doesn't say is None."""
    gpus = per_gpu(samples)
    numbers = {
        "duration_s": gpus["duration_s"].max(),
        "energy_j": gpus["energy_j"].sum(min_count=1),
        "mean_power_w": gpus["mean_power_w"].mean(),
        "peak_power_w": gpus["peak_power_w"].max(),
        "peak_temperature_c": gpus["peak_temperature_c"].max(),
        "mean_clock_mhz": gpus["mean_clock_mhz"].mean(),
    }
    return {
        "gpus": len(gpus),
        "samples": len(samples),
        **{name: float(value) if np.isfinite(value) else None for name, value in numbers.items()},
        "throttled_gpus": gpus["gpu"][gpus["throttled_by"] != ""].tolist(),
        "outlying_gpus": gpus["gpu"][gpus["outlier"] != ""].tolist(),
    }
