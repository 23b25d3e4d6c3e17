"""The errors of serving."""

import pandas as pd

from rackcast.pipeline.studies.serving import colocation
from rackcast.pipeline.studies.serving.validation import METRICS, gain_errors, other_measurements
from tools.doc_numbers import DocNumbers, Reference
from tools.markers import markdown_table


def numbers(reference: Reference) -> DocNumbers:
    header = (
        "Measure",
        "Rows",
        "Median error",
        "Its range",
        "90th percentile",
        "Median, whole source left out",
    )
    rows = [
        (
            METRICS[str(row.metric)][0].capitalize(),
            row.rows,
            f"{row.median_error:.1%}",
            f"{row.lowest_median_error:.1%} to {row.highest_median_error:.1%}",
            f"{row.p90_error:.0%}",
            f"{row.new_source_median_error:.1%}",
        )
        for row in reference("validation_serving_accuracy").itertuples()
    ]
    others = other_measurements(
        reference("validation_serving_power_validation"), reference("validation_serving_security_validation")
    )
    by_feature = [
        (
            row["feature"].replace("_", " "),
            row["rows"],
            row["strict_rows"],
            *("" if pd.isna(row[metric]) else f"{row[metric]:.0%}" for metric in METRICS),
        )
        for row in reference("validation_serving_feature_accuracy").to_dict("records")
    ]
    return {
        "serving_features": markdown_table(
            ("Feature", "Rows", "Strict", "Throughput", "TPOT", "TTFT"), by_feature
        ),
        "serving_gains": gain_errors(reference("validation_serving_gains")),
        "colocation_check": "\n".join(
            f"- {text}" for text in colocation.statements(reference("serving_colocation"))
        ),
        "serving_table": markdown_table(header, rows),
        "serving_others": "\n".join(f"- {text}" for text in others),
    }
