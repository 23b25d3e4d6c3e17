"""Rewrites the default calibration from the tables of a validation run. `make calibration` runs both."""

import sys
from pathlib import Path

import pandas as pd

from rackcast.models.specs.calibration import Calibration
from rackcast.pipeline.calibration.power import fit_power
from rackcast.pipeline.calibration.security import fit_security
from rackcast.pipeline.calibration.serving import fit_serving
from rackcast.pipeline.config.groups import PACKAGED_CONF
from rackcast.pipeline.studies.validation import tables, trust
from rackcast.pipeline.studies.validation.fits import stored_parts
from rackcast.traces.outputs import write_json
from rackcast.traces.storage import read_parquet

DEFAULT_FOLDER = PACKAGED_CONF / "calibration" / "default"


def refresh(results: Path) -> None:
    def read(name: str) -> pd.DataFrame:
        return read_parquet(results / "tables" / f"{name}.parquet")

    known = {table.name: read(table.name) for table in trust.READS}
    fits = pd.concat([known[tables.HARDWARE_FITS.name], known[tables.SOFTWARE_FITS.name]])
    calibration = Calibration(**stored_parts(fits, tables.NOTHING), **trust.fitted_parts(known))
    # In this order: each of these stands on the parts before it.
    for part, fit in {"security": fit_security, "power": fit_power, "serving": fit_serving}.items():
        calibration = calibration.changed(**{part: fit(calibration)})
    for part, values in calibration.model_dump(mode="json", exclude={"name"}).items():
        write_json(DEFAULT_FOLDER / f"{part}.json", values)


if __name__ == "__main__":
    refresh(Path(sys.argv[1]))
