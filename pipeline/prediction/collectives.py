"""Predicts rows like those of collectives.csv."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from rackcast.models.columns import Array, Columns, take
from rackcast.models.errors import InputError
from rackcast.models.parallel.mesh import place
from rackcast.models.specs.scenario import Scenario
from rackcast.models.transfers import Interconnect, transfer_time_s
from rackcast.models.units import US
from rackcast.pipeline.config.groups import DEFAULTS
from rackcast.pipeline.config.scenarios import load_scenario
from rackcast.pipeline.config.validation import validated
from rackcast.pipeline.prediction.rows import Names, Row, each_row, fabric_of, given, with_errors

# NCCL's names for our algorithms.
NCCL_ALGORITHMS = {"nvls": "in_switch", "nvls_tree": "in_switch", "nvlstree": "in_switch", "pat": "tree"}


@dataclass(frozen=True)
class Collective:
    scenario: Scenario
    collective: str
    algorithm: str
    size_bytes: float

    @property
    def kind(self) -> str:
        return f"{self.collective} {self.algorithm}"


@cache
def _check_kind(collective: str, algorithm: str) -> None:
    """Priced alone first, so that an unknown name is its row's error and not the whole table's."""
    links = Interconnect.of(load_scenario())
    transfer_time_s(links, collective, 1.0, place(links.fabric, 2), algorithm)


def collective_of(row: Row, names: Names) -> Collective:
    gpu, gpus = names.gpu(row["gpu"]), row["gpus"]
    # A sweep over four GPUs of a node doesn't mean a four-GPU board.
    topology = {
        "gpus": gpus,
        "scaleup_kind": gpu.scaleup_kind,
        **given(row, "nic_gbps_per_gpu"),
        **fabric_of(row),
    }
    if "nodes" in row:
        if not 1 <= row["nodes"] <= gpus:
            raise InputError(f"nodes={row['nodes']} must be between 1 and gpus={gpus}.")
        topology["gpus_per_node"] = -(-gpus // row["nodes"])
    scenario = validated(
        Scenario,
        {
            "hardware": gpu,
            "topology": topology,
            "model": names.model(DEFAULTS["model"]),
            "calibration": names.calibration,
        },
    )
    algorithm: str = row.get("algorithm", "auto")
    built = Collective(
        scenario, row["collective"], NCCL_ALGORITHMS.get(algorithm, algorithm), float(row["size_bytes"])
    )
    _check_kind(built.collective, built.algorithm)
    return built


def time_us(links: Interconnect, rows: Columns) -> Array:
    kinds, codes = rows.coded("kind")
    times_s = np.zeros(np.size(codes))
    for code in np.unique(codes):
        collective, algorithm = kinds[code].split()
        chosen = np.flatnonzero(codes == code)
        own, size_bytes = take((links, rows.size_bytes), chosen)
        group = place(own.fabric, own.fabric.wiring.gpus)
        times_s[chosen] = transfer_time_s(own, collective, size_bytes, group, algorithm)
    return times_s / US


def predict_collectives(rows: pd.DataFrame, names: Names) -> pd.DataFrame:
    built, errors = each_row(rows, lambda row: collective_of(row, names))
    listed = list(built.values())
    times_us = (
        time_us(Interconnect.of(*(row.scenario for row in listed)), Columns(listed))
        if listed
        else np.zeros(0)
    )
    return with_errors(pd.DataFrame({"predicted_time_us": times_us}, index=list(built)), rows.index, errors)
