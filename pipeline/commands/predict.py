"""Predict each row of a table of training runs, serving runs, collectives or kernels."""

import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rackcast.models.errors import InputError
from rackcast.pipeline.config.catalogue import open_catalogue
from rackcast.pipeline.config.overrides import parse_overrides
from rackcast.pipeline.config.scenarios import build_scenario
from rackcast.pipeline.sweeps import Result
from rackcast.traces.outputs import check_output, protecting_inputs

if TYPE_CHECKING:
    import pandas as pd

    from rackcast.pipeline.prediction.rows import Names

OTHER_REASONS_COLUMN = "prediction_error"

# Imports below are inside functions so that `rackcast --help` and other commands don't load pandas.


def _predictions(kind: str, rows: "pd.DataFrame", names: "Names") -> "pd.DataFrame":
    if kind == "serving_runs":
        from rackcast.pipeline.prediction.serving import predict_serving

        return predict_serving(rows, names)
    from rackcast.pipeline.prediction import collectives, kernels, training

    by_kind = {"collectives": collectives.predict_collectives, "kernels": kernels.predict_kernels}
    return by_kind.get(kind, training.predict_training)(rows, names)


def _names(
    overrides: tuple[str | Mapping[str, Any], ...], models: Path | None, config_dir: Path | str | None
) -> "Names":
    from rackcast.pipeline.prediction.rows import Names
    from rackcast.traces.measurement_tables import read_measurements

    settings = parse_overrides(overrides)
    if others := sorted(settings.keys() - {"calibration"}):
        raise InputError(f"predict takes only calibration=NAME. Put {others[0]} in a column of the table.")
    shapes = None
    if models is not None:
        layout, table = read_measurements(models)
        if layout.kind != "models":
            raise InputError(
                f"--models {models} holds {layout.kind}. Give a table with models.csv's columns."
            )
        shapes = table.values
    catalogue = open_catalogue(config_dir)
    return Names(catalogue, build_scenario(settings, catalogue).calibration, shapes)


def _reasons_column(cells: "pd.DataFrame") -> str:
    """`error`, unless the table has a column of that name that isn't from an earlier prediction."""
    earlier = [name for name in cells if str(name).startswith("predicted_")]
    if "error" not in cells:
        return "error"
    is_ours = earlier and (cells.loc[cells[["error"]].ne("").any(axis=1), earlier] == "").all(axis=None)
    return "error" if is_ours and OTHER_REASONS_COLUMN not in cells else OTHER_REASONS_COLUMN


@protecting_inputs()
def predict(
    table: Path | str,
    *overrides: str | Mapping[str, Any],
    output: Path | str | None = None,
    models: Path | str | None = None,
    config_dir: Path | str | None = None,
) -> Result:
    """A summary, and each row's `predictions`. `output` gets the table with those columns added."""
    from rackcast.pipeline.prediction.keys import key_columns
    from rackcast.pipeline.prediction.rows import PredictionWarning
    from rackcast.traces.measurement_tables import read_measurements
    from rackcast.traces.storage import check_csv_name, write_csv

    source, shapes, target = (Path(path).expanduser() if path else None for path in (table, models, output))
    if source is None:
        raise InputError("Name the table to predict, such as runs.csv.")
    layout, read = read_measurements(source, keep_bad_rows=True, descriptions_only=True)
    if not layout.measured:
        raise InputError(f"{source} lists models, which have nothing to predict. Pass it as --models.")
    names = _names(overrides, shapes, config_dir)
    if target:
        check_csv_name(target)
        check_output(target)
    if layout.kind not in ("collectives", "kernels") and (keys := key_columns(read)):
        _, read = read_measurements(source, keep_bad_rows=True, descriptions_only=True, more=keys)
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", PredictionWarning)
        predicted = _predictions(layout.kind, read.good, names).reindex(read.values.index)
    predicted["error"] = [read.problems.get(line, predicted["error"][line]) for line in predicted.index]
    notes = [str(warning.message) for warning in raised if warning.category is PredictionWarning]
    if target:
        added = predicted.rename(columns={"error": (reasons := _reasons_column(read.cells))})
        write_csv(target, read.cells.drop(columns=added.columns, errors="ignore").join(added))
        if reasons != "error":
            notes.append(f"The table has an error column of its own, so reasons are in {reasons}.")
    failed = predicted["error"][predicted["error"] != ""]
    if len(failed):
        notes.append(
            f"{len(failed)} rows have an error. The first, on line {failed.index[0]}: {failed.iloc[0]}"
        )
    unread = [
        name
        for name in read.unread
        if name not in predicted and not name.startswith("predicted_") and "error" not in name
    ]
    if unread:
        notes.append(f"These columns take no part in the predictions: {', '.join(unread)}.")
    return {
        "kind": layout.kind,
        "rows": len(predicted),
        "predicted": len(predicted) - len(failed),
        "output": str(target) if target else None,
        "predictions": predicted.astype(object).where(predicted.notna(), None).to_dict("records"),
        "warnings": list(dict.fromkeys([*read.notes(), *notes])),
    }


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("table", help="a CSV with the columns of one of the tables in traces/measured")
    parser.add_argument("overrides", nargs="*", metavar="calibration=NAME", help="a calibration of your own")
    parser.add_argument(
        "--output", required=True, metavar="FILE", help="the same rows, with predicted_ columns"
    )
    parser.add_argument("--models", metavar="TABLE", help="shapes of models that Rackcast doesn't know")


def run(args: Namespace) -> Result:
    result = predict(
        args.table, *args.overrides, output=args.output, models=args.models, config_dir=args.config_dir
    )
    if not result["predicted"]:
        raise InputError(
            f"No row of {args.table} can be predicted. The first: {result['predictions'][0]['error']}"
        )
    return {key: value for key, value in result.items() if key != "predictions"}
