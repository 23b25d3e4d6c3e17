"""The errors of power, of power limits and of temperature."""

import pandas as pd

from tools.doc_numbers import DocNumbers, Reference
from tools.markers import markdown_table


def _errors_table(errors: pd.DataFrame) -> str:
    header = ("Mean power of", "Rows", "Mean error", "Median error", "Constant guess, mean error")
    percents = errors[["mean_error", "median_error", "constant_mean_error"]].map("{:.1f}%".format)
    return markdown_table(header, errors[["family", "rows"]].join(percents).to_numpy().tolist())


def _limits(sweep: pd.DataFrame) -> DocNumbers:
    sweep = sweep[sweep["power_limit_w"] < sweep["power_limit_w"].max()]  # the rest are relative to that one
    gaps = 100 * (sweep["predicted"] - sweep["measured"]).abs()
    return {
        "limit_gap_mean": f"{gaps.mean():.1f}",
        "limit_gap_largest": f"{gaps.max():.1f}",
    }


def numbers(reference: Reference) -> DocNumbers:
    fits = reference("public_traces_telemetry_thermal_fits")
    fitted, constant = fits["held_out_rms_c"], fits["constant_guess_rms_c"]
    return {
        "power_errors_table": _errors_table(reference("power_power_errors")),
        **_limits(reference("power_power_limit_validation")),
        "thermal_rms": f"{fitted.min():.1f}-{fitted.max():.1f}",
        "thermal_constant_rms": f"{constant.min():.0f}-{constant.max():.0f}",
    }
