"""A serving search, for people."""

import shlex
from typing import Any

from rich.console import Console

from rackcast.pipeline.output import print_fields, print_rows, print_warnings

Result = dict[str, Any]
LIMITS = {
    "ttft": "the TTFT target: with fewer GPUs, prompts wait too long",
    "tpot": "the TPOT target: with fewer GPUs, tokens come too slowly",
    "kv_memory": "KV memory: with fewer GPUs, requests wait for room",
    "max_sequences": "serving_policy.max_sequences: with fewer GPUs, requests wait for a place in a batch",
    "weights": "the weights, which fit on no fewer GPUs",
    "context": "the model's context limit",
    "one_replica": "nothing: the plan's keys allow no smaller fleet",
}
FIELDS = (
    *(
        "slo_attainment",
        "ttft_p99_ms",
        "tpot_p99_ms",
        "output_tokens_per_s",
        "gpus_by_seed",
        "cost_usd_per_hour",
    ),
    *("cost_usd_per_million_input_tokens", "cost_usd_per_million_output_tokens", "router", "context_tokens"),
    *("kv_capacity_tokens", "prefill_kv_capacity_tokens", "evidence", "ttft_evidence", "search_cpu_s"),
)
PURCHASE_FIELDS = (
    "capex_usd",
    "provisioned_kw",
    "affordable_gpus",
    "affordable_output_tokens_per_s",
    "affordable_days",
)
TENANT_FIELDS = ("requests", "rejected", "slo_attainment", "ttft_p99_ms", "tpot_p99_ms")


def layout_text(plan: Result) -> str:
    """Such as "3 x tp=2 prefill + 1 x tp=8 ep=8 decode"."""
    degrees = (
        f"{key}={n}"
        for key, n in plan.items()
        if key == "tp" or (key not in ("replicas", "prefill") and n > 1)
    )
    own = f"{plan['replicas']} x {' '.join(degrees)}"
    return f"{layout_text(plan['prefill'])} prefill + {own} decode" if "prefill" in plan else own


def _command(launch: Result) -> str:
    variables = [f"{name}={shlex.quote(value)}" for name, value in launch["environment"].items()]
    return " ".join([*variables, launch["command"], "CHECKPOINT", shlex.join(launch["arguments"])])


def _commands(result: Result) -> dict[str, str]:
    commands, has_many = {"Overrides to add": result["overrides"]}, len(result["tenants"]) > 1
    for tenant in result["tenants"]:
        if launch := tenant["launch"]:
            whose = f" of {tenant['name']}" * has_many
            pools = (
                {"prefill ": launch["prefill"], "decode ": launch} if "prefill" in launch else {"": launch}
            )
            commands |= {f"To start each {pool}replica{whose}": _command(one) for pool, one in pools.items()}
    return commands


def _show_fleet(result: Result, console: Console) -> None:
    tenants = result["tenants"]
    layout = layout_text(result["plan"]) if len(tenants) == 1 else f"{len(tenants)} tenants"
    console.print(f"{result['gpus']} GPU(s): {layout}", style="bold")
    console.print(f"Limited by {LIMITS[result['limited_by']]}.")
    print_fields(console, {key: result[key] for key in FIELDS if key in result})
    if bought := {key: result[key] for key in PURCHASE_FIELDS if result.get(key) is not None}:
        print_fields(console, bought, "This fleet, and what the limits allow")
    if result.get("autoscaled"):
        print_fields(console, result["autoscaled"], "With autoscaling, from this fleet")
    if len(tenants) > 1:
        rows = [
            {key: one[key] for key in ("name", "model", "precision")}
            | {"layout": layout_text(one["plan"])}
            | {key: one[key] for key in TENANT_FIELDS}
            for one in tenants
        ]
        print_rows(console, rows, "Tenants")


def show_fleet(result: Result, console: Console) -> None:
    if result["feasible"]:
        _show_fleet(result, console)
    if result["tried"]:
        rows = [
            {"gpus": one["gpus"], "layout": layout_text(one["plan"]), "met": one["met"]}
            | {"attainment, at most": one["slo_attainment"], "limited_by": one["limited_by"]}
            for one in result["tried"]
        ]
        print_rows(console, rows, "Fleets that were tried")
    if result["front"]:
        rows = [
            {
                "tokens/s per user": one["tokens_per_s_per_user"],
                "tokens/s per GPU": one["tokens_per_s_per_gpu"],
            }
            | {"concurrency": one["concurrency"], "layout": layout_text(one["plan"])}
            for one in result["front"]
        ]
        whose = ", for the largest tenant" * (len(result.get("tenants", ())) > 1)
        print_rows(console, rows, f"The front at a steady concurrency, in closed form{whose}")
    if result["feasible"]:
        for title, text in _commands(result).items():
            if text:
                console.print(title, style="bold")
                console.print(f"{text}\n", soft_wrap=True)
        for note in dict.fromkeys(note for tenant in result["tenants"] for note in tenant["launch_notes"]):
            console.print(note, soft_wrap=True)
    print_warnings(console, result["warnings"])
