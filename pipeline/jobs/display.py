"""What `--like` read and what `--launch` wrote, as people read it."""

import re
import shlex
import textwrap
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

from rich.console import Console

from rackcast.pipeline.output import print_rows, readable
from rackcast.pipeline.sweeps import Result

WIDEST_TEXT = 120


def _typed(value: Any) -> str:
    """As an override would give it."""
    if isinstance(value, list):
        return f"[{','.join(map(str, value))}]"
    if isinstance(value, dict):
        return f"({_pairs(value)})"
    return (
        f"{value:g}"
        if isinstance(value, float)
        else str(value).lower()
        if isinstance(value, bool)
        else str(value)
    )


def _pairs(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={_typed(value)}" for key, value in values.items())


def _section(console: Console, title: str, lines: Iterable[str]) -> None:
    if listed := [re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line) for line in lines if line]:
        console.print(title, style="bold", soft_wrap=True)
        wrapper = textwrap.TextWrapper(min(console.width, WIDEST_TEXT), "  ", "    ")
        wrapper.break_long_words = wrapper.break_on_hyphens = False
        console.print("\n".join(map(wrapper.fill, listed)), end="\n\n", soft_wrap=True)


def by_group(settings: Mapping[str, Any]) -> Iterable[str]:
    for group, keys in groupby(
        sorted(settings, key=lambda key: key.partition(".")[0]), lambda key: key.partition(".")[0]
    ):
        own = {key.partition(".")[2]: settings[key] for key in keys}
        choice = f"={own.pop('')}" if "" in own else ""
        yield f"{group}{choice}{': ' * bool(own)}{_pairs(own)}"


def _readings(result: Result | list[Result]) -> list[Result]:
    return [point for point in (result if isinstance(result, list) else [result]) if "like" in point]


def show_job(job: Result, files: str, console: Console) -> None:
    _section(console, "Read", [files, *by_group(job["read"])])
    _section(console, "Overridden", [_pairs(job.get("overridden", {}))])
    _section(console, "Assumed", job["assumed"])
    _section(console, "Not modelled, and may affect speed", [", ".join(job["unmodelled"])])


def show_reading(result: Result | list[Result], console: Console) -> None:
    """Of a sweep, its first point's."""
    for like in [point["like"] for point in _readings(result)[:1]]:
        show_job(like, ", ".join(f"{one['file']} ({one['kind']})" for one in like["files"]), console)


def _measured_rows(measured: Result) -> list[Result]:
    rows: list[Result] = [
        {
            "": name,
            "measured": value,
            "predicted": (ours := measured[f"predicted_{key}"]),
            "error": f"{ours / value - 1:+.1%}",
        }
        for name, key in (("step s", "step_time_s"), ("peak GiB", "peak_memory_gib"))
        if (value := measured[key])
    ]
    fitting = {"measured": measured["status"] == "ok", "predicted": measured["predicted_status"] == "ok"}
    return [*rows, {"": "fits", **fitting}]


def _show_changes(like: Result, console: Console) -> None:
    yours, steps = like["yours"], like["changes"]
    if yours.get("feasible") is False:
        console.print(
            f"No number of your own replicas meets the targets. The limit: {yours['limited_by']}.\n"
        )
        return
    columns = (
        {"step s": "step_time_s", "GiB": "peak_memory_gib"} if "step_time_s" in yours else {"GPUs": "gpus"}
    )
    first = f"your plan{'' if yours.get('fits', True) else ', which does not fit'}"
    rows = [
        {"change": first if steps is not None else f"{first}, in {yours['software']} on {yours['gpus']} GPUs"}
    ]
    rows[0] |= {name: yours[key] for name, key in columns.items()}
    for step in steps or ():
        text = ", ".join(
            f"{key} {_typed(one['from'])} -> {_typed(one['to'])}" for key, one in step["keys"].items()
        )
        rows.append(
            {
                "change": text,
                **{name: step[key] for name, key in columns.items()},
                "saves": f"{step['gain']:.1%}",
            }
        )
    if steps:
        aim = f"save {like['gain']:.1%}" if yours.get("fits", True) else "fit"
        print_rows(console, rows, f"What to change, in this order, to {aim}")
    elif steps is None:
        verdict = "saves" if like["gain"] >= 0 else "loses"
        print_rows(console, rows, f"Beside yours, the best plan {verdict} {abs(like['gain']):.1%}")
    else:
        print_rows(console, rows, "Change nothing: no plan that was tried beats yours")


def show_outcome(result: Result | list[Result], console: Console) -> None:
    for point in _readings(result):
        like, where = point["like"], f" at {readable(point['point'])}" if "point" in point else ""
        is_new = point is _readings(result)[0] or like.get("measured") != _readings(result)[0]["like"].get(
            "measured"
        )
        if "measured" in like and is_new:
            print_rows(
                console,
                _measured_rows(like["measured"]),
                f"The job as it ran, predicted on {like['measured']['hardware']}{where}",
            )
        if "yours" in like and not where:
            _show_changes(like, console)
    if isinstance(result, dict) and (written := result.get("launch_files")):
        start = " && ".join([f"cd {shlex.quote(written['folder'])}", *written["commands"]])
        _section(console, f"Wrote {', '.join(written['files'])}", written["notes"])
        console.print(f"To start it: {start}", soft_wrap=True)
