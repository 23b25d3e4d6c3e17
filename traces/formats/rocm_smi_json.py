"""The output of `rocm-smi --json`: one object, a list of them, or one a line. Every value is a string."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from rackcast.models.errors import InputError
from rackcast.traces.files import check_nesting, read_text
from rackcast.traces.reading import Format, Reading
from rackcast.traces.table_reader import Column, table_from_rows
from rackcast.traces.telemetry.samples import passed_over, sensor, telemetry_reading

_CARD = re.compile(r'"card\d+"\s*:\s*\{')
_OBJECT_START = re.compile(r"^[ \t]*[\[{]", re.M)
# Column -> its keys, best first. The junction sensor is the one that throttles.
_KEYS = {
    "power_w": ("current socket graphics package power (w)", "average graphics package power (w)"),
    "temperature_c": ("temperature (sensor junction) (c)", "temperature (sensor edge) (c)"),
    "clock_mhz": ("sclk clock speed:",),
    "utilization_percent": ("gpu use (%)",),
    "memory_temperature_c": ("temperature (sensor memory) (c)",),
    "memory_clock_mhz": ("mclk clock speed:",),
    "power_limit_w": ("max graphics package power (w)",),
    "energy_counter_uj": ("accumulated energy (uj)",),
}
COLUMNS = (Column("gpu"), Column("model", required=False), *map(sensor, _KEYS))


def _snapshots(path: Path, text: str, problems: list[str]) -> Iterator[tuple[int, object]]:
    """Each JSON value with its line. The tool prints warnings between them, and a killed logger tears one."""
    position, line = 0, 1
    while start := _OBJECT_START.search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = json.JSONDecoder().raw_decode(text, start.end() - 1)
        except ValueError:
            problems.append(f"{path}, line {line}: the JSON that starts here is cut short or damaged.")
            value, position = [], start.end()
        yield from ((line, snapshot) for snapshot in (value if isinstance(value, list) else [value]))
        line += text.count("\n", start.start(), position)


def _cells(card: str, fields: dict[str, object]) -> list[str]:
    known = {key.lower(): str(value) for key, value in fields.items() if not str(value).startswith("N/A")}
    values = [next((known[key].strip("() ") for key in keys if key in known), "") for keys in _KEYS.values()]
    return [card.removeprefix("card"), known.get("card series", ""), *values]


def read(path: Path) -> Reading:
    text = read_text(path)
    check_nesting(text.encode(), path)
    problems: list[str] = []
    cards = [
        (line, _cells(card, fields))
        for line, snapshot in _snapshots(path, text, problems)
        for card, fields in (snapshot.items() if isinstance(snapshot, dict) else ())
        if re.fullmatch(r"card\d+", card) and isinstance(fields, dict)
    ]
    if not cards:
        raise InputError(f"{problems[0]} Copy it again." if problems else f"{path} describes no card.")
    # Many cards share a line, so rows are numbered by card.
    header, numbered = (0, [column.name for column in COLUMNS]), enumerate(cells for _, cells in cards)
    table = table_from_rows(path, header, numbered, COLUMNS, keep_bad_rows=True)
    for row, cause in table.problems.items():
        raise InputError(f"{path}, line {cards[row][0]}, card{cards[row][1][0]}: {cause}.")
    samples = table.values.assign(energy_counter_j=table.values["energy_counter_uj"] / 1e6)
    return telemetry_reading(path, samples, passed_over(problems))


FORMAT = Format(
    "rocm_smi_json", "GPU telemetry from rocm-smi --json", lambda probe: bool(_CARD.search(probe.text)), read
)
