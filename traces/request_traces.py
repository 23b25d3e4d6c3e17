"""Recorded requests: Azure's, BurstGPT's and Mooncake's traces, and plain tables."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from rackcast.models.errors import InputError
from rackcast.models.serving.requests import Requests
from rackcast.models.units import DAY_S, MS
from rackcast.traces.files import read_text
from rackcast.traces.storage import Schema
from rackcast.traces.table_reader import Column, Table, lacks_at_most_one, read_table, table_from_rows

SCHEMA = Schema(
    "requests",
    {"arrival_s": "number", "tenant": "text", "input_tokens": "integer", "output_tokens": "integer"},
)
ONLY_TENANT = "default"
MAX_TOKENS = 2**31
MAX_SPAN_S = 2 * 365 * DAY_S

_ARRIVAL = Column(
    "arrival_s",
    "time",
    aliases=("arrival", "arrival_time", "arrival_time_s", "arrived_at", "timestamp", "time_s", "time"),
    units={"s": 1, "ms": MS},
)
_OTHERS = (
    Column("tenant", required=False, aliases=("model",)),
    Column(
        "input_tokens",
        "integer",
        aliases=("context_tokens", "request_tokens", "prompt_tokens", "input_length", "num_prefill_tokens"),
        minimum=0,
    ),
    Column(
        "output_tokens",
        "integer",
        aliases=(
            "generated_tokens",
            "response_tokens",
            "completion_tokens",
            "output_length",
            "num_decode_tokens",
        ),
        minimum=0,
    ),
)
_COLUMNS = (_ARRIVAL, *_OTHERS)
# Mooncake's keys. Its timestamps are milliseconds.
_JSON_KEYS = ("timestamp", "input_length", "output_length")


def is_request_trace(text: str) -> bool:
    if _is_json_lines(text):
        return all(f'"{key}"' in text.lstrip().partition("\n")[0].lower() for key in _JSON_KEYS)
    return lacks_at_most_one(text, _COLUMNS)


def read_request_table(path: Path) -> tuple[pd.DataFrame, list[str]]:
    """The requests in order of arrival, timed from the first, and any warnings."""
    text = read_text(path)
    if _is_json_lines(text):
        table, unit_s = (
            table_from_rows(path, (1, [*_JSON_KEYS, "tenant"]), _json_rows(path, text), _COLUMNS),
            MS,
        )
    else:
        table, unit_s = read_table(path, _COLUMNS), 1.0
    frame = table.values.assign(arrival_s=(table.values.arrival_s - table.values.arrival_s.min()) * unit_s)
    _check(table, frame)
    warnings = []
    # BurstGPT logs a failed request as one with no tokens.
    if failed := int(((frame.input_tokens == 0) | (frame.output_tokens == 0)).sum()):
        warnings.append(f"{path.name}: {failed:,} failed requests, with no input or no output, are left out.")
        frame = frame[(frame.input_tokens > 0) & (frame.output_tokens > 0)]
    if frame.empty:
        raise InputError(f"{path}: no request has both input and output tokens.")
    frame = frame.assign(tenant=frame.tenant.replace("", ONLY_TENANT)).sort_values("arrival_s", kind="stable")
    return frame[list(SCHEMA.columns)].reset_index(drop=True), warnings


def as_requests(frame: pd.DataFrame) -> Requests:
    tenant, names = pd.factorize(frame.tenant, sort=True)
    return Requests(
        frame.arrival_s.to_numpy(float),
        tenant.astype(np.int64),
        frame.input_tokens.to_numpy(np.int64),
        frame.output_tokens.to_numpy(np.int64),
        tuple(names),
    )


def _check(table: Table, frame: pd.DataFrame) -> None:
    faults = {
        "a length is beyond any model's context. Repair the row": (
            frame[["input_tokens", "output_tokens"]].max(axis=1) > MAX_TOKENS
        ),
        "the tenant is blank, though other rows name theirs. Fill it in": (
            (frame.tenant == "") & bool((frame.tenant != "").any())
        ),
        "the request comes years after the first. Times must be dates or seconds; for milliseconds, name the "
        "column `arrival (ms)`": frame.arrival_s > MAX_SPAN_S,
    }
    for cause, rows in faults.items():
        if rows.any():
            raise InputError(f"{table.path}, line {rows.idxmax()}: {cause}.")


def _is_json_lines(text: str) -> bool:
    return re.match(r"\s*\{", text) is not None


def _json_rows(path: Path, text: str) -> Iterator[tuple[int, list[str]]]:
    for line, content in enumerate(text.splitlines(), start=1):
        if not content.strip():
            continue
        try:
            record = {key.lower(): value for key, value in json.loads(content).items()}
        except (ValueError, AttributeError, RecursionError):
            raise InputError(
                f"{path}, line {line}: this is not one whole JSON object. Repair or delete the line."
            ) from None
        if missing := [key for key in _JSON_KEYS if key not in record]:
            raise InputError(f"{path}, line {line}: the request has no {missing[0]}. Add it.")
        yield (
            line,
            [*(str(record[key]) for key in _JSON_KEYS), str(record.get("tenant", record.get("model", "")))],
        )
