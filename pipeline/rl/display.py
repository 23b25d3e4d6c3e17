"""A whole RL step, and a search for one, as people read them."""

from rich.console import Console

from rackcast.pipeline.estimate_display import headlines, shares
from rackcast.pipeline.output import print_fields, print_rows, print_warnings, readable
from rackcast.pipeline.search.display import plan_in_words, show_purchase
from rackcast.pipeline.sweeps import Result


def _placement_in_words(layout: Result) -> str:
    if layout["placement"] == "colocated":
        return "colocated, trainer offloaded" if layout["offloads_trainer"] else "colocated"
    return f"{layout['placement']}: {layout['generation_gpus']} generate, {layout['training_gpus']} train"


def _engine_in_words(layout: Result) -> str:
    return f"{layout['replicas']} x tp{layout['engine_tp']}"


def show_step(result: Result, console: Console) -> None:
    """From `estimate` or `simulate`."""
    generation, step_s = result["generation"], result["step_time_s"]
    lines = headlines({"step_time_interval_s": None, "security_slowdown": 1} | result) | {
        "Placement": _placement_in_words(result["rl"]),
        "Engine": f"{_engine_in_words(result['rl'])}, {generation['kv_room_gib']:.1f} GiB of KV a GPU",
        "Answers": f"{generation['answers']:,}, up to {generation['longest_answer_tokens']:,} tokens",
        "The last tenth": f"{readable(generation['tail_s'])} s of the generation",
    }
    if "analytical_step_time_s" in result:
        lines["Estimated step"] = f"{readable(result['analytical_step_time_s'])} s"
    print_fields(console, lines)
    phases = [
        {
            "Where the time goes": name,
            "seconds": time_s,
            "share": f"{result['breakdown_s'][name] / step_s:.1%}"
            if result["breakdown_s"][name]
            else "hidden",
            "peak GiB": result["phases_memory_gib"].get(name),
        }
        for name, time_s in result["phases_s"].items()
        if time_s
    ]
    print_rows(console, phases)
    print_rows(console, shares(result["update_breakdown_s"], "Within the update", "seconds"))
    print_rows(console, shares(result["memory_gib"], "Memory at the peak", "GiB"))
    print_warnings(console, result["warnings"])


def search_row(entry: Result, objective: str) -> Result:
    return {
        "placement": _placement_in_words(entry["rl"]),
        "engine": _engine_in_words(entry["rl"]),
        "plan": plan_in_words(entry["plan"]),
        "step s": entry["step_time_s"],
        **({"simulated s": entry["simulated_step_time_s"]} if "simulated_step_time_s" in entry else {}),
        "generation s": entry["phases_s"]["generation"],
        **({"kJ": entry["energy_j"] / 1000} if objective == "energy" else {}),
        "$/B tok": entry["cost_usd_per_billion_tokens"],
    }


def show_rl_search(result: Result, console: Console) -> None:
    console.print(
        f"{result['plans_costed']:,} plans costed for the trainer, and {result['rl_steps_costed']:,} whole "
        f"steps. {result['search_cpu_s']:.1f} CPU s.\n"
    )
    if "pricing" in result:
        show_purchase(result, console)
    if result["best"]:
        rows = [search_row(entry, result["objective"]) for entry in result["best"]]
        print_rows(console, rows, f"Best RL steps by {result['objective']}")
        console.print(f"Evidence: {result['evidence']}.\n")
        console.print("Overrides to add", style="bold")
        console.print(f"{result['overrides']}\n", soft_wrap=True)
    else:
        console.print(result["reason"])
    print_warnings(console, result["warnings"])
