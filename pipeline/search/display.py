"""A training search, as people read it."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console

from rackcast.models.search.walk import Progress
from rackcast.pipeline.estimate_display import duration
from rackcast.pipeline.output import open_console, print_rows, print_warnings, readable
from rackcast.pipeline.sweep_display import show_sweep
from rackcast.pipeline.sweeps import Result

DEGREES = ("tp", "pp", "vpp", "cp", "ep", "etp", "dp")
SHOWN_FRONT_PLANS = 8
PURCHASE_LIMITS = {
    "budget_usd": "The budget allows no cluster that is clearly better.",
    "facility_mw": "The building powers no cluster that is clearly better.",
    "deadline_days": "No smaller cluster that was tried meets the deadline.",
    "least_gain": "The limits allow more GPUs, but they would gain too little.",
}


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """On standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    import rich.progress

    with rich.progress.Progress(console=open_console(stderr=True), transient=True) as bar:
        task = bar.add_task("Searching", total=1)
        yield lambda share: bar.update(task, completed=share)


def plan_in_words(plan: Result) -> str:
    """The plan as short text, without degrees of 1 and switches that are off."""
    degrees = [
        key
        for key in DEGREES
        if plan[key] > 1 and (key != "etp" or plan["etp"] != plan["tp"] or plan["ep"] > 1)
    ]
    overlaps = "+".join(axis for axis in ("tp", "dp", "ep") if plan[f"{axis}_overlap"])
    modules = plan.get("recompute_modules") if plan["recompute"] == "selective" else None
    recomputed = "+".join(modules or [plan["recompute"]])
    words = {
        **{f"{key}{plan[key]}": True for key in degrees},
        f"mb{plan['micro_batch']} zero{plan['zero_stage']}": True,
        f"shard{plan['dp_shard']}": plan["dp_shard"] != "auto",
        "ulysses": plan["cp"] > 1 and plan["cp_kind"] == "ulysses",
        "sp": plan["sequence_parallel"],
        plan["schedule"]: plan["schedule"] not in ("1f1b", "interleaved"),
        f"recompute={recomputed}": plan["recompute"] != "none",
        f"overlap={overlaps}": overlaps,
        f"offload={plan['offload']}": plan["offload"] != "none",
        f"bucket={readable(plan['bucket_mib'])}": plan["bucket_mib"] != "auto",
    }
    return " ".join(word for word, applies in words.items() if applies)


def _row(entry: Result, objective: str) -> Result:
    if "rl" in entry:
        from rackcast.pipeline.rl.display import search_row

        return search_row(entry, objective)
    limit = entry["time_limit"]
    figure = {
        "energy": ("kJ", entry["energy_j"] / 1000),
        "cost": ("$/B tok", entry["cost_usd_per_billion_tokens"]),
    }
    return {
        "plan": plan_in_words(entry["plan"]),
        "step s": entry["step_time_s"],
        **({"simulated s": entry["simulated_step_time_s"]} if "simulated_step_time_s" in entry else {}),
        **dict([figure[objective]] if objective in figure else []),
        **({"SMs to cipher": f"{entry['sm_share']:.0%}"} if entry["sm_share"] else {}),
        "MFU": f"{entry['mfu']:.1%}",
        "GiB": entry["peak_memory_gib"],
        "most time lost": f"{limit} {entry['breakdown_s'][limit] / entry['step_time_s']:.0%}",
        "most memory": entry["memory_limit"],
    }


def _budget_row(option: Result, objective: str) -> Result:
    shown = {"plan", "step s", "kJ", "SMs to cipher"}
    return {
        "GPUs": option["gpus"],
        "limit W": option["power_limit_w"],
        **{name: cell for name, cell in _row(option, objective).items() if name in shown},
        "tokens/s": option["tokens_per_s"],
        "$/B tok": option["cost_usd_per_billion_tokens"],
        "$M to buy": option["capex_usd"] / 1e6,
    }


def _spread(entries: Sequence[Result], most: int) -> list[Result]:
    """An evenly spaced sample that includes both ends."""
    picks = {round(index * (len(entries) - 1) / (most - 1)) for index in range(most)}
    return [entries[pick] for pick in sorted(picks)]


def _show_winner(result: Result, console: Console) -> None:
    winner = result["best"][0]
    console.print(
        f"The best plan trains in {duration(winner['time_to_train_s'])} at a goodput of "
        f"{winner['goodput']:.0%}, for ${readable(winner['cost_usd_per_billion_tokens'])} a billion tokens. "
        f"Evidence: {result['evidence']}.\n"
    )
    commands = {"Overrides to add": result["overrides"]}
    if launch := winner["launch"]:
        commands[f"Flags for {result['framework']}"] = shlex.join(launch["arguments"])
        commands["Environment"] = " ".join(f"{name}={value}" for name, value in launch["environment"].items())
    for title, text in commands.items():
        if text:
            console.print(title, style="bold")
            console.print(f"{text}\n", soft_wrap=True)


def purchase_in_words(result: Result) -> str:
    capital = f"${result['capex_usd']:,.0f} to buy" if result["pricing"] == "owned" else "rented"
    return (
        f"{result['gpus']:,} GPUs, {capital}, drawing {readable(result['facility_kw'])} kW of "
        f"{readable(result['provisioned_kw'])} provisioned. The run takes "
        f"{duration(result['time_to_train_s'])} and costs ${result['run_cost_usd']:,.0f}. "
        f"{PURCHASE_LIMITS[result['limited_by']]}"
    )


def show_purchase(result: Result, console: Console) -> None:
    if result["best"]:
        console.print(purchase_in_words(result), style="bold")
    rows = [
        {
            "GPUs": option["gpus"],
            "plan": plan_in_words(option["plan"]),
            "time": duration(option["time_to_train_s"]),
            "$ to buy": f"{option['capex_usd']:,.0f}" if result["pricing"] == "owned" else None,
            "$ a run": f"{option['run_cost_usd']:,.0f}",
            "kW": option["facility_kw"],
        }
        for option in result["budget_options"]
    ]
    if rows:
        print_rows(console, rows, "Clusters that came near")


def show_search(result: Result, console: Console) -> None:
    objective, front = result["objective"], result["front"]
    console.print(
        f"{result['plans_in_space']:,} valid plans: {result['plans_costed']:,} costed, of which "
        f"{result['plans_feasible']:,} fit; bounds ruled out the rest. {result['search_cpu_s']:.1f} CPU s.\n"
    )
    if "pricing" in result:
        show_purchase(result, console)
    elif options := result.get("budget_options"):
        rows = [_budget_row(one, objective) for one in options]
        print_rows(
            console, rows, f"Within the budget, {result['gpus']:,} GPUs at {result['power_limit_w']:g} W win"
        )
    if result["best"]:
        print_rows(console, [_row(one, objective) for one in result["best"]], f"Best plans by {objective}")
        shown = _spread(front, SHOWN_FRONT_PLANS)
        title = f"Time-memory front ({len(shown)} of {len(front)} plans)"
        print_rows(console, [_row(one, objective) for one in shown], title)
        _show_winner(result, console)
    else:
        print_rows(console, [_row(result["closest"], objective)], "Closest plan")
        console.print(result["reason"])
    print_warnings(console, result.get("warnings", ()))


def winner_of(result: Result) -> Result:
    """A search's result with its best plan's figures beside its own, and that plan in words."""
    if not result.get("best"):
        return (
            result
            if "error" in result
            else result | {"plan": "none in the limits" if result.get("budget_options") else "nothing fits"}
        )
    best: Result = result["best"][0]
    row = _row(best, result["objective"])
    return best | result | {key: row[key] for key in ("placement", "engine", "plan") if key in row}


def sweep_columns(results: Sequence[Result]) -> list[str]:
    """Of each point's `winner_of`."""
    figures = ["step_time_s", "simulated_step_time_s", "mfu", "peak_memory_gib"]
    if any("pricing" in result for result in results):
        figures = ["time_to_train_s", "capex_usd", "run_cost_usd", "facility_kw", "limited_by"]
    if any(result.get("objective") == "energy" for result in results):
        figures.append("energy_j")
    chosen = [key for key in ("gpus", "power_limit_w") if any(key in result for result in results)]
    layout = (*chosen, "placement", "engine", "plan")
    return [*layout, *figures, "cost_usd_per_billion_tokens", "gpus_needed", "evidence"]


def show_searches(results: Sequence[Result], console: Console) -> None:
    show_sweep([winner_of(result) for result in results], console, sweep_columns(results))
    for result in results:
        if "reason" in result:
            console.print(f"{readable(result['point'])}: {result['reason']}", soft_wrap=True)
